#!/usr/bin/env bash
# Installs the Python package into build-python/venv and runs its tests. Only the extension is
# compiled: the libraries and the program are those of build/.
#
# usage: tests/python/check.sh [PYTEST_ARGUMENT...]     (tools/test.sh runs it)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

work=$root/build-python
build "$root/build" cairnn cairnn_plugins
cmake --install "$root/build" --prefix "$work/prefix" >/dev/null

python_environment "$work/venv" "${package_build_tools[@]}" numpy==2.4.6 pytest==9.2.0 torch==2.16.0 \
  "${checkpoint_peers[@]}" sentencepiece==0.2.3 tensorboard==2.22.0 transformers==5.27.1
export CAIRNN_TEST_DISTILGPT2=$work/distilgpt2
[[ -f $CAIRNN_TEST_DISTILGPT2/model.safetensors ]] ||
  "$work/venv/bin/hf" download --quiet --local-dir "$CAIRNN_TEST_DISTILGPT2" distilbert/distilgpt2 \
    {config,tokenizer,tokenizer_config}.json model.safetensors >/dev/null ||
  echo "warning: distilgpt2 could not be fetched, so its test is skipped" >&2
if conda_environment "$work/s3" weed seaweedfs=4.18; then export CAIRNN_TEST_WEED=$work/s3/bin/weed; fi
CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) "$work/venv/bin/pip" install --quiet \
  --disable-pip-version-check --no-build-isolation --no-deps \
  --config-settings={cmake.source-dir=python,build-dir="$work/extension"} \
  --config-settings=cmake.define.{cairnn_ROOT="$work/prefix",CAIRNN_WERROR="${CAIRNN_WERROR:-OFF}"} \
  "$root"
cd "$root"
"$work/venv/bin/pytest" "$@"

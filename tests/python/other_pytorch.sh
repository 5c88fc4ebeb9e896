#!/usr/bin/env bash
# Runs cairnn.torch's tests with two more PyTorches: the oldest that the package allows, and
# conda-forge's, which has LLVM's OpenMP runtime in place of GCC's. Both get the very package that
# tests/python/check.sh installed. It needs micromamba on the PATH.
#
# usage: tests/python/other_pytorch.sh [PYTEST_ARGUMENT...]
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

work=$root/build-python
python=$work/venv/bin/python
mkdir -p "$work/package"
ln -sfn "$("$python" -c 'import cairnn; print(*cairnn.__path__)')" "$work/package/cairnn"
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')

PYTHON=$python python_environment "$work/oldest" numpy pytest torch==2.4.0 "${checkpoint_peers[@]}"
[[ -x $work/conda/bin/python ]] ||
  micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge \
    "python=$version" numpy pip pytest pytorch-cpu >/dev/null
python_environment "$work/conda" "${checkpoint_peers[@]}"
for environment in oldest conda; do ln -sf "$work/venv/bin/cairnn" "$work/$environment/bin/"; done

cd "$root"
for environment in oldest conda; do
  PYTHONPATH=$work/package "$work/$environment/bin/python" -m pytest tests/python/torch "$@"
done

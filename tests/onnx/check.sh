#!/usr/bin/env bash
# Runs the models that build/ exports in ONNX Runtime, which it installs into build-onnx/ with pip.
#
# usage: tests/onnx/check.sh     (tools/test.sh runs it)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

venv=$root/build-onnx/venv
python_environment "$venv" numpy==2.4.6 onnx==1.24.0 onnxruntime==1.32.0
build "$root/build" write_onnx_models cairnn forecast
"$venv/bin/python" "$root/tests/onnx/run_models.py" "$root/build"

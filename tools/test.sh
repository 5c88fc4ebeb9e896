#!/usr/bin/env bash
# Builds everything into build/ and runs the tests; without options, also those of the Python
# package, in ONNX Runtime and under Open MPI 5.
#
# usage: tools/test.sh [CTEST_OPTION...]     such as: -R Resume
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

"$root/tools/packages.sh" build test
configure "$root/build" -DCAIRNN_BUILD_TESTS=ON ${CAIRNN_WERROR:+"-DCAIRNN_WERROR=$CAIRNN_WERROR"}
build "$root/build"
run_tests "$root/build" "$@"
if (($# == 0)); then
  "$root/tests/python/check.sh"
  "$root/tests/onnx/check.sh"
  "$root/tests/mpi/open_mpi_5.sh"
fi

#!/usr/bin/env bash
# Runs the tests under AddressSanitizer and UBSan, or those labelled "threads" under TSan.
#
# usage: tools/sanitize.sh address|thread [CTEST_OPTION...]
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

case ${1-} in
  address)
    # These only run the same code again: in the simulator's other orders, or with a planted fault.
    repeats='/copy_first$|/compute_first_reversed$|^Crash\.FindsTheLoss'
    sanitizers=address,undefined target=all selection=(--exclude-regex "$repeats")
    ;;
  thread)
    # The device "paired_1" has a single thread.
    sanitizers=thread target=cairnn_thread_tests
    selection=(--label-regex ',threads' --exclude-regex '/paired_1$')
    ;;
  *)
    echo "usage: $0 address|thread [CTEST_OPTION...]" >&2
    exit 2
    ;;
esac

# GCC 12's sanitizers cannot start under the wide address randomisation of newer kernels.
if [[ ! -v CAIRNN_FIXED_ADDRESSES ]] && setarch --addr-no-randomize true 2>/dev/null; then
  CAIRNN_FIXED_ADDRESSES=1 exec setarch --addr-no-randomize bash "$0" "$@"
fi

dir=$root/build-$1
shift
"$root/tools/packages.sh" build test
# nvcc's code cannot be instrumented. The simulator runs the same sources through the C++ compiler.
configure "$dir" -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-Og -g1' \
  -DCAIRNN_SANITIZE="$sanitizers" -DCAIRNN_WITH_CUDA=OFF
build "$dir" "$target"
export UBSAN_OPTIONS=${UBSAN_OPTIONS-print_stacktrace=1}
export TSAN_OPTIONS=${TSAN_OPTIONS-halt_on_error=1}
run_tests "$dir" "${selection[@]}" "$@"

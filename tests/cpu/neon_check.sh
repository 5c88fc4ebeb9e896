#!/usr/bin/env bash
# Builds the CPU back end for 64-bit Arm and runs its kernel and cell tests under QEMU. It installs
# the cross compiler and QEMU, and downloads Highway's Arm packages.
#
# usage: tests/cpu/neon_check.sh
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

"$root/tools/packages.sh" build test neon
work=$root/build-neon
mkdir -p "$work"/{lists/partial,cache,include}
cd "$work"

# Lists of its own leave the system's architectures as they are.
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
"${apt[@]}" update || echo "Going on with the package lists at hand" >&2
"${apt[@]}" download libhwy-dev libhwy1
for package in libhwy*.deb; do dpkg-deb --extract "$package" .; done
ln -sfn /usr/include/Random123 include/Random123

# unit NAME OPTIMISATION SOURCE...
unit() {
  printf '#include "%s"\n' "${@:3}" >"$1.cpp"
  aarch64-linux-gnu-g++ -std=c++20 "$2" -c "$1.cpp" -Iinclude -Iusr/include \
    -I"$root"/{core/include,core/internal,cpu/include,cpu/internal,cpu/src,tests} -I/usr/src/googletest/google{test,mock}{,/include} \
    -DCAIRNN_SOURCE_DIR="\"$root\""
}
unit simd -O2 "$root/cpu/src/dispatch.cpp" &
simd_job=$!
unit tests -O0 "$root"/tests/device/{device_suite,{adam,kernels,pytorch,rnn,rnn_options,stream}_test}.cpp \
  "$root"/tests/cpu/{cpu_devices,cpu_shapes_test,single_call_test,threads/team_test}.cpp "$root/tests/support/files.cpp"
wait "$simd_job"
unit cpu -O2 "$root"/cpu/src/{device,kernels,*/*}.cpp "$root/core/src/tensor.cpp" \
  "$root/tests/device/reference.cpp" &
cpu_job=$!
unit gtest -O0 src/gtest-all.cc src/gmock-all.cc src/gtest_main.cc
wait "$cpu_job"
libraries=usr/lib/aarch64-linux-gnu
aarch64-linux-gnu-g++ -o cpu_test {simd,tests,cpu,gtest}.o -L"$libraries" -lhwy
qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$libraries" ./cpu_test \
  --gtest_filter='*best*:CpuDevice.*:SingleCall.*:Team.*' --gtest_brief=1

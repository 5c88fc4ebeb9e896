#!/usr/bin/env bash
# Proves the CUDA back end on real hardware, within ten minutes, and writes FOLDER/report.md.
# The host needs nvcc, CMake and PyTorch. cuDNN and NCCL may be pip's, MPI may be absent, and with
# the archive from tools/gpu_pack.sh it needs no network.
#
# usage: tools/gpu_check.sh [FOLDER]     (default: build-gpu/report)
# PYTHON names the interpreter that has PyTorch, and CAIRNN_CHECK_SECONDS another time limit.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

work=$root/build-gpu
results=$(realpath --canonicalize-missing -- "${1:-$work/report}")
report=$results/report.md
python=${PYTHON:-python3}
limit=${CAIRNN_CHECK_SECONDS:-580}
cairnn=$work/build/bin/cairnn
device_tests=$work/build/tests/bin/gpu_test
failures=0

row() { printf '| %s | %s | %s | %s |\n' "$1" "$2" "$3" "${4//|/\\|}" | tee -a "$report"; }

# stage NAME SECONDS COMMAND...
# Reports the outcome and the command's last line. Exit code 77 means that it does not apply here.
stage() {
  local name=$1 allowed=$2 start=$SECONDS status=0 outcome
  local log=$results/${name// /_}.log
  shift 2
  allowed=$((allowed < limit - SECONDS ? allowed : limit - SECONDS))
  if ((allowed > 0)); then
    timeout --kill-after=5 "$allowed" "$@" >"$log" 2>&1 || status=$?
  else
    echo "no time was left" >"$log"
    status=124
  fi
  case $status in
    0) outcome=passed ;;
    77) outcome=skipped ;;
    124) outcome="OUT OF TIME" ;;
    *) outcome=FAILED ;;
  esac
  row "$name" "$outcome" $((SECONDS - start)) "$(grep . "$log" | tail -n 1)"
  if ((status != 0 && status != 77)); then
    failures=$((failures + 1))
    return 1
  fi
}

pip_folder() {
  "$python" -c 'import importlib, sys; print(importlib.import_module(sys.argv[1]).__path__[0])' \
    "nvidia.$1" 2>/dev/null || true
}

build_for_this_host() {
  local options=(-DCMAKE_UNITY_BUILD=ON -DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON
    "-DCUDNN_ROOT=${CUDNN_ROOT:-$(pip_folder cudnn)}" "-DNCCL_ROOT=${NCCL_ROOT:-$(pip_folder nccl)}")
  if [[ -f $work/dependencies.tar.gz ]]; then
    tar -C "$work" -xzf "$work/dependencies.tar.gz"
    local libraries
    libraries=$work/usr/lib/$(uname -m)-linux-gnu
    # The old kind of run path also serves the libraries that those libraries need.
    options+=("-DCMAKE_PREFIX_PATH=$work/usr" "-DCMAKE_LIBRARY_PATH=$libraries"
      "-DCMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES=$work/usr/include"
      "-DCMAKE_BUILD_RPATH=$libraries" "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags")
  fi
  if command -v ninja >/dev/null; then options+=(-G Ninja); fi
  stage configure 60 cmake -S "$root" -B "$work/build" "${options[@]}" &&
    stage build "$limit" cmake --build "$work/build" --parallel "$(job_count)" \
      --target cairnn cairnn_plugins gpu_test
}

# compute-sanitizer is often absent, or barred from a rented GPU.
sanitize() {
  # Some tests provoke CUDA errors on purpose, and the libraries' kernels take too long to trace.
  local tool command=(compute-sanitizer --error-exitcode 1 --report-api-errors no
    --kernel-name kns=cairnn)
  if ((limit - SECONDS < 20)); then
    row compute-sanitizer skipped 0 "no time was left"
    return
  fi
  if ! timeout --kill-after=5 20 "${command[@]}" "$device_tests" \
    --gtest_filter='*MemoryIsAligned*' >"$results/sanitizer_trial.log" 2>&1; then
    row compute-sanitizer skipped 0 "it does not work here: see sanitizer_trial.log"
    return
  fi
  for tool in memcheck racecheck synccheck; do
    stage "$tool" 40 "${command[@]}" --tool "$tool" "$device_tests" \
      --gtest_filter='*Adam*:*Softmax*:*Embedding*:*Table*:*Dropout*:*Vector*:*Tall*:*OneHot*' || true
  done
}

mkdir -p "$results" "$work"
{
  echo "# cairnn on a GPU, $(date --utc +%F)"
  echo
  echo "- commit: $(git -C "$root" rev-parse --short HEAD 2>/dev/null || echo unknown)"
  echo "- GPUs: $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null | paste -sd';')"
  echo "- nvcc: $(nvcc --version 2>&1 | tail -n 1)"
  echo
  echo "| check | outcome | seconds | result |"
  echo "|---|---|---|---|"
} | tee "$report"

build_for_this_host || exit 1
# Without a GPU the device tests would all skip, and so pass.
opens=("$cairnn" bench train --device cuda --seconds 0.1 --rounds 1)
if ! stage "a GPU opens" 40 "${opens[@]}"; then
  # The rest is still worth knowing if only a persistent algorithm is at fault.
  export CAIRNN_RNN_ALGORITHM=standard
  if ! stage "a GPU opens with the standard algorithm" 40 "${opens[@]}"; then
    stage doctor 40 "$cairnn" doctor || true
    exit 1
  fi
fi
for precision in fp32 tf32 bf16; do
  stage "doctor in $precision" 40 "$cairnn" doctor --precision "$precision" || true
done
stage "device tests" 120 "$device_tests" --gtest_filter='-*Nccl*' || true
stage "NCCL with one rank" 40 "$device_tests" --gtest_filter='*Nccl*' || true
for check in resume turns bf16 speed-default speed-large save-overhead save-stall scaling; do
  stage "$check" 90 "$python" "$root/tools/gpu_runs.py" "$check" --program "$cairnn" || true
done
sanitize
stage algorithms 40 "$python" "$root/tools/gpu_runs.py" algorithms --program "$cairnn" || true

echo "The report is $report"
((failures == 0))

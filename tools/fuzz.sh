#!/usr/bin/env bash
# Fuzzes the parsers of checkpoints and models with libFuzzer, under ASan and UBSan. An input that
# finds a fault is left in build/fuzz/; once the fault is fixed, add it to
# tests/fixtures/fuzz/TARGET/, which the tests replay.
#
# usage: tools/fuzz.sh [SECONDS [TARGET...]]     (default: 600 seconds for each target)
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
if ((${#targets[@]} == 0)); then
  for seeds in tests/fixtures/fuzz/*/; do targets+=("$(basename "$seeds")"); done
fi

tools/packages.sh build fuzz
cmake -S tests/ckpt/foreign/fuzz -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++ >/dev/null
cmake --build build/fuzz
for target in "${targets[@]}"; do
  mkdir -p "build/fuzz/corpus/$target"
  CAIRNN_FUZZ_TARGET=$target build/fuzz/bin/fuzz "build/fuzz/corpus/$target" \
    "tests/fixtures/fuzz/$target" -max_total_time="$seconds" -max_len=16384 -timeout=60 \
    -print_final_stats=1 -artifact_prefix="build/fuzz/$target-"
done

# shellcheck shell=bash
# What the set-up scripts share. Source it; it does not change the working folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# One job for each core, as far as memory allows: a unity build can take 2 GiB a job.
job_count() {
  local cores by_memory
  cores=$(env -u OMP_NUM_THREADS nproc)
  by_memory=$(awk '/^MemAvailable:/ { print int($2 / 2097152) }' /proc/meminfo)
  echo $((by_memory < 1 ? 1 : by_memory < cores ? by_memory : cores))
}

# configure DIR [CMAKE_OPTION...]
# A new folder gets the fastest way to build from nothing; an existing one keeps its own.
configure() {
  local dir=$1 first=()
  shift
  if [[ ! -f $dir/CMakeCache.txt ]]; then
    first=(-DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0)
    if command -v ninja >/dev/null; then first+=(-G Ninja); fi
    if command -v ld.lld >/dev/null; then
      first+=(-DCMAKE_{EXE,MODULE,SHARED}_LINKER_FLAGS_INIT=-fuse-ld=lld)
    fi
  fi
  cmake -S "$root" -B "$dir" --log-level=NOTICE "${first[@]}" "$@"
}

# build DIR [TARGET...]
build() {
  local dir=$1
  shift
  cmake --build "$dir" --parallel "$(job_count)" --target "${@:-all}"
}

# run_tests DIR [CTEST_OPTION...]
run_tests() {
  local dir=$1
  shift
  ctest --test-dir "$dir" --parallel "$(job_count)" --output-on-failure --no-tests=error "$@"
}

# shellcheck shell=bash
# What the set-up scripts share. Source it; it does not change the working folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# A unity build can take 2 GiB a job.
job_bytes=$((2 << 30))

# The versions of the Python package's build tools that the checks use.
nanobind_release=nanobind==3.1.0
# shellcheck disable=SC2034
package_build_tools=(cmake==4.5.2 "$nanobind_release" scikit-build-core==1.2.1)
# What the tests of checkpoints for PyTorch run against.
# shellcheck disable=SC2034
checkpoint_peers=(lightning==2.6.6 safetensors==0.8.0 torchdata==0.11.0)

# cgroup_folders SYSTEM
# Prints the folders of this process's control groups, v1 and v2, and of their parents, whose limits
# bind it too. In a container, the mount's top may be the group itself.
cgroup_folders() {
  local controllers path
  [[ -r $1/proc/self/cgroup ]] || return 0
  while IFS=: read -r _ controllers path; do
    while [[ $path == */?* ]]; do
      echo "$1/sys/fs/cgroup/$controllers$path"
      path=${path%/*}
    done
    echo "$1/sys/fs/cgroup/$controllers"
  done <"$1/proc/self/cgroup"
}

# allowed_jobs [SYSTEM]
# One job for each core, within the control groups' limits on processor time and memory, unless
# CMAKE_BUILD_PARALLEL_LEVEL says otherwise. SYSTEM is a folder that stands for /.
allowed_jobs() {
  local jobs folder file limit unit
  if [[ ${CMAKE_BUILD_PARALLEL_LEVEL:-} =~ ^[1-9][0-9]*$ ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  while IFS= read -r folder; do
    for file in cpu.max cpu.cfs_quota_us memory.max memory.high memory.limit_in_bytes; do
      [[ -r $folder/$file ]] || continue
      read -r limit unit <"$folder/$file" || true
      # No limit reads as "max", -1 or a number of 19 digits or more.
      [[ $limit =~ ^[0-9]{1,18}$ ]] || continue
      case $file in
        cpu.cfs_quota_us) unit=$(<"$folder/cpu.cfs_period_us") ;;
        memory.*) unit=$job_bytes ;;
      esac
      jobs=$((limit / unit < jobs ? limit / unit : jobs))
    done
  done < <(cgroup_folders "${1:-}")
  echo $((jobs < 1 ? 1 : jobs))
}

# job_count [SYSTEM]
# The allowed jobs, as far as the memory that is free now holds them.
# shellcheck disable=SC2120
job_count() {
  local jobs by_memory
  jobs=$(allowed_jobs "${1:-}")
  by_memory=$(awk -v bytes="$job_bytes" '/^MemAvailable:/ { print int($2 * 1024 / bytes) }' \
    "${1:-}/proc/meminfo")
  by_memory=${by_memory:-$jobs}
  echo $((by_memory < 1 ? 1 : by_memory < jobs ? by_memory : jobs))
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

# python_environment DIR PACKAGE...
# Makes the virtual environment with $PYTHON or python3, unless it is there, and installs the packages.
python_environment() {
  [[ -x $1/bin/pip ]] || "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# conda_environment DIR PROGRAM PACKAGE
# Installs the package from conda-forge, unless its program is in DIR/bin. If it cannot, it says so
# and fails; with CAIRNN_REQUIRE_CONDA set, it ends the script.
conda_environment() {
  [[ ! -x $1/bin/$2 ]] || return 0
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$3" \
    >/dev/null && return 0
  echo "The tests that need $3 did NOT run: installing it needs a working micromamba" >&2
  [[ ! -v CAIRNN_REQUIRE_CONDA ]] || exit 1
  return 1
}

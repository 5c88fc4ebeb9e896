#!/usr/bin/env bash
# Proves the CUDA back end on real hardware, within ten minutes. However it ends, it leaves
# report.md and logs.tar.gz in FOLDER. The host needs nvcc, CMake and PyTorch, and with the archive
# from tools/gpu_pack.sh it needs no network. See docs/gpu-check.md.
#
# usage: tools/gpu_check.sh [OPTION...] [FOLDER]     (default: build-gpu/report)
#   --corpus FILE   also train an epoch on this text, such as tiny Shakespeare
#   --only STAGE    build, and run just this stage; repeatable
#   --simulated     rehearse, with the simulator in the GPU's place
# PYTHON names the interpreter that has PyTorch, and CAIRNN_CHECK_SECONDS another time limit.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

# The checks of gpu_runs.py, most telling first, each with the seconds after which it has hung.
stages=(train:40 epoch:90 device-tests:150 speed-default:90 speed-large:90 resume:60 turns:90
  doctor:60 bf16:60 nccl:40 save-overhead:60 torch-saves:60 plugin:30 algorithms:90 resident:90
  save-stall:60 scaling:90 memcheck:60 racecheck:40 synccheck:40)
skipped_status=77

work=$root/build-gpu
python=${PYTHON:-python3}
limit=${CAIRNN_CHECK_SECONDS:-580}
results='' corpus='' simulated='' nanobind='' only=()
facts=() rows=() failed=() skipped=() running='' ending='it is still running, or was killed'

usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0"
  echo "stages: build ${stages[*]%:*}" | fold -s -w 100
}

refuse() {
  echo "error: $1; see $0 --help" >&2
  exit 2
}

read_arguments() {
  while (($# > 0)); do
    case $1 in
      -h | --help) usage && exit ;;
      --simulated) simulated=1 ;;
      --corpus=* | --only=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
      --corpus)
        [[ -f ${2:-} ]] || refuse "--corpus '${2:-}' is not a file"
        corpus=$(realpath -- "$2") && shift
        ;;
      --only)
        printf '%s\n' build "${stages[@]%:*}" | grep -xF -- "${2:-}" >/dev/null ||
          refuse "--only '${2:-}' names no stage"
        only+=("$2") && shift
        ;;
      -*) refuse "there is no option $1" ;;
      *)
        [[ -z $results ]] || refuse "it takes one folder, and '$1' is a second"
        results=$1
        ;;
    esac
    shift
  done
  results=$(realpath --canonicalize-missing -- "${results:-$work/report}")
  [[ $limit =~ ^(0|[1-9][0-9]{0,8})$ ]] ||
    refuse "CAIRNN_CHECK_SECONDS is '$limit', not a whole number of seconds"
}

# ---- The report

verdict() {
  if [[ -n $ending ]]; then
    echo "**NOT FINISHED**: $ending${running:+, during $running}."
  elif ((${#failed[@]} > 0)); then
    echo "**FAILED**: ${failed[*]}."
  else
    echo "**Passed**${simulated:+ in simulation}${only[*]:+, with only: ${only[*]}}."
  fi
  if ((${#skipped[@]} > 0)); then echo "Skipped: ${skipped[*]}."; fi
}

# Both files are made elsewhere, so that a kill leaves no third one behind.
publish() {
  local subject='a GPU'
  if [[ -n $simulated ]]; then subject='a simulated GPU'; fi
  printf '%s\n' "# cairnn on $subject, $(date --utc +%F)" '' "$(verdict)" '' "${facts[@]}" '' \
    '| stage | outcome | seconds | result |' '|---|---|--:|---|' "${rows[@]}" >"$scratch/report.md"
  tar -C "$scratch" -czf "$scratch/logs.tar.gz" logs || true
  mv -f "$scratch"/{logs.tar.gz,report.md} "$results/"
}

# record NAME OUTCOME SECONDS TEXT
record() {
  case $2 in
    passed) ;;
    skipped) skipped+=("$1") ;;
    *) failed+=("$1") ;;
  esac
  local text=${4:0:900}
  rows+=("| $1 | $2 | $3 | ${text//|/\\|} |")
  running=''
  publish
  echo "${rows[-1]}"
}

last_line() { grep -a '[^[:space:]]' "$logs/$1.log" | tail -n 1 || true; }

# fact NAME COMMAND...
# A sick driver can hang even nvidia-smi.
fact() {
  local text
  text=$(timeout --kill-after=1 10 "${@:2}" 2>/dev/null | paste -sd';') || text=''
  facts+=("- $1: ${text:-unknown}")
}

describe_host() {
  fact commit git -C "$root" describe --always --dirty
  if [[ -n $simulated ]]; then
    facts+=("- GPUs: simulated, so this shows nothing of a real one's speed or rounding")
  else
    fact GPUs nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader
  fi
  fact nvcc sh -c 'nvcc --version | grep release'
  fact compiler sh -c "${CXX:-g++} --version | head -n 1"
  fact CMake sh -c 'cmake --version | head -n 1'
  fact pip "$python" -c 'from importlib.metadata import distributions
wanted = ("torch", "nvidia-cublas", "nvidia-cudnn", "nvidia-nccl")
found = {f"{d.name} {d.version}" for d in distributions() if str(d.name).startswith(wanted)}
print(", ".join(sorted(found)))'
  fact 'build jobs' echo "$(allowed_jobs)"
}

# ---- Running a stage

# timeout leads a process group, which holds whatever the stage started.
end_group() { kill -KILL -- "-$1" 2>/dev/null || true; }

# attempt NAME SECONDS COMMAND...
# Logs to NAME.log, and sets outcome and took.
attempt() {
  local allowed=$2 start=$SECONDS status=0 log=$logs/$1.log
  allowed=$((allowed < limit - SECONDS ? allowed : limit - SECONDS))
  outcome='NOT RUN' took=0
  if ((allowed <= 0)); then
    echo 'no time was left' >"$log"
    return
  fi
  running=$1
  publish
  # bash acts on a signal at once only while it waits for a job in the background.
  timeout --kill-after=3 "$allowed" "${@:3}" >"$log" 2>&1 &
  wait $! 2>/dev/null || status=$?
  end_group $!
  took=$((SECONDS - start))
  case $status in
    0) outcome=passed ;;
    "$skipped_status") outcome=skipped ;;
    124) outcome='OUT OF TIME' ;;
    *) outcome=FAILED ;;
  esac
  if ((status == 137 && took >= allowed)); then outcome='OUT OF TIME'; fi
}

# On any exit. A stage is asked to stop before it is killed, so that make or ninja ends its jobs.
finish() {
  local status=$? job
  trap '' HUP INT PIPE TERM
  set +e
  for job in $(jobs -p); do
    kill -TERM "$job" 2>/dev/null
    wait "$job" 2>/dev/null
    end_group "$job"
  done
  if [[ $ending == 'it is still'* ]]; then ending="the script ended with status $status"; fi
  publish
  rm -rf "$scratch"
  verdict
  echo "The report is $results/report.md"
  exit "$status"
}

# ---- The build

# record_build NAME
# A build's last line seldom says what is wrong, and CMake succeeds without a CUDA back end.
record_build() {
  local cause lacking="No CUDA back end${simulated:+|No GPU simulator}"
  cause=$(grep -aoE -m 1 "($lacking).*" "$logs/$1.log") && outcome=FAILED
  if [[ $outcome != passed && -z $cause ]]; then
    cause=$(grep -aE -m 1 -A 1 'error( #[^ ]*)?:|CMake Error' "$logs/$1.log" | paste -sd' ') ||
      cause=$(last_line "$1")
  fi
  record "$1" "${outcome/skipped/FAILED}" "$took" "$cause"
}

ask_python() { timeout --kill-after=1 10 "$python" -c "$1" 2>/dev/null || true; }

configure_for_this_host() {
  local nvidia libraries cache=$work/build/CMakeCache.txt
  nvidia=$(ask_python 'import nvidia; print(";".join(nvidia.__path__))')
  local options=(-DCMAKE_UNITY_BUILD=ON -DCMAKE_OPTIMIZE_DEPENDENCIES=ON
    "-DCMAKE_DISABLE_FIND_PACKAGE_Boost=$((simulated ? 0 : 1))"
    "-DCUBLAS_ROOT=${CUBLAS_ROOT:-$nvidia}" "-DCUDNN_ROOT=${CUDNN_ROOT:-$nvidia}"
    "-DNCCL_ROOT=${NCCL_ROOT:-$nvidia}")
  if [[ -f $work/dependencies.tar.gz ]]; then
    attempt unpack 30 tar -C "$work" --no-same-owner -xzf "$work/dependencies.tar.gz"
    record_build unpack
    libraries=$work/usr/lib/$(uname -m)-linux-gnu
    # The old kind of run path also serves the libraries that those libraries need.
    options+=("-DCMAKE_PREFIX_PATH=$work/usr" "-DCMAKE_LIBRARY_PATH=$libraries"
      "-DCMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES=$work/usr/include"
      "-DCMAKE_BUILD_RPATH=$libraries" "-DCMAKE_"{EXE,MODULE}"_LINKER_FLAGS=-Wl,--disable-new-dtags")
  fi
  # A build that came along with a copy of the checkout is of no use here.
  if ! grep -sqxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$cache"; then
    rm -rf "$work/build"
    if command -v ninja >/dev/null; then options+=(-G Ninja); fi
  fi
  nanobind=$(PYTHONPATH=$work/python ask_python 'import nanobind; print(nanobind.cmake_dir())')
  local command=(cmake -S "$root" -B "$work/build" "${options[@]}")
  if [[ -n $nanobind ]]; then
    attempt configure 90 "${command[@]}" -DCAIRNN_BUILD_PYTHON=ON "-Dnanobind_ROOT=$nanobind" \
      "-DPython_EXECUTABLE=$(ask_python 'import sys; print(sys.executable)')"
    # Only one stage needs the extension, so a Python without headers must not stop the rest.
    if [[ $outcome != passed ]]; then
      mv "$logs/configure.log" "$logs/configure-python.log"
      nanobind=''
    fi
  fi
  [[ -n $nanobind ]] || attempt configure 90 "${command[@]}" -DCAIRNN_BUILD_PYTHON=OFF
  record_build configure
}

# It keeps going after an error, so that the stages can use whatever did build.
build_for_this_host() {
  local targets=(cairnn cairnn_plugins gpu_test ${simulated:+cairnn-sim sim_test} ${nanobind:+_core})
  local keep_going=(-k)
  if [[ -f $work/build/build.ninja ]]; then keep_going+=(0); fi
  local command=(cmake --build "$work/build" --target "${targets[@]}" --parallel)
  attempt build "$limit" "${command[@]}" "$(allowed_jobs)" -- "${keep_going[@]}"
  # Free memory counts only once it has run out, since a virtual machine's may grow on demand.
  if [[ $outcome == FAILED ]] && grep -aq Killed "$logs/build.log"; then
    mv "$logs/build.log" "$logs/build-out-of-memory.log"
    facts+=("- the build ran out of memory after $took s, and went on with $(job_count) jobs")
    attempt build "$limit" "${command[@]}" "$(job_count)" -- "${keep_going[@]}"
  fi
  record_build build
}

# ---- The stages

# check STAGE SECONDS [NAME]
check() {
  local name=${3:-$1} options=(--build "$work/build" ${simulated:+--simulated}
    --program "$work/build/bin/cairnn${simulated:+-sim}" ${corpus:+--corpus "$corpus"})
  attempt "$name" $((simulated ? limit : $2)) \
    "$python" -u "$root/tools/gpu_runs.py" "$1" "${options[@]}"
  # A stage that was asked for by name has to run.
  if [[ $outcome == skipped && ${#only[@]} -gt 0 ]]; then outcome='NOT RUN'; fi
  record "$name" "$outcome" "$took" "$(last_line "$name")"
}

# The other stages are still worth knowing if only the faster algorithms are at fault.
try_standard_algorithm() {
  CAIRNN_RNN_ALGORITHM=standard check train "$1" train-standard
  if [[ $outcome == passed ]]; then
    export CAIRNN_RNN_ALGORITHM=standard
    facts+=('- the stages after train-standard ran with CAIRNN_RNN_ALGORITHM=standard')
  fi
}

run_stages() {
  local entry name
  for entry in "${stages[@]}"; do
    name=${entry%:*}
    [[ ${#only[@]} -eq 0 || " ${only[*]} " == *" $name "* ]] || continue
    check "$name" "${entry#*:}"
    if [[ $name == train && $outcome != passed && $outcome != 'NOT RUN' ]]; then
      try_standard_algorithm "${entry#*:}"
    fi
  done
}

read_arguments "$@"
mkdir -p "$results"
scratch=$(mktemp -d)
logs=$scratch/logs
mkdir "$logs" "$scratch/tmp"
export TMPDIR=$scratch/tmp
trap finish EXIT
for signal in HUP INT PIPE TERM; do
  # shellcheck disable=SC2064
  trap "ending='it got SIG$signal'; exit $((128 + $(kill -l "$signal")))" "$signal"
done
publish

# pip's cmake and ninja are beside the interpreter, and nvcc is often off the path.
PATH+=:$(ask_python 'import sysconfig; print(sysconfig.get_path("scripts"))')
PATH=${PATH%:}:${CUDA_HOME:-/usr/local/cuda}/bin
describe_host
# The programs of an earlier build must not be taken for this one's.
rm -f "$work"/build/{bin/cairnn{,-sim},lib/{libcairnn_cuda,_core.*}.so,tests/bin/{gpu,sim}_test}
configure_for_this_host
if [[ $outcome == passed ]]; then build_for_this_host; fi
run_stages
ending=''
((${#failed[@]} == 0))

#!/usr/bin/env bash
# Starts Slurm on two hosts, and runs examples/train.sbatch through two time limits. The hosts are
# network namespaces, so it needs root. It tests build/bin/cairnn. Most of its time is spent asleep:
# Slurm looks at time limits every 30 s.
#
# usage: tests/cluster/slurm.sh
set -euo pipefail
# shellcheck source=tests/cluster/network.sh
source "$(dirname "$0")/network.sh"
isolate "$@"
# shellcheck source=tests/cluster/training.sh
source "$root/tests/cluster/training.sh"

recipe=$root/examples/train.sbatch

start_slurm() {
  # None of a real cluster's settings may reach this one.
  unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}"
  export SLURM_CONF=$work/slurm.conf
  # The hosts claim the cores and GPUs that the recipe asks for.
  cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=host1
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmctldPidFile=$work/slurmctld.pid
SlurmdSpoolDir=$work/%n/spool
SlurmdPidFile=$work/%n/slurmd.pid
TmpFS=$TMPDIR
MailProg=/bin/true
MessageTimeout=60
KillWait=120
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=host[1-2] CPUs=16 Gres=gpu:16
PartitionName=all Nodes=ALL Default=YES
END
  for gpu in gpu{0..15}; do ln -s /dev/null "$gpu"; done
  echo "Name=gpu File=$work/gpu[0-15]" >gres.conf
  mkdir state host{1,2}/spool
  mungekey --create --keyfile munge.key
  munged --foreground --force --origin 127.0.0.1 --key-file "$work/munge.key" \
    --socket "$work/munge.socket" --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" \
    2>munge.log &
  await munged test -S munge.socket
  on host1 slurmctld -D >slurmctld.log 2>&1 &
  for host in host{1,2}; do on "$host" slurmd -D >"$host.log" 2>&1 & done
  await "two idle hosts" are_idle
}

are_idle() { [[ $(on host1 sinfo --noheader --format '%D %t' 2>&1) == "2 idle" ]]; }

# submit NAME SBATCH_ARGUMENT...
# Prints the job's id. Its output goes to NAME.log.
submit() { on host1 sbatch --parsable --output "$1.log" "${@:2}"; }

# job_has JOB FIELD=PATTERN...
job_has() {
  local job field
  job=$(on host1 scontrol --oneliner show job "$1")
  for field in "${@:2}"; do [[ $job =~ \ $field\  ]] || return 1; done
}

# expect_outcome JOB STATE EXIT_CODE RESTARTS
expect_outcome() {
  # A job that is requeued too often never ends.
  await "the end of job $1" \
    job_has "$1" "(JobState=(COMPLETED|FAILED|CANCELLED|TIMEOUT)|Restarts=$(($4 + 1)))"
  job_has "$1" "JobState=$2" "ExitCode=$3" "Restarts=$4" ||
    fail "expected ${*:2}: $(on host1 scontrol show job "$1")"
}

# Brings the job's time limit near, and suspends its replicas until Slurm sends SIGCONT with its
# signal. So the wait takes no processor time, and the unbroken run has few steps to match.
near_time_limit() {
  await "a checkpoint" is_past run "$(latest_step run)"
  replicas | xargs kill -STOP
  on host1 scontrol update JobId="$job" TimeLimit=3
}

# await_requeue NUMBER
await_requeue() {
  await "requeue $1" job_has "$job" JobState=PENDING "Restarts=$1"
  expect_count 1 "saved at step $(latest_step run);" run.log
  passed "time limit $1: saved at step $(latest_step run), and requeued"
  # Slurm would hold it for two minutes, and refuses a start in the second of its end.
  on host1 scontrol update JobId="$job" TimeLimit=04:00:00 StartTime=now+2
}

check_refusals() {
  local mpi status
  for mpi in none pmi2; do
    status=0
    on host1 srun --nodes 2 --ntasks 4 --mpi "$mpi" cairnn train "${run_flags[@]}" \
      --output_dir refused --max_steps 1 >"$mpi.log" 2>&1 || status=$?
    ((status == 2)) || fail "srun --mpi=$mpi exited with $status"
    [[ ! -e refused ]] || fail "srun --mpi=$mpi made a run folder"
    grep -v '^srun: ' "$mpi.log" >ours.txt || true
    expect_count 1 "" ours.txt
    expect_count 1 "error: srun started 4 tasks without PMIx" ours.txt
  done
  passed "tasks without PMIx got one error"

  # One task is still starting when the other has failed.
  mkdir slow
  cat >slow/cairnn <<END
#!/bin/sh
sleep \$((SLURM_PROCID * 3))
exec "$root/build/bin/cairnn" "\$@"
END
  chmod +x slow/cairnn
  expect_outcome "$(PATH=$work/slow:$PATH submit mistake --ntasks-per-node 1 "$recipe" --mistake)" \
    FAILED '(2|137):0' 0
  passed "a mistake failed the job, with no requeue"
}

check_other_starts() {
  local train="cairnn train ${run_flags[*]} --max_steps 1 --overwrite --output_dir other"
  local script="$train && $train --replicas 3 --max_restarts 1 && mpirun --bind-to none $train"
  expect_outcome "$(submit other --nodes 2 --ntasks 2 --wrap "$script")" COMPLETED 0:0 0
  expect_count 3 "stopped at step 1" other.log
  expect_count 1 "over 3 replicas" other.log
  expect_count 1 "over 2 replicas" other.log
  passed "in a batch script, a command ran alone, with --replicas, and under mpirun"
}

[[ $(<"$root/docs/replicas.md") == *"$(<"$recipe")"* ]] || fail "the docs do not show $recipe"
add_host 1
add_host 2
start_slurm
sinfo --version

job=$(submit run "$recipe" "${run_flags[@]}" --output_dir run --overwrite)
near_time_limit
check_refusals
await_requeue 1
near_time_limit
check_other_starts
await_requeue 2

await "a checkpoint" is_past run "$(latest_step run)"
on host1 scancel "$job"
expect_outcome "$job" CANCELLED '[0-9:]+' 2
expect_count 3 "over 16 replicas" run.log
expect_count 2 "resuming from" run.log
passed "scancel ended it at step $(latest_step run), with no requeue"

expect_outcome "$(submit unbroken "$recipe" "${run_flags[@]}" --output_dir unbroken \
  --max_steps "$(latest_step run)")" COMPLETED 0:0 0
expect_same_bits run unbroken
passed "requeued twice, it has the bits of an unbroken run"

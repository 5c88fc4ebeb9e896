#!/usr/bin/env bash
# Trains on three hosts under the mpirun that is first on the PATH, cuts their links, loses one, and
# goes on with two. The hosts are network namespaces, so it needs root. It tests build/bin/cairnn.
#
# usage: tests/cluster/hosts.sh
set -euo pipefail
# shellcheck source=tests/cluster/network.sh
source "$(dirname "$0")/network.sh"
isolate "$@"
# shellcheck source=tests/cluster/training.sh
source "$root/tests/cluster/training.sh"

timeout=8
grace=10 # as docs/replicas.md promises, where only the replicas' own deadline is at work
all_hosts=host1:1,host2:2,host3:1
# The options of that page, with times that fit within this timeout.
keepalive=(--mca oob_tcp_keepalive_time 1 --mca oob_tcp_keepalive_intvl 1
  --mca oob_tcp_keepalive_probes 3)

# start HOSTS COUNT [MPIRUN_OPTION...]
# Returns once the job has saved. mpirun's id is then in $job.
start() {
  local before
  before=$(latest_step run)
  "$work/on" host1 mpirun --host "$1" -n "$2" --bind-to none "${@:3}" \
    cairnn train "${run_flags[@]}" --output_dir run --replica_timeout "$timeout" >job.log 2>&1 &
  job=$!
  await "a checkpoint" is_past run "$before"
  await "word of $2 replicas" grep -q "over $2 replicas" job.log
  ((before == 0)) || expect_count 1 "model-$before at step $before" job.log
}

# on_one_host RUN COUNT
# Brings RUN to the step of "run", with replicas that share memory.
on_one_host() {
  on host1 timeout 120 cairnn train "${run_flags[@]}" --output_dir "$1" --replicas "$2" \
    --max_steps "$(latest_step run)" >one_host.log 2>&1 || fail "the run on one host failed"
}

survivors() { processes_on host1 && processes_on host3; }
job_processes() { survivors && processes_on host2; }
is_empty() { [[ -z $("$@") ]]; }

# expect_end WHAT LISTER
# Call it at the fault. All that LISTER prints must end in time, and leave whole checkpoints.
expect_end() {
  local began=${EPOCHREALTIME/[.,]/} tenths saved
  await "the end of $1" is_empty "$2"
  tenths=$(((${EPOCHREALTIME/[.,]/} - began) / 100000))
  ((tenths <= (timeout + grace) * 10)) || fail "$1 took $((tenths / 10)) s to end"
  for saved in run/save_model/model-*[0-9]; do
    cairnn ckpt verify "$saved" >verify.log 2>&1 || fail "$saved is damaged"
  done
  passed "$1 ended after $((tenths / 10)).$((tenths % 10)) s, with a timeout of $timeout"
}

# kill_all LISTER...
kill_all() {
  "$@" | xargs --no-run-if-empty kill -KILL 2>/dev/null || true
  await "the end of what was killed" is_empty "$@"
}

for number in 1 2 3; do add_host "$number"; done
mpirun --version | grep mpirun

start "$all_hosts" 4
on host2 ss --tcp --processes dst 10.0.0.3 >sockets.log
grep -q cairnn sockets.log || fail "the replicas of host2 and host3 do not talk over TCP"
kill -TERM "$(processes_on host3 --exact cairnn)"
status=0
await "the end of a stopped job" is_empty job_processes
wait "$job" || status=$?
((status == 143)) || fail "a stop exited with $status"
expect_count 1 "saved at step $(latest_step run);" job.log
passed "a signal to a replica on another host stopped all with a checkpoint"

start "$all_hosts" 4
cut_link host2
expect_end "a cut link: the replicas on both sides" replicas
await "a replica's error" grep -q "^error: replica .*goes on from the last checkpoint" job.log
disown "$job"
kill_all job_processes # Without the options, mpirun waits for TCP to give up.
mend_link host2

timeout=30 start "$all_hosts" 4 "${keepalive[@]}"
cut_link host1
timeout=30 grace=0 expect_end "a cut link, with keepalives: mpirun and all else" job_processes
mend_link host1

# As in a power cut, it neither answers nor closes a connection, not even the agent's.
start "$all_hosts" 4 "${keepalive[@]}"
cut_link host2
processes_on host2 | xargs kill -STOP
expect_end "a lost host: all on the others" survivors
kill_all processes_on host2

on_one_host unbroken 4
expect_same_bits run unbroken
passed "after four stops, step $(latest_step run) has the bits of an unbroken run on one host"

start host1,host3 2
kill -TERM "$(processes_on host1 --exact cairnn)"
await "the end of a stopped job" is_empty job_processes
on_one_host unbroken 2
expect_same_bits run unbroken
passed "it went on with two hosts to step $(latest_step run), as that run did with two replicas"

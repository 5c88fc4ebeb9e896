# shellcheck shell=bash
# Several hosts on one machine, for root. Source it, and call isolate first.
#
# The script moves into namespaces of its own, which hold the bridge and have no way out. Each host
# is nested in those, with its own network, name and shared memory. When the script ends, however it
# ends, the kernel removes all of it, processes and files included.

# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/common.sh"

# A folder in memory that all hosts share, as they would a network file system.
work=/run/cluster

# isolate ARGUMENT...
# Runs the calling script again, inside those namespaces.
isolate() {
  if ((EUID != 0)); then
    echo "$0 makes network namespaces, so it needs root" >&2
    exit 2
  fi
  if [[ ! -v CAIRNN_ISOLATED ]]; then
    "$root/tools/packages.sh" cluster
    # unshare passes no signal on, so this shell stays: its end, by any signal, is theirs.
    CAIRNN_ISOLATED=1 setpriv --pdeathsig KILL \
      unshare --kill-child --pid --mount-proc --net --uts --ipc "$BASH" "$0" "$@" &
    wait $!
    exit
  fi
  mount -t tmpfs tmpfs /run
  mkdir "$work"
  echo "127.0.0.1 localhost" >"$work/hosts"
  mount --bind "$work/hosts" /etc/hosts
  ip link set lo up
  ip link add bridge0 type bridge
  ip link set bridge0 up

  cat >"$work/on" <<'END'
#!/bin/sh
read -r host <"${0%/*}/$1/id"
shift
exec nsenter --target "$host" --net --uts --ipc --mount --wd="$PWD" "$@"
END
  # In place of ssh. As with ssh, killing it does not end what it has started.
  cat >"$work/agent" <<'END'
#!/bin/sh
host=$1
shift
exec setsid --fork --wait "${0%/*}/on" "$host" sh -c "$*"
END
  chmod +x "$work/on" "$work/agent"
  export OMPI_MCA_plm_rsh_agent=$work/agent PRTE_MCA_plm_ssh_agent=$work/agent
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export TMPDIR=/dev/shm # which each host has to itself
}

# add_host NUMBER
# Makes hostNUMBER, with the address 10.0.0.NUMBER.
add_host() {
  local name=host$1 id
  mkdir "$work/$name"
  unshare --net --uts --ipc --mount sleep infinity &
  id=$!
  disown
  echo "$id" >"$work/$name/id"
  await "$name to start" grep -qx sleep "/proc/$id/comm"
  echo "10.0.0.$1 $name" >>"$work/hosts"
  ip link add "$name" type veth peer name eth0 netns "$id"
  ip link set "$name" master bridge0 up
  on "$name" sh -ec "hostname $name; mount -t tmpfs tmpfs /dev/shm
    ip link set lo up; ip address add 10.0.0.$1/24 dev eth0; ip link set eth0 up"
}

# on HOST COMMAND...
on() { "$work/on" "$@"; }

# cut_link HOST, mend_link HOST
# The fault is in the switch: the host's own link stays up, and its packets vanish unanswered.
cut_link() { ip link set "$1" nomaster; }
mend_link() {
  local id
  ip link set "$1" master bridge0
  # An ARP request that went out during the cut could still fail, and take a new connection along.
  for id in "$work"/host*/id; do nsenter --target "$(<"$id")" --net ip neighbour flush all; done
}

# processes_on HOST [PGREP_ARGUMENT...]
# Prints the ids of the living processes that were started there.
processes_on() {
  local first
  first=$(<"$work/$1/id")
  pgrep --ns "$first" --nslist net --runstates R,S,D,T "${@:2}" | grep -vx "$first" || true
}

fail() {
  tail --lines 25 --verbose "$work"/*.log >&2 || true
  echo "FAILED: $*" >&2
  exit 1
}

# await WHAT COMMAND...
# Polls until the command succeeds. The limit only turns a hang into a failure.
await() {
  local limit=$((SECONDS + 120))
  until "${@:2}"; do
    ((SECONDS < limit)) || fail "gave up waiting for $1"
    sleep 0.1
  done
}

#!/usr/bin/env bash
# Runs replica_scaling.py on two hosts that are network namespaces of this machine, so it needs root.
# Each host sends at most RATE, in tc's units, such as 10gbit.
#
# usage: benchmarks/two_hosts.sh RATE [REPLICA_SCALING_OPTION...]
set -euo pipefail
# shellcheck source=tests/cluster/network.sh
source "$(dirname "$0")/../tests/cluster/network.sh"
if [[ ${1:-} != [0-9]* ]]; then
  echo "usage: $0 RATE [REPLICA_SCALING_OPTION...]" >&2
  exit 2
fi
isolate "$@"

for number in 1 2; do
  add_host "$number"
  on "host$number" tc qdisc add dev eth0 root tbf rate "$1" burst 512kb latency 50ms
done
on host1 "$root/benchmarks/replica_scaling.py" --hosts host1,host2 "${@:2}"

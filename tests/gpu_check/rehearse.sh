#!/usr/bin/env bash
# Rehearses tools/gpu_check.sh from end to end with no GPU: in a bare root, with no network, on the
# packed libraries and the simulator. The root and its build are kept, so a second run is quicker.
#
# usage: tests/gpu_check/rehearse.sh ROOT CORPUS [OPTION...]     (as root, on Debian, with nvcc)
# ROOT is made if need be. The options go to gpu_check.sh, and the report to build-gpu/rehearsal.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

if (($# < 2 || EUID != 0)) || [[ ! -f $2 ]]; then
  echo "usage, as root: $0 ROOT CORPUS [OPTION...]" >&2
  exit 2
fi
bare=$(realpath --canonicalize-missing -- "$1")
checkout='/srv/check out'
results='/srv/the results'
# The simulator is slow, so it gets an epoch of 90 steps.
excerpt_bytes=20000

"$root/tools/packages.sh" rehearse
"$root/tests/gpu_check/make_bare_root.sh" "$bare"
"$root/tools/gpu_pack.sh"

# Comparing contents leaves an unchanged file's time as it was, whichever checkout it came from.
rsync --recursive --links --perms --checksum --delete --exclude={/.git,'/build*/',/output/} \
  "$root/" "$bare$checkout/"
install -D "$root/build-gpu/dependencies.tar.gz" "$bare$checkout/build-gpu/dependencies.tar.gz"
head -c "$excerpt_bytes" "$2" >"$bare/srv/an excerpt.txt"
rm -rf "${bare:?}$results"

# The mounts belong to the new namespace, and go with it. Neither CMake nor nvcc is on the path.
status=0
# shellcheck disable=SC2016
unshare --net --mount sh -ec 'mount -t proc proc "$1/proc"; mount -t tmpfs tmpfs "$1/dev/shm"
  exec chroot "$@"' - "$bare" \
  env -i PATH=/usr/bin:/bin HOME=/root PYTHON='/opt/py torch/bin/python3' \
  CAIRNN_CHECK_SECONDS="${CAIRNN_CHECK_SECONDS:-3600}" \
  "$checkout/tools/gpu_check.sh" --simulated --corpus '/srv/an excerpt.txt' "${@:3}" "$results" ||
  status=$?

left=$(find "$bare$results" -mindepth 1 -printf '%P\n' | sort | paste -sd' ')
if [[ $left != 'logs.tar.gz report.md' ]]; then
  echo "error: the check left '$left', not logs.tar.gz and report.md" >&2
  exit 1
fi
install -D --mode=644 -t "$root/build-gpu/rehearsal" "$bare$results"/*
echo "A copy is in $root/build-gpu/rehearsal"
exit "$status"

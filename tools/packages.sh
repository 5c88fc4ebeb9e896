#!/usr/bin/env bash
# Installs the Debian packages that are missing for the given jobs. On other systems it lists them.
#
# usage: tools/packages.sh [build] [test] [wheel] [bench] [lint] [fuzz] [neon] [rehearse] [cluster]
#   (default: build)
set -euo pipefail

declare -A packages=(
  [build]="
    g++ cmake ninja-build lld
    libcxxopts-dev libfmt-dev libhwy-dev libisal-dev libprotozero-dev librandom123-dev
    libsentencepiece-dev libsnappy-dev libxxhash-dev libzip-dev nlohmann-json3-dev
    libopenmpi-dev openmpi-bin"
  [test]="dpkg-dev libboost-context-dev libgmock-dev libgtest-dev librapidcheck-dev python3
    python3-dev python3-venv rclone"
  [wheel]="python3 python3-dev python3-venv"
  [bench]="fio libbenchmark-dev libdnnl-dev"
  [lint]="clang-format clang-tidy git python3 python3-dev python3-venv shellcheck"
  [fuzz]="clang libclang-rt-dev"
  [neon]="g++-aarch64-linux-gnu qemu-user"
  [rehearse]="debootstrap rsync"
  [cluster]="iproute2 munge procps slurm-client slurmctld slurmd"
)

wanted=()
for job in "${@:-build}"; do
  if [[ ! -v "packages[$job]" ]]; then
    echo "usage: $0 JOB...    of: ${!packages[*]}" >&2
    exit 2
  fi
  read -ra names <<<"${packages[$job]//$'\n'/ }"
  wanted+=("${names[@]}")
done

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  echo "This system has no apt. If the build fails, install its equivalents of: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for name in "${wanted[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$name" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$name")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi

echo "Installing ${missing[*]}" >&2
# One unreachable source fails the update, though the others may have all that is needed.
"${as_root[@]}" apt-get update -qq || echo "Going on with the package lists at hand" >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}"

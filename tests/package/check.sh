#!/usr/bin/env bash
# Makes the TGZ and the DEB from build/, and uses them from outside the checkout: trains with each,
# and builds and runs the examples through find_package.
#
# usage: tests/package/check.sh [--fetch]     --fetch also builds HEAD through FetchContent
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

"$root/tools/packages.sh" build test
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$root/docs/replicas.md" corpus.txt

cpack --config "$root/build/CPackConfig.cmake" -B packages
mkdir tgz
tar -xzf packages/*.tar.gz -C tgz --strip-components=1
dpkg-deb --extract packages/*.deb deb
depends=$(dpkg-deb --field packages/*.deb Depends)
needed=$(ldd tgz/bin/cairnn)
if [[ $depends != *libfmt* ]] || grep -E 'mpi|cud|nccl' <<<"$depends $needed"; then
  echo "error: the program must depend on fmt, and on neither MPI nor CUDA: $depends" >&2
  exit 1
fi

tiny=(train --data_file corpus.txt --device cpu --hidden_size 8 --num_epochs 1)
tgz/bin/cairnn "${tiny[@]}" --output_dir from-tgz
deb/usr/bin/cairnn "${tiny[@]}" --output_dir from-deb --replicas 2

# use NAME [CMAKE_OPTION...]
use() {
  local name=$1
  shift
  cmake -S "$root/tests/package" -B "$name" -G Ninja --log-level=NOTICE "$@"
  build "$name"
  "$name/save_state" "$name/saved"
  [[ -x $name/residual ]] || return 0
  # Two replicas show that a user's program finds the plug-ins.
  mpirun -n 2 --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader \
    "$name/residual" corpus.txt "$name/run" 1 cpu
  tgz/bin/cairnn ckpt verify "$name/run"
  "$name/character_model" corpus.txt "$name/characters"
  tgz/bin/cairnn ckpt verify "$name/characters"
}

use found -DCMAKE_PREFIX_PATH="$work/tgz"
use found-ckpt -DCMAKE_PREFIX_PATH="$work/tgz" -DCAIRNN_CKPT_ONLY=ON
if [[ ${1-} == --fetch ]]; then
  fetch=(-DFROM_GIT="file://$root" -DFROM_COMMIT="$(git -C "$root" rev-parse HEAD)"
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0)
  use fetched "${fetch[@]}"
  use fetched-ckpt "${fetch[@]}" -DCAIRNN_CKPT_ONLY=ON
fi
echo "The packages work"

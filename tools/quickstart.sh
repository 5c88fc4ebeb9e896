#!/usr/bin/env bash
# Builds cairnn, trains for at most half a minute and prints a sample.
#
# usage: tools/quickstart.sh [FILE]     (default: the project's own sources)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

corpus=${1-}
if (($# > 1)) || [[ $corpus == -h || $corpus == --help ]]; then
  echo "usage: $0 [FILE]     trains on FILE, or on the project's own sources" >&2
  exit $(($# > 1 ? 2 : 0))
fi
if (($# == 1)) && [[ ! -r $corpus || -d $corpus ]]; then
  echo "error: '$corpus' is not a readable file. Give a text file, or nothing" >&2
  exit 2
fi

"$root/tools/packages.sh" build
if [[ ! -f $root/build/CMakeCache.txt ]]; then configure "$root/build" -DCAIRNN_BUILD_TESTS=OFF; fi
build "$root/build" cairnn cairnn_plugins

# A new folder each time, so that no earlier run is replaced.
mkdir -p "$root/build/quickstart"
work=$(mktemp -d "$root/build/quickstart/XXXX")
prompt=()
if (($# == 0)); then
  corpus=$work/sources.txt
  find "$root"/{backends,ckpt,core,cpu,cuda,mpi,nn,tools} \( -name '*.h' -o -name '*.cpp' \) -print0 |
    LC_ALL=C sort -z | xargs -0 cat >"$corpus"
  prompt=(--start_text 'namespace cairnn {')
fi

cairnn=$root/build/bin/cairnn
"$cairnn" train --data_file="$corpus" --output_dir="$work/run" --num_epochs 10 --max_time 30
echo
"$cairnn" sample --init_dir="$work/run" --length 500 --temperature 0.7 "${prompt[@]}"
printf '\nTo train it further: %q train --init_dir %q\n' "$cairnn" "$work/run" >&2

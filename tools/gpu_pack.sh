#!/usr/bin/env bash
# Packs the libraries that tools/gpu_check.sh needs on a GPU host without a network, from this
# Debian machine's packages and pip, into build-gpu/dependencies.tar.gz. Take that along with the
# checkout.
#
# usage: tools/gpu_pack.sh
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

archive=$root/build-gpu/dependencies.tar.gz
limit=$((40 << 20))

"$root/tools/packages.sh" build test
# The GPU check needs no MPI, no simulator and no CPU benchmark.
mapfile -t packages < <(
  grep -oE '[a-z0-9.+-]+-dev\b' "$root/tools/packages.sh" |
    grep -vE 'openmpi|boost|dnnl|benchmark|dpkg|clang' | sort -u
)

# Prints a file, and each further link on the way to what it names.
with_targets() {
  local path=$1
  while :; do
    path=$(realpath "$(dirname "$path")")/$(basename "$path")
    echo "$path"
    [[ -L $path ]] || break
    path=$(cd "$(dirname "$path")" && realpath --no-symlinks "$(readlink "$path")")
  done
}

# The C and C++ run-time libraries must be the host's own.
needed_by() {
  ldd "$1" | awk '$2 == "=>" && $1 !~ /^lib(c|m|stdc\+\+|gcc_s)\.so/ { print $3 }'
}

list_files() {
  local file library
  while IFS= read -r file; do
    [[ -f $file ]] || continue
    if [[ $file != *.so ]]; then
      echo "$file"
      continue
    fi
    while IFS= read -r library; do
      with_targets "$library"
    done < <(printf '%s\n' "$file"* && needed_by "$file")
  done < <(dpkg-query --listfiles "${packages[@]}" | grep -E '^/usr/(include|lib|share/cmake)/')
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The Python package's extension needs nanobind.
python_environment "$scratch/venv" --no-compile --no-deps --target "$scratch/python" "$nanobind_release"

mkdir -p "$(dirname "$archive")"
list_files | sort -u | sed 's|^/||' |
  tar -czf "$archive" -C "$scratch" python/nanobind -C / --files-from=-
size=$(stat --format=%s "$archive")
echo "$archive: $((size >> 10)) KiB"
if ((size > limit)); then
  echo "error: that is over $((limit >> 20)) MiB" >&2
  exit 1
fi

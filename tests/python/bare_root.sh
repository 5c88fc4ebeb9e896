#!/usr/bin/env bash
# Checks the two ways to install the Python package: the wheel, in a Debian root that has only
# Python, and pip from this checkout's git URL, which builds the last commit. It makes ROOT unless it
# is there.
#
# usage: tests/python/bare_root.sh ROOT [PIP_OPTION...]     (as root; the options go to both builds)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

bare=$(realpath -m -- "${1:?usage: $0 ROOT [PIP_OPTION...]}")
options=("${@:2}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# use_package FOLDER
# FOLDER holds corpus.txt, README.md and a virtual environment, venv, with the package and PyTorch.
use_package() {
  set -eu
  cd "$1"
  venv/bin/cairnn train --data_file corpus.txt --output_dir output --hidden_size 32 \
    --batch_size 4 --num_epochs 20 --learning_rate 0.02 >train.log 2>&1 || { cat train.log && exit 1; }
  venv/bin/python -m cairnn ckpt verify output
  venv/bin/python - <<'END'
import cairnn
assert cairnn.load("output")["output/bias"].any()
model = cairnn.LanguageModel("output")
print(model.sample("Stone", length=60, seed=1))
learned, shuffled = model.score(["of the cairn weighs", "shgiew nriac eht fo"])
assert learned < 1 < shuffled, (learned, shuffled)
END
  # shellcheck disable=SC2016
  sed -n '/^```python$/,/^```$/{/^```/!p}' README.md >readme.py
  grep -q accelerate readme.py
  venv/bin/python readme.py
}

check_wheel() {
  local folder=/opt/check
  if [[ ! -f $bare/.done ]]; then
    "$root/tools/packages.sh" rehearse
    # shellcheck source=/dev/null
    debootstrap --variant=minbase --include=python3-venv \
      "$(source /etc/os-release && echo "$VERSION_CODENAME")" "$bare"
    touch "$bare/.done"
  fi
  rm -rf "${bare:?}$folder"
  # This is the root's Python too, since both are of one release.
  PYTHON=/usr/bin/python3 "$root/tools/wheel.sh" "$bare$folder" "${options[@]}"
  PYTHON=/usr/bin/python3 python_environment "$scratch/fetch" pip
  "$scratch/fetch/bin/pip" download --quiet --dest "$bare$folder" "$bare$folder"/cairnn-*.whl torch
  cp "$root/tests/fixtures/run_v1/corpus.txt" "$root/README.md" "$bare$folder"
  chroot "$bare" env -i PATH=/usr/bin bash -ec "
    python3 -m venv $folder/venv
    $folder/venv/bin/pip install --quiet --no-index --find-links $folder 'cairnn[torch]'
    $(declare -f use_package)
    use_package $folder"
}

check_git_url() {
  CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) python_environment "$scratch/venv" "${options[@]}" \
    "git+file://$root" torch
  cp "$root/tests/fixtures/run_v1/corpus.txt" "$root/README.md" "$scratch"
  (use_package "$scratch")
}

check_wheel
echo "The wheel works in $bare"
check_git_url
echo "pip installs from git+file://$root"

#!/usr/bin/env bash
# Runs clang-format, shellcheck, ruff, mypy and clang-tidy, and reports all that they find.
#
# usage: tools/lint.sh [PATH...]     (default: the whole project)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

python_tools=(ruff==0.17.8 mypy==2.5.0 numpy==2.4.6 "${package_build_tools[@]}")

paths=()
for path in "${@:-$root}"; do paths+=("$(realpath --canonicalize-existing -- "$path")"); done
cd "$root"
tools/packages.sh build test bench lint

cpp=() shell=() python=() typed=()
while IFS= read -rd '' file; do
  [[ -f $file ]] || continue
  case $file in
    *.h | *.cpp | *.cu | *.cuh) cpp+=("$file") ;;
    *.sh | .ci/run) shell+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py | *.pyi) python+=("$file") typed+=("$file") ;;
  esac
done < <(git -c safe.directory="$root" ls-files -z --cached --others --exclude-standard "${paths[@]}")
if ((${#cpp[@]} + ${#shell[@]} + ${#python[@]} == 0)); then
  echo "error: git lists no C++, shell or Python file in ${paths[*]}" >&2
  exit 2
fi

venv=$root/build-lint/venv
if ((${#cpp[@]} + ${#python[@]} > 0)); then python_environment "$venv" "${python_tools[@]}"; fi

failed=()
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

if ((${#cpp[@]} > 0)); then check clang-format clang-format --dry-run --Werror "${cpp[@]}"; fi
if ((${#shell[@]} > 0)); then check shellcheck shellcheck --external-sources "${shell[@]}"; fi
if ((${#python[@]} > 0)); then
  check ruff "$venv/bin/ruff" check "${python[@]}"
  check 'ruff format' "$venv/bin/ruff" format --diff "${python[@]}"
  if ((${#typed[@]} > 0)); then check mypy "$venv/bin/mypy" "${typed[@]}"; fi
fi
if ((${#cpp[@]} > 0)); then
  configure build-lint -DCAIRNN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python" \
    -Dnanobind_ROOT="$("$venv/bin/python" -m nanobind --cmake_dir)" >/dev/null
  check clang-tidy python3 tools/tidy.py --build build-lint --jobs "$(job_count)" "${cpp[@]}"
fi

if ((${#failed[@]} > 0)); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi

#!/usr/bin/env bash
# Writes a wheel that carries its own libraries into DIR. It is for the Python that $PYTHON names
# (default: python3), or from 3.12 on for that and every later one. It builds in build-wheel/.
#
# usage: tools/wheel.sh DIR [PIP_OPTION...]     such as: -C cmake.define.CAIRNN_WITH_CUDA=OFF
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

if [[ ${1:--} == -* ]]; then
  echo "usage: $0 DIR [PIP_OPTION...]" >&2
  exit 2
fi
output=$1
mkdir -p "$output"

# The plug-ins must use the CUDA and MPI that suit the user's driver and mpirun.
system_libraries=(lib{cuda,cudart,cublas,cublasLt,cudnn,nccl,mpi}'.so.*')

"$root/tools/packages.sh" build wheel
work=$root/build-wheel
venv=$work/venv-$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))')
python_environment "$venv" "${package_build_tools[@]}" \
  auditwheel==6.8.2 patchelf==0.19.3.0 wheel==0.48.0
PATH=$venv/bin:$PATH

# Objects are kept from the last run, but its options and its Python must not be.
rm -f "$work/cmake/CMakeCache.txt"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) pip wheel --disable-pip-version-check --no-build-isolation \
  --no-deps --wheel-dir "$stage/built" --config-settings=build-dir="$work/cmake" "${@:2}" "$root"
auditwheel repair "${system_libraries[@]/#/--exclude=}" --wheel-dir "$stage/repaired" \
  "$stage"/built/*.whl
wheel unpack --dest "$stage/unpacked" "$stage"/repaired/*.whl
python "$root/tools/wheel_notices.py" "$stage"/unpacked/*/*.dist-info
wheel pack --dest-dir "$output" "$stage"/unpacked/*

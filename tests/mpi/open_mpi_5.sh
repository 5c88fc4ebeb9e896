#!/usr/bin/env bash
# Runs the replica tests of build/ again under Open MPI 5, since Debian 12 has 4. It installs that
# from conda-forge into build-mpi5/ with micromamba, and builds the MPI plug-in against it there.
# If it cannot be installed, this says so, and fails only where CAIRNN_REQUIRE_CONDA is set.
#
# usage: tests/mpi/open_mpi_5.sh     (tools/test.sh runs it)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

work=$root/build-mpi5
mpi=$work/open-mpi

if [[ ! -f $root/build/lib/libcairnn_mpi.so ]]; then
  echo "The tests under Open MPI 5 did NOT run: build/ has no support for replicas" >&2
  [[ ! -v CAIRNN_REQUIRE_CONDA ]]
  exit
fi
conda_environment "$mpi" mpirun openmpi=5 || exit 0

configure "$work/plugin" -DCMAKE_BUILD_TYPE=None -DCAIRNN_{BUILD_TESTS,WITH_CUDA}=OFF \
  -DMPI_CXX_COMPILER="$mpi/bin/mpicxx"
build "$work/plugin" cairnn_mpi
export PATH=$mpi/bin:$PATH
mpirun --version | grep -F 'Open MPI) 5.'

echo "A build for the system's MPI, with this mpirun first on the PATH"
run_tests "$root/build" --tests-regex '^LaunchReplicas\.Arguments'

echo "A build for Open MPI 5"
export CAIRNN_PLUGIN_DIR=$work/plugin/lib
ldd "$CAIRNN_PLUGIN_DIR/libcairnn_mpi.so" | grep -F "$mpi/lib/libmpi.so"
# Version 5's mpirun has no setting for how long it waits before it kills.
tests='^(Mpi|LaunchReplicas|RefusedReplicas)\.|EndlessRun|KilledInAStep|SameBits/cpu'
tests+='|^Restarts\.(Killed|ASilent|NeverFollowOne)'
run_tests "$root/build" --label-regex '^replicas_test' --exclude-regex SigtermToMpirun \
  --tests-regex "$tests"

#!/usr/bin/env bash
# Makes a root that is like a rented GPU host, less the GPU: another Debian release with GCC 13 and
# make, this machine's nvcc with none of NVIDIA's libraries but the runtime, and pip's PyTorch and
# CMake. It has no git, ninja or MPI, and of our libraries only Boost.Context, for the simulator.
# Steps that are done are not repeated.
#
# usage: tests/gpu_check/make_bare_root.sh ROOT     (as root; it takes about 7 GiB)
set -euo pipefail

bare=${1:?usage: $0 ROOT}
venv='/opt/py torch'
wheels=(torch==2.11.0 numpy 'cmake>=4')

make_system() {
  debootstrap --variant=minbase --include=g++-13,make,python3-dev,python3-venv,libboost-context-dev \
    trixie "$bare"
  ln -sf gcc-13 "$bare/usr/bin/gcc"
  ln -sf g++-13 "$bare/usr/bin/g++"
}

copy_toolkit() {
  local toolkit
  toolkit=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
  mkdir -p "$bare/usr/local/cuda"
  tar -C "$toolkit" -c --exclude={'*cublas*','*nvblas*','*cudnn*','*nccl*'} \
    --exclude={'*cufft*','*cusolver*','*cusparse*','*curand*','nsight*'} . |
    tar -C "$bare/usr/local/cuda" -x
}

# pip runs inside, and must find and trust the same index as outside.
install_wheels() {
  cp /etc/hosts /etc/resolv.conf "$bare/etc/"
  install -D /etc/ssl/certs/ca-certificates.crt "$bare/etc/ssl/certs/ca-certificates.crt"
  chroot "$bare" /usr/bin/python3 -m venv "$venv"
  chroot "$bare" "$venv/bin/python3" -m pip install --quiet --no-cache-dir \
    --cert /etc/ssl/certs/ca-certificates.crt "${wheels[@]}"
}

for step in make_system copy_toolkit install_wheels; do
  [[ -f $bare/.done-$step ]] && continue
  "$step"
  touch "$bare/.done-$step"
done

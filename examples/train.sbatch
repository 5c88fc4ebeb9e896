#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=04:00:00
#SBATCH --requeue --open-mode=append
#SBATCH --signal=TERM@180

# --kill-on-bad-exit would answer an error with SIGTERM, and so requeue the job for ever.
srun --mpi=pmix --kill-on-bad-exit=0 --wait=10 cairnn train "$@"
status=$?
if [ "$status" -eq 143 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"

#!/usr/bin/env bash
# One rank for each SLURM task. Before its time limit, the job saves a checkpoint and requeues.
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00 \
#     slurm.sbatch OPTS [KEY=VALUE]... [--fresh]
#
# The notice below, in seconds, must cover one step and one checkpoint.
#SBATCH --signal=USR1@120
#SBATCH --job-name=modmap
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

export OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}

# srun exits with the highest status of its tasks, so one that it killed would hide the others' 75.
srun --kill-on-bad-exit=0 --wait=60 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" modmap run "$@"
status=$?

if [ "$status" -eq 75 ]; then # Stopped by a signal, with a checkpoint saved.
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

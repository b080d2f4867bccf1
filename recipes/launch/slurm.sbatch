#!/usr/bin/env bash
# One rank for each SLURM task. Before its time limit, the job saves a checkpoint and requeues.
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00 \
#     slurm.sbatch OPTS [KEY=VALUE]... [--fresh]
#
# Not --gpus-per-task without --gpu-bind=none: NCCL may fail if a task sees only its own GPU.
# The notice below, in seconds, must cover one step and one checkpoint.
#SBATCH --signal=USR1@120
#SBATCH --job-name=modmap
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

export OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}

# srun exits with the highest status of its tasks, so one that it killed would hide the others' 75.
# It may not inherit --cpus-per-task, and giving it 1 would undo --cpus-per-gpu or --exclusive.
srun --kill-on-bad-exit=0 --wait=60 --export=ALL \
  ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} modmap run "$@"
status=$?

if [ "$status" -eq 75 ]; then # Stopped by a signal, with a checkpoint saved.
  # One member of an array has the array's own id, by which they would all be requeued.
  member=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
  scontrol requeue "${member:-$SLURM_JOB_ID}"
fi
exit "$status"

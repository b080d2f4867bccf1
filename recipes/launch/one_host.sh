#!/usr/bin/env bash
# Several ranks on this host: one for each of GPUS GPUs, or CPUS ranks on the CPU.
#
#   GPUS=8 one_host.sh OPTS [KEY=VALUE]... [--fresh]
#   CPUS=4 one_host.sh OPTS [KEY=VALUE]... [--fresh]
set -euo pipefail
: "${GPUS:-${CPUS:?or GPUS must give the number of ranks}}"

exec modmap run "${1:?must be an opts file or a recipe}" \
  distributed.num_gpus="${GPUS:-0}" \
  distributed.num_cpus="${CPUS:-1}" \
  distributed.max_restarts="${RESTARTS:-3}" \
  "${@:2}"

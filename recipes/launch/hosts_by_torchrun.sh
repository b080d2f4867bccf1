#!/usr/bin/env bash
# Several hosts under torchrun, which meet at host 0. Run it on each, with HOST from 0.
# If another host is lost, the rest wait: run the same command there. If host 0 is, on them all.
#
#   HOSTS=2 HOST=0 MASTER_ADDR=node0 GPUS=8 hosts_by_torchrun.sh OPTS [KEY=VALUE]... [--fresh]
set -euo pipefail

# After SIGTERM, torchrun would give the ranks only 30 seconds to finish a step and save.
# That of torch 2.11 ignores this.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-600}

# Not `-m trainer`, which would find a trainer.py in the working directory first.
exec torchrun \
  --nnodes="${HOSTS:?must give the number of hosts}" \
  --node-rank="${HOST:?must give the number of this host, from 0}" \
  --master-addr="${MASTER_ADDR:?must give the address of host 0}" \
  --master-port="${MASTER_PORT:-29500}" \
  --nproc-per-node="${GPUS:-${CPUS:?or GPUS must give the number of ranks on each host}}" \
  --max-restarts="${RESTARTS:-3}" \
  --signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
  --no-python modmap run "${1:?must be an opts file or a recipe}" \
  distributed.num_gpus="${GPUS:-0}" \
  "${@:2}"

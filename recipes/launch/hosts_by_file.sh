#!/usr/bin/env bash
# Several hosts that meet through their shared file system. Run it on each, with HOST from 0.
# If any host is lost, the others wait: run the same command there, or on another in its place.
#
#   HOSTS=2 HOST=0 GPUS=8 hosts_by_file.sh OPTS [KEY=VALUE]... [--fresh]
set -euo pipefail
: "${GPUS:-${CPUS:?or GPUS must give the number of ranks on each host}}"

exec modmap run "${1:?must be an opts file or a recipe}" \
  rendezvous=file \
  distributed.num_shards="${HOSTS:?must give the number of hosts}" \
  distributed.shard_id="${HOST:?must give the number of this host, from 0}" \
  distributed.num_gpus="${GPUS:-0}" \
  distributed.num_cpus="${CPUS:-1}" \
  distributed.max_restarts="${RESTARTS:-3}" \
  "${@:2}"

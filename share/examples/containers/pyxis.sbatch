#!/bin/sh
#SBATCH --nodes=2
# sbatch pyxis.sbatch IMAGE COMMAND...
# Submit it from a folder that all nodes share; the profile appears there.
set -eu
stage=$PWD/rankscope-stage-$SLURM_JOB_ID
rankscope stage "$stage"
trap 'rm -rf "$stage"' EXIT
image=$1
shift
srun --container-image="$image" --container-workdir="$PWD" \
  --container-mounts="$stage:/rankscope:ro,$PWD:$PWD,/var/tmp:/var/tmp" /rankscope/entrypoint "$@"

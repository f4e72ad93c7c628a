#!/bin/sh
#SBATCH --nodes=2
# sbatch apptainer.sbatch IMAGE.sif COMMAND...
# Submit it from a folder that all nodes share. Add --nv to `apptainer exec` for GPUs.
set -eu
image=$1
shift
stage=$PWD/rankscope-stage-$SLURM_JOB_ID
trap 'rm -rf "$stage"' EXIT
rankscope stage "$stage"
srun apptainer exec --bind "$stage:/rankscope:ro" "$image" /rankscope/entrypoint "$@"

#!/usr/bin/env bash
#SBATCH --job-name=dmri-dcnn --time=12:00:00 --mem=4G
# Analyse a study with one Slurm array per stage. Further arguments go to dmri-dcnn run, such as
# --slurm-option partition=short. Submit this script itself, so that it outlasts your login:
# Usage: sbatch examples/slurm.sh STUDY GROUP_COLUMN [OPTION...]
set -euo pipefail

dmri-dcnn run --study "$1" --group "$2" \
    --slurm --jobs 50 --slurm-option time=1:00:00 --slurm-option mem=4G "${@:3}"

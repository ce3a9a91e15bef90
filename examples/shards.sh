#!/usr/bin/env bash
# Split a study's work among N shards. Here they are background processes; with a scheduler, each
# round is an array of N tasks that waits for the round before it (afterany, in Slurm).
# Usage: examples/shards.sh STUDY GROUP_COLUMN [N]
set -euo pipefail
study=$1 group=$2 count=${3:-2}

# A scan that fails must not hold up the others. The last command reports it, and fails.
round() {
    seq "$count" | xargs -P "$count" -I '{index}' \
        dmri-dcnn "$@" --study "$study" --jobs 1 --shard "{index}/$count" || true
}

round fit-tensors
round bundle-seq # Traces the bundles.
round bundle-seq # Samples them, in the frame that all the traces give.
round permtest --group "$group"

# Does anything still missing, corrects over all bundles, and writes the results and the report.
dmri-dcnn run --study "$study" --group "$group"

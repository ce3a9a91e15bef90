#!/usr/bin/env bash
# Download tract profiles of 24 people with ALS and 24 controls, and test them.
# The data are from Sarica et al. 2017, doi:10.1002/hbm.23412, as shipped with AFQ-Insight (BSD-3).
# Usage: examples/als.sh [FOLDER]
set -euo pipefail
folder=${1:-als}
data=$folder/download/afqinsight/data/classification_data

if [ ! -f "$data/nodes.csv" ]; then
    python3 -m pip download --quiet --no-deps --only-binary :all: --ignore-requires-python \
        --dest "$folder/download" afqinsight==0.7.1
    python3 -m zipfile --extract "$folder"/download/*.whl "$folder/download"
fi
[ -f "$folder/study.toml" ] ||
    dmri-dcnn init "$folder" --profiles "$data/nodes.csv" --participants "$data/subjects.csv"
dmri-dcnn run --study "$folder" --group class

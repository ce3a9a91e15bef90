#!/usr/bin/env bash
# A TRACULA study, stage by stage, adjusted for the table's columns age and sex.
# Usage: examples/tracula.sh TRACULA_FOLDER PARTICIPANTS GROUP_COLUMN STUDY
set -euo pipefail

dmri-dcnn init "$4" --tracula "$1" --participants "$2"
cd "$4"
dmri-dcnn fit-tensors
dmri-dcnn bundle-seq
dmri-dcnn permtest --group "$3" --covariates age,sex

dmri-dcnn fit-odfs
dmri-dcnn bundle-seq --data odf
dmri-dcnn permtest --group "$3" --covariates age,sex --data odf

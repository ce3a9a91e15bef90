"""Helpers that several test modules share."""

import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from dmri_dcnn.cli.main import main
from dmri_dcnn.simulation.cohort import BUNDLES, Change, Group, Protocol

SMALL_PROTOCOL = Protocol(
    bundles={name: BUNDLES[name] for name in ("lh.cst", "rh.cst", "cc.genu")},
    shape=(32, 36, 31),
    voxel_mm=3.0,
    paths=40,
)
SMALL_GROUPS = {"control": Group(), "patient": Group(changes={"lh.cst": Change(rd_rise=0.6)})}


def command(*arguments, status=0):
    """Run dmri-dcnn, check its exit status, and return the result. A traceback fails the test."""
    result = CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def init_tracula(study, cohort, *more, status=0):
    tree, table = cohort / "tracula", cohort / "participants.tsv"
    return command("init", study, "--tracula", tree, "--participants", table, *more, status=status)


def read_tsv(path, **options):
    return pd.read_csv(path, sep="\t", na_values=["n/a"], keep_default_na=False, **options)


def analyse(study, *options, verb="run", status=0):
    """The table of p-values, indexed by bundle, and the log; the results go to study/out."""
    arguments = "--study", study, "--out", study / "out", "--jobs", 1, *options
    result = command(verb, *arguments, status=status)
    return read_tsv(study / "out" / "pvalues.tsv", index_col="bundle"), result.stderr


def stray_tensors_fail():
    """A context in which a tensor made without its inputs' device fails, as it would on a GPU."""
    return torch.device("meta")


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

"""What the commands find, and do not find, where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cohorts import as_table, tensor_sequences, write_tables
from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.simulation.cohort import Change, Group
from tests.support import SMALL_PROTOCOL, analyse, command, init_tracula, read_tsv

QUICK = "--group", "group", "--permutations", 999


def study_of(folder, groups, per_group=14, protocol=SMALL_PROTOCOL):
    write_cohort(folder, protocol, groups, per_group, seed=0, jobs=1)
    init_tracula(folder / "study", folder)
    return folder / "study"


def test_a_focal_rd_rise_and_a_pure_tilt_are_found_and_placed(tmp_path):
    changes = {
        "lh.cst": Change(rd_rise=0.35, centre=0.3),
        "cc.genu": Change(tilt_degrees=14, centre=0.7),
    }
    study = study_of(tmp_path, {"control": Group(), "patient": Group(changes=changes)})
    command("fit-tensors", "--study", study, "--jobs", 1)
    command("bundle-seq", "--study", study, "--jobs", 1)
    table, _ = analyse(study, *QUICK, verb="permtest")
    assert (table["p_fwe"] < 0.05).to_dict() == {"cc.genu": True, "lh.cst": True, "rh.cst": False}
    assert table["driver"][["lh.cst", "cc.genu"]].tolist() == ["RD", "direction"]
    assert table.loc["cc.genu", "p_fa"] > 0.05
    nodes = read_tsv(study / "out/nodes.tsv")
    for name, change in changes.items():
        rows = nodes[nodes["bundle"] == name]
        assert (
            abs(rows["node"][rows["p_fwe"] < 0.05].mean() / rows["node"].max() - change.centre)
            < 0.08
        )
    ends = nodes[nodes["bundle"] == "lh.cst"][["x", "y", "z"]].to_numpy()[[0, -1]]
    np.testing.assert_allclose(ends, np.array(SMALL_PROTOCOL.bundles["lh.cst"])[[0, -1]], atol=2.5)


@pytest.fixture(scope="module")
def nuisance_study(tmp_path_factory):
    groups = {
        "control": Group(),
        "pose": Group(pitch_degrees=14),
        "noise": Group(snr=12),
        "size": Group(size=0.85),
    }
    return study_of(tmp_path_factory.mktemp("nuisance"), groups, per_group=12)


@pytest.mark.parametrize("data", ["tensor", "odf"])
@pytest.mark.parametrize("level", ["pose", "noise", "size"])
def test_pose_noise_and_size_are_no_findings(nuisance_study, data, level):
    table, log = analyse(
        nuisance_study, *QUICK, "--data", data, "--levels", f"control,{level}", verb="run"
    )
    assert table["p_fwe"].min() > 0.01
    warned = f"The scans' {level.replace('pose', 'pitch')} differs with 'group'" in log
    assert warned == ((level, data) != ("pose", "tensor"))


def test_crossings_with_one_tensor_are_told_apart_by_their_odfs(tmp_path):
    groups = {
        name: Group(changes={"lh.cst": Change(fibre_degrees=angles)})
        for name, angles in {"two": (0, 90), "three": (0, 60, 120)}.items()
    }
    study = study_of(tmp_path, groups, 10, replace(SMALL_PROTOCOL, shells=(1000, 3000)))
    table, log = analyse(study, *QUICK, "--data", "odf")
    assert "SHORE of order 6" in log and "were negative" in log
    assert (table["p_fwe"] < 0.05).to_dict() == {"cc.genu": False, "lh.cst": True, "rh.cst": False}
    assert list(table.index[table["distance_low"] > 0]) == ["lh.cst"]
    assert table["p_fa"].isna().all() and table["gfa_d"].notna().all()
    assert not (study / "tensors").exists()
    assert analyse(study, *QUICK)[0].loc["lh.cst", "p_fa"] > 0.01


@pytest.mark.parametrize(
    "options",
    [
        "--test dcnn",
        "--test joint",
        "--test dcnn --method refit --geometry log-euclidean --permutations 99",
        "--test dcnn --method refit --steps 1 --permutations 24 --bundles differs",
    ],
)
def test_the_dcnn_finds_a_change_in_autocorrelation_alone(tmp_path, options):
    rng = np.random.default_rng(0)
    bundles = {
        name: np.concatenate([tensor_sequences(rng, 14, 24, r) for r in (0.4, other)])
        for name, other in (("differs", 0.8), ("same", 0.4))
    }
    command(
        "init",
        tmp_path,
        *write_tables(tmp_path, bundles, as_table({"group": np.repeat([*"ab"], 14)})),
    )
    table, log = analyse(tmp_path, *QUICK, *options.split(), verb="permtest")
    assert table.loc["differs", "p"] < 0.05
    assert (table["p"].drop("differs") > 0.05).all()
    assert ("Refitting will take about" in log) == ("refit" in options)


def test_als_affects_the_corticospinal_tracts(real_data, tmp_path):
    als = real_data / "als"
    command(
        "init", tmp_path, "--profiles", als / "nodes.csv", "--participants", als / "subjects.csv"
    )
    table, _ = analyse(tmp_path, "--group", "class", verb="permtest")
    assert table.loc["Right Corticospinal", "p_fwe"] < 0.05
    assert table.loc["Left Corticospinal", "p"] < 0.05
    # The published t of -6.07 skips the nodes without FA, which we fill in.
    assert table.loc["Right Corticospinal", "fa_d"] == pytest.approx(-6.07 / 12**0.5, abs=0.06)
    assert (48 - table["n"]).sum() == 22

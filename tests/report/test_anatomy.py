"""Reports of scans: which end is which, and what was done to the images."""

import json
import shutil

import numpy as np
import pytest

from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.simulation.cohort import Change, Group
from tests.quality.faults import (
    copy_study,
    dmri,
    edit_numbers,
    edit_streamlines,
    tract,
    write_motion,
)
from tests.report.reading import Page, panel, shaded
from tests.support import SMALL_PROTOCOL, analyse, command, init_tracula, read_tsv

NEAR_THE_LEFT_END = Group(changes={"cc.genu": Change(rd_rise=0.8, centre=0.15)})


@pytest.fixture(scope="module")
def callosal_tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callosal")
    groups = {"control": Group(), "patient": NEAR_THE_LEFT_END}
    write_cohort(folder, SMALL_PROTOCOL, groups, per_group=8, seed=1, jobs=1)
    return folder


@pytest.mark.parametrize("ends", [["left", "right"], ["right", "left"]])
def test_an_effect_on_the_left_is_on_the_left_everywhere(callosal_tree, tmp_path, figures, ends):
    study = copy_study(callosal_tree, tmp_path)
    if ends[0] == "right":
        for scan in (study / "tracula").iterdir():
            edit_streamlines(tract(study, scan.name, "cc.genu"), lambda all: [a[::-1] for a in all])
    analyse(study, "--group", "group", "--test", "profile", "--permutations", 1000)

    nodes = read_tsv(study / "out" / "nodes.tsv").query("bundle == 'cc.genu'")
    significant, last = nodes[nodes["p_fwe"] <= 0.05], nodes["node"].max()
    assert len(significant) and (significant["x"] < -5).all()
    assert ((significant["node"] < last / 2) == (ends[0] == "left")).all()
    record = json.loads((study / "out" / "pvalues.json").read_text())
    assert record["first_and_last_node"]["cc.genu"] == ends
    assert Page(study / "out").rows("effects")["cc.genu"]["Nodes run"] == " to ".join(ends)

    profile = panel(figures["Mean FA along each bundle, by group"], "cc.genu")
    assert shaded(profile) == list(significant["node"])
    labels = [text.get_text() for text in profile.get_xticklabels()]
    assert (labels[0], labels[-1]) == (f"0\n{ends[0]}", f"{last}\n{ends[1]}")

    located = panel(figures["The bundles in anatomical space"], "cc.genu")
    thick = np.vstack([line.get_xydata() for line in located.lines if line.get_linewidth() > 3])
    np.testing.assert_allclose(thick, significant[["x", "y"]])
    texts = {text.get_text().split()[-1]: text for text in located.texts}
    assert texts["left"].xy[0] < 0 < texts["right"].xy[0]
    assert texts["L"].get_position()[0] < texts["R"].get_position()[0]
    assert not located.xaxis_inverted()


def test_the_methods_follow_the_fit_and_a_refit_makes_results_stale(small_tree, tmp_path, figures):
    study = tmp_path / "study"
    init_tracula(study, small_tree)
    analyse(study, "--group", "group")
    page = Page(study / "out")
    for phrase in (
        "TRACULA (Yendiki et al., 2011)",
        "weighted linear least squares",
        "b = 1000; 33 volumes; 3 mm voxels",
        "affine-invariant metric (Pennec et al., 2006)",
        "all 70 distinct permutations",
    ):
        assert phrase in page.text["methods-text"]
    assert "tests adjusted for" not in page.text["methods-text"]  # Eight scans are too few.
    assert page.rows("pvalues")["lh.cst"]["Range of p_fwe"] == "exact"

    command("bundle-seq", "--study", study, "--nodes", 12, "--jobs", 1)
    assert "out of date" in command("report", study / "out", "--study", study, status=1).stderr


def test_odfs(small_tree, tmp_path, figures):
    init_tracula(tmp_path, small_tree)
    analyse(tmp_path, "--group", "group", "--data", "odf")
    page = Page(tmp_path / "out")
    assert "constant-solid-angle model (Aganj et al., 2010) of order 6" in page.text["methods-text"]
    assert "tensor" not in page.text["methods-text"]
    assert "p_fa" not in page.tables["pvalues"][0]
    assert len(figures["Mean GFA along each bundle, by group"].axes) == 3


def test_flags_changed_scans_and_absent_scans(small_tree, tmp_path, figures):
    study = copy_study(small_tree, tmp_path)
    bvecs = dmri(study, "sub-003") / "dwi.bvecs"
    edit_numbers(bvecs, lambda rows: rows * [1, -1, 1])
    edit_streamlines(tract(study, "sub-002", "lh.cst"), lambda lines: [a[::-1] for a in lines])
    analyse(study, "--group", "group", "--test", "profile")
    page = Page(study / "out")
    assert page.tables["turned"][1:] == [["lh.cst", "sub-002"]]
    assert "turned" not in page.text["warnings"]
    (row,) = (row for row in page.tables["flags"] if row[2] == "gradients")
    assert row[:4] == ["sub-003", "control", "gradients", "all"] and "negating y" in row[4]
    assert "gradients" in page.text["warnings"]

    shutil.move(study / "tracula", study / "elsewhere")
    command("report", study / "out", "--study", study)
    assert "out of reach" in Page(study / "out").text["warnings"]

    shutil.move(study / "elsewhere", study / "tracula")
    edit_numbers(bvecs, lambda rows: rows * [1, -1, 1])
    refusal = command("report", study / "out", "--study", study, "--jobs", 1, status=1)
    assert "out of date: the study's data" in refusal.stderr


def test_an_exported_table_keeps_its_ends_and_motion_is_tabulated(small_tree, tmp_path, figures):
    study = copy_study(small_tree, tmp_path / "scans")
    for number in range(1, 9):
        write_motion(study, f"sub-00{number}", 0.4 + 0.3 * (number % 2 == 0) + number / 100)
    analyse(study, "--group", "group", "--test", "profile")
    page = Page(study / "out")
    motion = page.rows("demographics")["motion_translation"]
    assert (motion["control"], motion["patient"]) == ("0.440 ± 0.026", "0.750 ± 0.026")
    assert "'motion_translation' differs" in page.text["warnings"]

    command("export", "--study", study, "--out", tmp_path / "table.tsv")
    inputs = "--profiles", tmp_path / "table.tsv", "--participants", study / "participants.tsv"
    command("init", tmp_path / "table", *inputs)
    analyse(tmp_path / "table", "--group", "group", "--test", "profile")
    page = Page(tmp_path / "table" / "out")
    assert page.rows("effects")["lh.cst"]["Nodes run"] == "inferior to superior"
    assert "a whole diffusion tensor" in page.text["methods-text"]

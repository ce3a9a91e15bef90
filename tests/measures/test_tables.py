"""Measures other than the tensor's, from profile tables."""

import numpy as np
import pandas as pd
import pytest

from tests.inputs.builders import init, participants, read_profiles, write
from tests.report.reading import Page
from tests.support import analyse, command, read_tsv

IDS = [f"sub-{number:02d}" for number in range(24)]
NODES = 12
_NOISE = np.random.default_rng(0).normal(size=(5, len(IDS), NODES))
CHI = 0.01 * _NOISE[0]
"""A susceptibility: half of it is negative."""
VALUES = {
    "fa": 0.5 + 0.02 * _NOISE[1],
    "ad": 1.5 + 0.03 * _NOISE[2],
    "rd": 0.5 + 0.02 * _NOISE[3],
    "qT1": 900 + 20 * _NOISE[4],
    "chi": CHI,
}
QUICK = "--group", "group", "--permutations", 200


def long_table(*names, bundle="CST_left"):
    keys = {"subjectID": np.repeat(IDS, NODES), "tractID": bundle}
    values = {name: VALUES[name].ravel() for name in names}
    return pd.DataFrame(keys | {"nodeID": np.tile(range(NODES), len(IDS))} | values)


def study_of(folder, table):
    source = write(folder / "nodes.csv", table.to_csv(index=False))
    init(folder / "study", "profiles", source, participants(folder, IDS))
    return folder / "study"


def write_pyafq(root):
    for name, rows in long_table("fa", "chi").groupby("subjectID"):
        write(root / name / f"{name}_profiles.csv", rows.drop(columns="subjectID").to_csv())


def write_tractseg(root, file="{id}/Tractometry_{measure}.csv", measures=("fa", "chi"), ids=IDS):
    for measure in measures:
        for name, row in zip(ids, VALUES[measure], strict=False):
            text = "\n".join(["CST_left", *map(str, row)])
            write(root / file.format(id=name, measure=measure), text)


def write_stats(root):
    for name in ("fa", "chi"):
        text = "\n".join(map(" ".join, [IDS, *VALUES[name].T.astype(str)]))
        write(root / f"lh.cst.avg16_syn_bbr.{name.upper()}_Avg.txt", text)


def write_pathstats(root):
    for name, row in zip(IDS, CHI, strict=True):
        rows = (f"4 5 {z} 1.5 0.5 0.8 0.5 {value}" for z, value in enumerate(row))
        lines = ["# cmdline path.ref.txt", "x y z AD RD MD FA CHI", *rows, "# pathway end"]
        folder = root / name / "dpath" / "lh.cst_avg16_syn_bbr"
        write(folder / "pathstats.byvoxel.txt", "\n".join(lines))


@pytest.mark.parametrize("writer", [write_pyafq, write_tractseg, write_stats, write_pathstats])
def test_every_layout_keeps_negative_values(tmp_path, writer):
    writer(tmp_path / "in")
    init(tmp_path / "s", "profiles", tmp_path / "in", participants(tmp_path, IDS))
    command("export", "--study", tmp_path / "s", "--measures", "Chi", "--out", tmp_path / "x.tsv")
    np.testing.assert_allclose(read_tsv(tmp_path / "x.tsv")["chi"], CHI.ravel(), rtol=1e-7)


def test_an_id_is_not_taken_for_a_measure(tmp_path):
    write_tractseg(tmp_path, "tables/Tractometry_{id}.csv", ["fa"], ["sub-con1", "sub-MK"])
    assert read_profiles(tmp_path).offer.names == ["fa"]


def test_a_starred_measure_is_another_measure(tmp_path):
    table = long_table().assign(**{"R2": CHI.ravel(), "R2*": -CHI.ravel()})
    (bundle,) = read_profiles(write(tmp_path / "nodes.csv", table.to_csv())).bundles
    np.testing.assert_array_equal([bundle.measures["r2"], bundle.measures["r2star"]], [CHI, -CHI])


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["987.5", "1,234"], ",", [987.5, 1234]),
        (["987,5", "1.234,5"], ";", [987.5, 1234.5]),
        (["1,987", "1,234"], ";", [1.987, 1.234]),
        (["987", "1,234"], ",", None),
    ],
)
def test_thousands_are_never_taken_for_decimals(tmp_path, cells, delimiter, values):
    text = long_table("chi")[:2].assign(t1=cells).to_csv(sep=delimiter)
    _, (bundle,), offer = read_profiles(write(tmp_path / "nodes.csv", text))
    if values:
        assert bundle.measures["t1"].tolist() == [values]
    else:
        assert "'1,234', which could be thousands" in offer.unusable["t1"]


@pytest.mark.parametrize("measures", ["chi,qT1", "tensor,chi,qT1"])
def test_a_planted_effect_is_found_in_its_measure_only(tmp_path, measures, figures):
    hit = long_table(*VALUES)
    hit["chi"] -= 0.02 * hit["subjectID"].isin(IDS[1::2])
    study = study_of(tmp_path, pd.concat([hit, long_table(*VALUES, bundle="AF")]))
    pvalues, _ = analyse(study, *QUICK, "--measures", measures)
    table = read_tsv(study / "out" / "measures.tsv", index_col=["bundle", "measure"])
    assert list(table.index[table["p_fwe"] <= 0.02]) == [("CST_left", "chi")]
    assert table.loc[("CST_left", "chi"), "diff"] == pytest.approx(-0.02, abs=0.003)
    assert pvalues.loc["CST_left", "driver"] == "chi"
    assert pvalues.loc["AF", "qt1_mean_a"] == pytest.approx(VALUES["qT1"][::2].mean())

    page = Page(study / "out")
    assert page.rows("each-measure")["CST_left"]["chi"].endswith("*")
    assert "chi difference" in page.tables["effects"][0]
    assert "chi and qT1" in page.text["methods-text"].partition(". ")[0]
    (detail,) = (figure for heading, figure in figures.items() if heading.startswith("CST_left:"))
    assert {"chi", "qT1"} <= {axes.get_ylabel() for axes in detail.axes}


def test_tiny_values_are_drawn_in_a_power_of_1000(tmp_path, figures):
    study = study_of(tmp_path, long_table().assign(free_md=VALUES["rd"].ravel() / 1000))
    analyse(study, *QUICK)
    (axes,) = figures["Mean free_md along each bundle, by group"].axes
    assert axes.get_ylabel() == "free_md (10⁻³)"
    np.testing.assert_allclose(axes.lines[0].get_ydata(), VALUES["rd"][::2].mean(0))


def test_md_alone_gets_its_unit_and_other_measures_keep_theirs(tmp_path):
    study = study_of(tmp_path, long_table("ad", "rd", "qT1"))
    command("export", "--study", study, "--measures", "qt1,MD", "--out", tmp_path / "x.tsv")
    table = read_tsv(tmp_path / "x.tsv")
    assert list(table)[-3:] == ["measured", "md", "qt1"]
    np.testing.assert_allclose(table["md"], (VALUES["ad"] + 2 * VALUES["rd"]).ravel() / 3000)
    np.testing.assert_allclose(table["qt1"], VALUES["qT1"].ravel())


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        (["fa", "chi"], "Analysing fa, and leaving aside chi, age."),
        (["qT1", "chi"], "Analysing chi, qt1, and leaving aside age."),
        (["chi"], "column 'age' is constant along every profile"),
    ],
)
def test_the_default_says_what_it_leaves_aside(tmp_path, columns, said):
    table = long_table(*columns).assign(age=np.repeat(range(len(IDS)), NODES))
    assert said in command("export", "--study", study_of(tmp_path, table)).stderr


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("fa2", "no measure 'fa2'. Did you mean 'fa'?"),
        ("tensor", "no measure 'tensor'"),
        ("flat", "column 'flat' has no two different values"),
        ("odi", "column 'odi' holds 'high' in data row 1"),
        ("chi", "column 'chi' has two different rows"),
    ],
)
def test_a_measure_that_cannot_be_tested_is_named(tmp_path, name, said):
    table = long_table("fa", "chi").assign(flat=0.3, odi="high")
    study = study_of(tmp_path, pd.concat([table, table[:1].assign(chi=1)]))
    for verb in ("check", "permtest"):
        assert (
            said in command(verb, "--study", study, *QUICK[:2], "--measures", name, status=1).output
        )


def test_a_scan_without_the_measure_is_out_of_that_analysis_only(tmp_path):
    table = long_table("fa", "chi")
    table.loc[: NODES - 1, "chi"] = np.nan
    study = study_of(tmp_path, table)
    assert analyse(study, *QUICK, verb="permtest")[0]["n"].item() == 24
    pvalues, log = analyse(study, *QUICK, "--measures", "fa,chi", verb="permtest")
    assert pvalues["n"].item() == 23
    assert "sub-00 (100% of its nodes have no chi" in log


def test_a_model_finds_its_measures_in_any_order(tmp_path):
    table = long_table("chi", "qT1")
    table["chi"] += 0.05 * table["subjectID"].isin(IDS[1::2])
    first, second = study_of(tmp_path / "1", table), study_of(tmp_path / "2", table.iloc[:, ::-1])
    options = "--group", "group", "--model", "dcnn", "--epochs", 5, "--jobs", 1
    command("train", "--study", first, *options, "--out", tmp_path / "model")
    command("predict", tmp_path / "model", "--study", second, "--out", tmp_path / "p.tsv")
    assert "".join(read_tsv(tmp_path / "p.tsv")["predicted"]) == "ab" * 12

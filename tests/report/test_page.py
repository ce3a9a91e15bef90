"""What the page and its figures show, for each kind of question."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmri_dcnn.report.nulls import critical_value
from dmri_dcnn.report.references import REFERENCES
from tests.quality.profiles import (
    ALONG,
    exclude,
    plant,
    profile_study,
    profile_table,
    two_groups,
)
from tests.report.reading import Page, as_pdf, panel, shaded
from tests.support import analyse, command, read_tsv

BUMP = 0.4 * np.exp(-0.5 * ((ALONG - 0.3) / 0.06) ** 2)
QUICK = "--test", "profile", "--permutations", 500


def planted(folder, people, bundles=("hit", "null"), change=lambda table: table):
    """A study in which the second level differs in a stretch of the first bundle."""
    scans = people["participant_id"]
    table = profile_table(scans, bundles)
    plant(table, scans[people["group"] == people["group"][1]], bundles[0], BUMP)
    return profile_study(folder, change(table), people)


def report(study, *options, status=0):
    return command("report", study / "out", "--study", study, *options, status=status)


@pytest.fixture
def study(tmp_path):
    return planted(tmp_path, two_groups(24))


def test_the_page_shows_the_numbers_in_the_tables(study, figures):
    results, _ = analyse(study, "--group", "group", "--covariates", "age", "--permutations", 500)
    page, nodes = Page(study / "out"), read_tsv(study / "out" / "nodes.tsv")
    for bundle, row in page.rows("pvalues").items():
        assert row["n"] == "12 + 12"
        assert row["p_fwe"].endswith("*") == (bundle == "hit")
        for name in ("p", "p_fwe", "q", "p_dcnn", "p_profile", "p_fa"):
            assert float(row[name].strip("*")) == pytest.approx(results.loc[bundle, name], rel=5e-3)
    shown = re.findall(r"-?[\d.]+", page.rows("effects")["hit"]["FA difference"])
    wanted = results.loc["hit", ["fa_diff", "fa_diff_low", "fa_diff_high"]]
    assert list(map(float, shown)) == pytest.approx(list(wanted), abs=5e-4)
    assert "of 2 bundles tested: hit.\nAll bundles together: p = " in page.text["summary"]

    hit = nodes[nodes["bundle"] == "hit"]
    axes = panel(figures["Mean FA along each bundle, by group"], "hit")
    for line, level in zip(axes.lines, ("control", "patient"), strict=True):
        np.testing.assert_allclose(line.get_ydata(), hit[f"fa_mean_{level}"])
    assert axes.lines[0].get_linestyle() != axes.lines[1].get_linestyle()
    assert shaded(axes) == list(hit["node"][hit["p_fwe"] <= 0.05])
    assert 9 in shaded(axes) and 25 not in shaded(axes)

    (detail,) = (figure for heading, figure in figures.items() if heading.startswith("hit:"))
    means, difference = (axes for axes in detail.axes if axes.get_ylabel() == "RD (µm²/ms)")
    np.testing.assert_allclose(means.lines[0].get_ydata(), 1000 * hit["rd_mean_control"])
    np.testing.assert_allclose(difference.lines[1].get_ydata(), 1000 * hit["rd_diff"])

    statistics = np.load(study / "out" / "null.npz")["joint"][1]
    axes = panel(figures["Null distribution of each bundle's test"], "null")
    assert axes.lines[0].get_xdata()[0] == statistics[0]
    assert axes.patches[1].get_data().values.sum() == 500
    assert (statistics > axes.patches[0].get_x()).sum() == 25
    assert "no coordinates" in page.source


def test_the_hatched_area_is_where_p_is_significant():
    assert critical_value(np.arange(100.0)) == 94
    assert critical_value(np.arange(19.0)) is None
    assert critical_value(np.r_[np.zeros(90), np.ones(10)]) is None


def test_demographics_and_absences(tmp_path, figures):
    people = two_groups(24).assign(name="Private Person")
    people["age"] += np.tile([0, 6], 12)
    people.loc[2, "sex"] = None
    study = planted(tmp_path, people)
    exclude(study, ["s00"], s01=["null"])
    analyse(study, "--group", "group", *QUICK)
    page, ages = Page(study / "out"), people["age"]
    rows = {name: list(row.values())[1:] for name, row in page.rows("demographics").items()}
    assert rows["n"] == ["11", "12", ""]
    assert rows["age"][:2] == ["56.5 ± 3.3", "62.0 ± 3.6"]
    assert float(rows["age"][2]) == pytest.approx(stats.ttest_ind(ages[2::2], ages[1::2])[1], 0.05)
    assert [rows[f"sex: {level}"][:2] for level in ("F", "M", "missing")] == [
        ["5", "6"],
        ["5", "6"],
        ["1", "0"],
    ]
    assert "Private Person" not in page.source
    assert "Of 24 scans, 1 did not enter" in page.text["methods-text"]
    assert "Column 'age' differs with 'group'" in page.text["warnings"]
    assert page.tables["counts"][2] == ["null", "11 / 1 / 0", "11 / 1 / 0"]
    assert page.tables["absences"][1:] == [
        ["all", "excluded in study.toml", "control", "s00"],
        ["null", "excluded in study.toml", "patient", "s01"],
    ]


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        (
            ["--permutations", 300, "--seed", 7],
            ["300 random permutations (seed 7)", "first order", "for the DCNN and", "Westfall"],
            ["Dekker", "TRACULA", "adjusted for", "Procrustes", "filled in"],
        ),
        (
            [*QUICK, "--covariates", "age", "--blocks", "sex", "--bundles", "hit"],
            ["adjusted for age", "Each level of sex", "Dekker", "in 1 bundle."],
            ["Zhen", "DCNN", "Westfall", "Benjamini"],
        ),
        (
            ["--test", "dcnn", "--method", "refit", "--steps", 3, "--permutations", 20],
            ["3 steps of gradient descent, repeated for every permutation", "Zhen"],
            ["profile test", "first order", "joined"],
        ),
    ],
)
def test_the_methods_are_true_to_the_options(study, figures, options, said, unsaid):
    analyse(study, "--group", "group", *options)
    page = Page(study / "out")
    text = page.text["methods-text"]
    assert [phrase for phrase in said if phrase not in text] == []
    assert [phrase for phrase in unsaid if phrase in text] == []
    cited = set(re.findall(r"\(([^()]+, (?:19|20)\d\d)\)", text))
    assert set(page.text["references"].strip().splitlines()) == {REFERENCES[key] for key in cited}


def test_three_groups_of_fa_with_an_untested_bundle_and_dropped_nodes(tmp_path, figures):
    people = two_groups(24, ("control", "low", "high"))

    def change(table):
        table = table.drop([(scan, "rare") for scan in people["participant_id"][3:]])
        table.loc[(slice(None), "hit", 20), "rd"] = np.nan
        return (1 - table["rd"] / table["ad"]).to_frame("fa")

    study = planted(tmp_path, people, ("hit", "rare"), change)
    analyse(study, "--group", "group", *QUICK)
    page = Page(study / "out")
    assert page.rows("pvalues")["rare"]["p"].startswith("Not tested. Only 3 subjects")
    high, low = page.rows("effects")["hit"]["FA difference"].splitlines()
    assert high.startswith("high: ") and low.startswith("low: -0.0")
    for phrase in (
        "on a linear scale",
        "any difference among them",
        "did not allow a test of rare",
    ):
        assert phrase in page.text["methods-text"]
    figure = figures["Mean FA along each bundle, by group"]
    assert as_pdf(figure).startswith(b"%PDF")
    (axes,) = figure.axes
    assert [list(np.flatnonzero(np.isnan(line.get_ydata()))) for line in axes.lines] == [[20]] * 3


def test_a_continuous_predictor(tmp_path, figures):
    people = two_groups(24)
    people["score"] = np.tile([10, 20], 12) + np.linspace(0, 1, 24)
    study = planted(tmp_path, people)
    analyse(study, "--group", "score", "--permutations", 200)
    page, nodes = Page(study / "out"), read_tsv(study / "out" / "nodes.tsv")
    axes = panel(figures["Change in FA per unit of score, along each bundle"], "hit")
    np.testing.assert_allclose(axes.lines[1].get_ydata(), nodes["fa_slope"][:30])
    assert as_pdf(axes.figure).startswith(b"%PDF")
    assert "linear association with score (n = 24)" in page.text["methods-text"]
    assert page.rows("demographics")["score"]["All"] == "15.5 ± 5.1"


@pytest.mark.parametrize(
    ("groups", "phrase", "size"),
    [
        (np.resize(["a", "a", "b", "b"], 24), "scans of one person were averaged", "6"),
        (np.resize(["a", "b"], 24), "within each person", "12"),
    ],
)
def test_repeated_scans(tmp_path, figures, groups, phrase, size):
    people = two_groups(24).assign(group=groups, who=[f"p{row // 2}" for row in range(24)])
    analyse(planted(tmp_path, people), "--group", "group", "--person", "who", *QUICK)
    page = Page(tmp_path / "out")
    assert phrase in page.text["methods-text"]
    assert page.tables["demographics"][1] == ["n", size, size, ""]


def test_a_weak_spread_effect_is_found_by_bundle_and_the_family_is_stated(tmp_path, figures):
    people = two_groups(40)
    table = profile_table(people["participant_id"], [f"b{number}" for number in range(8)], seed=2)
    plant(table, people["participant_id"][1::2], "b0", 0.02)
    study = profile_study(tmp_path, table, people)
    options = "--group", "group", "--test", "profile", "--permutations", 1999
    whole, log = analyse(study, *options)
    assert list(whole.index[whole["p_fwe"] <= 0.05]) == ["b0"]
    assert read_tsv(study / "out" / "nodes.tsv")["p_fwe"].min() > 0.05
    assert "over 8 bundle(s), and nodes.tsv over their 240 nodes" in log
    page = Page(study / "out")
    assert "over the 8 bundles tested" in page.text["family"]
    assert "smallest p attainable in all of them is 0.0005." in page.text["family"]

    chosen, _ = analyse(study, *options, "--bundles", "b0,b1")
    assert chosen.loc["b0", "p"] == whole.loc["b0", "p"]
    assert chosen.loc["b0", "p_fwe"] < whole.loc["b0", "p_fwe"]
    assert "over the 2 bundles tested" in Page(study / "out").text["family"]


def test_too_few_permutations_are_warned_of(tmp_path, figures):
    analyse(planted(tmp_path, two_groups(6)), "--group", "group", *QUICK)
    assert "p cannot fall below 0.1." in Page(tmp_path / "out").text["warnings"]


def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    bundles = ["../<b>$\\nosuch{$", "=1+1", "007", "NA", "束" * 90]
    levels = "_<i>$a^$", "@x&y"
    people = two_groups(12, levels)
    people.loc[0, "participant_id"] = scan = "=<u>me</u>"
    study = planted(tmp_path / "study", people, bundles)
    exclude(study, [scan])
    analyse(study, "--group", "group", *QUICK, verb="permtest")
    report(study, "--close-up", f"{bundles[0]},{bundles[-1]}")

    page = Page(study / "out")
    assert sorted(page.rows("pvalues")) == sorted(bundles)
    assert sorted(page.tables["demographics"][0][1:3]) == sorted(levels)
    assert page.tables["absences"][1][2:] == [levels[0], scan]
    assert page.tags.isdisjoint({"b", "i", "u", "script", "link"})
    assert all(link.startswith(("#", "data:image/png;base64,iVBOR")) for link in page.links)
    saved = [*(study / "out" / "figures").glob("*.p??")]
    assert {*tmp_path.rglob("*.png"), *tmp_path.rglob("*.pdf")} == {*saved}
    assert sorted(file.read_bytes()[:4] for file in saved) == [b"%PDF"] * 4 + [b"\x89PNG"] * 4
    cells = pd.read_csv(study / "out" / "subjects.tsv", sep="\t", dtype=str, na_filter=False)
    assert not cells.stack().str.match("[=@+-]").any()


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("people.csv", "s00,control", "s00,patient", "people.csv changed"),
        ("nodes.csv", "s00,hit,0,1", "s00,hit,0,2", "the study's data"),
        ("study.toml", "exclude = []", 'exclude = ["s03"]', "study.toml changed"),
        ("out/pvalues.tsv", "null\t24", "null\t42", "not as permtest wrote them"),
    ],
)
def test_results_that_are_no_longer_true_get_no_report(study, figures, file, old, new, named):
    analyse(study, "--group", "group", *QUICK, verb="permtest")
    text = (study / file).read_text()
    (study / file).write_text(text.replace(old, new))
    assert named in report(study, status=1).stderr
    assert not (study / "out" / "report.html").exists()
    (study / file).write_text(text)
    report(study)


def test_new_results_take_the_old_report_away_but_not_the_users_files(study, figures):
    analyse(study, "--group", "group", *QUICK)
    (study / "out" / "figures" / "mine.png").write_text("mine")
    analyse(study, "--group", "sex", *QUICK, verb="permtest")
    assert not (study / "out" / "report.html").exists()
    assert [file.name for file in (study / "out" / "figures").iterdir()] == ["mine.png"]


def test_by_default_every_current_analysis_is_reported(study, figures):
    assert "holds no results" in command("report", "--study", study, status=1).stderr
    command("permtest", "--study", study, "--group", "age", *QUICK, "--jobs", 1)
    exclude(study, ["s00"])
    for group in ("group", "sex"):
        command("permtest", "--study", study, "--group", group, *QUICK, "--jobs", 1)
    result = command("report", "--study", study, status=1)
    pages = sorted((study / "results").glob("*/report.html"))
    assert result.stdout.splitlines() == list(map(str, pages))
    assert [page.parent.name.split("_")[0] for page in pages] == ["group", "sex"]
    unknown = command("report", pages[0].parent, "--study", study, "--close-up", "x", status=1)
    assert "has no test of 'x'" in unknown.stderr


def test_permtest_does_not_load_the_plotting_libraries(study):
    arguments = ["permtest", "--study", str(study), "--group", "group", "--jobs", "1"]
    script = (
        f"import sys; from dmri_dcnn.cli.main import main; main({arguments}, standalone_mode=False)"
        "; sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

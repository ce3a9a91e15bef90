"""Who is in, who is out and why; and the flags that profile tables can raise."""

import numpy as np
import pytest

from tests.quality.faults import copy_study
from tests.quality.profiles import (
    NODES,
    exclude,
    flagged,
    plant,
    profile_study,
    profile_table,
    subjects,
    two_groups,
)
from tests.support import analyse, command

QUICK = "--group", "group", "--test", "profile", "--permutations", 200


def permtest(study, *options, status=0):
    return analyse(study, *QUICK, *options, verb="permtest", status=status)


@pytest.fixture
def people():
    return two_groups(20)


@pytest.fixture
def table(people):
    return profile_table(people["participant_id"], ["a", "b", "c"])


def test_clean_profiles_raise_no_flag_even_with_a_real_effect(tmp_path):
    people = two_groups(100)
    table = profile_table(people["participant_id"], list("abcdefgh"))
    plant(table, people["participant_id"][1::2], "a", 0.05)
    _, log = permtest(profile_study(tmp_path, table, people))
    assert {*subjects(tmp_path)["flags"]} == {"n/a"}
    assert "Warning" not in log


def test_outlying_rough_and_reversed_profiles_are_flagged_and_kept(tmp_path, table, people):
    plant(table, ["s03"], "a", 0.5)
    plant(table, ["s08"], "b", [0.04, -0.04])
    table.loc[("s11", "c"), :] = table.loc[("s11", "c")].to_numpy()[::-1]
    results, log = permtest(profile_study(tmp_path, table, people))
    assert flagged(tmp_path, "outlier") == {("s03", "a"), ("s11", "c")}
    assert flagged(tmp_path, "rough") == {("s08", "b")}
    assert flagged(tmp_path, "reversed") == {("s11", "c")}
    assert list(results["n"]) == [20, 20, 20]
    assert "3 scan(s) were tested with quality flags (outlier, reversed, rough)" in log


def test_every_absence_has_its_group_and_its_reason(tmp_path, table, people):
    people.loc[4, "age"] = np.nan
    people.loc[6, "group"] = "CONTROL"
    table = table.drop(("s01", "a")).drop([(scan, "c") for scan in people["participant_id"][3::2]])
    table.loc[("s02", "b", slice(0, 14)), "rd"] = np.nan
    table.loc[("s05", "b", slice(4, 5)), "rd"] = np.nan
    study = profile_study(tmp_path, table, people.drop(19))
    exclude(study, ["s06"], s07=["b"])
    results, _ = permtest(study, "--covariates", "age")
    rows = subjects(study)
    for place, expected in {
        ("s01", "a"): ["patient", "no", "no such bundle in the input"],
        ("s02", "b"): ["control", "no", "50% of its nodes are missing or not positive"],
        ("s04", "a"): ["control", "no", "no value in column 'age'"],
        ("s06", "a"): ["control", "no", "excluded in study.toml"],
        ("s07", "b"): ["patient", "no", "excluded in study.toml"],
        ("s07", "a"): ["patient", "yes", "n/a"],
        ("s19", "a"): ["n/a", "no", "no row in the participants table"],
        ("s00", "c"): ["control", "no", "the bundle could not be tested"],
    }.items():
        assert list(rows.loc[place, ["group", "included", "reason"]]) == expected
    assert rows.loc[("s05", "b"), "filled_nodes"] == "2"
    counts = rows[rows["included"] == "yes"].groupby(["bundle", "group"]).size()
    assert list(counts) == list(results.loc[["a", "b"], ["n_control", "n_patient"]].stack())
    assert list(counts) == [8, 8, 7, 8]


def test_excluding_is_the_same_as_never_having_had_the_data(tmp_path, table, people):
    plant(table, ["s03", "s04"], "a", np.linspace(0, 2, NODES))
    study = profile_study(tmp_path / "excluded", table, people)
    before, _ = permtest(study)
    exclude(study, ["s03"], s04=["a"])
    after, _ = permtest(study)
    without = profile_study(tmp_path / "without", table.drop("s03").drop(("s04", "a")), people)
    assert after.equals(permtest(without)[0])
    assert list(after["n"]) == [18, 19, 19]
    exclude(study)
    assert permtest(study)[0].equals(before)


def test_exclusions_reach_scans_and_the_stored_sequences_of_a_moved_study(small_tree, tmp_path):
    study = copy_study(small_tree, tmp_path)
    exclude(study, ["1"], **{"sub-002": ["cc.genu"]})
    for stage in ("fit-tensors", "bundle-seq"):
        command(stage, "--study", study, "--jobs", 1)
    results, _ = permtest(study)
    assert results["n"].to_dict() == {"cc.genu": 6, "lh.cst": 7, "rh.cst": 7}
    assert not (study / "tensors" / "sub-001").exists()
    (study / "tracula").rename(study / "elsewhere")
    exclude(study, ["1"], **{"sub-002": ["cc.genu"], "sub-004": ["lh.cst"]})
    assert list(permtest(study)[0]["n"]) == [6, 6, 7]

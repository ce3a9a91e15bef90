"""The Python API gives the command's numbers, and leaves the process as it found it."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info

import dmri_dcnn
from benchmarks.cohorts import tensor_sequences
from dmri_dcnn import InputError, open_study, permutation_test
from tests.support import analyse, command, init_tracula, read_tsv

ROOT = Path(__file__).parents[2]
OPTIONS = {"group": "dx", "covariates": ["age", "site"], "permutations": 99}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    columns = {"dx": [0, 1] * 8, "age": rng.normal(60, 8, 16), "site": [1, 1, 2, 2] * 4}
    table = pd.DataFrame({"participant_id": np.arange(1, 17), **columns})
    return table.assign(age=table["age"].mask(table.index == 3))


@pytest.fixture(scope="module")
def profiles():
    logs = np.random.default_rng(1).normal([0.4, -0.7], 0.05, (16 * 2 * 12, 2))
    names = ["subjectID", "tractID", "nodeID"]
    rows = pd.MultiIndex.from_product([range(1, 17), ["a", "b"], range(12)], names=names)
    table = pd.DataFrame(np.exp(logs), rows, ["ad", "rd"]).reset_index()
    return table.assign(rd=table["rd"].mask(table.index == 5))


@pytest.fixture
def table_study(people, profiles, tmp_path):
    profiles.to_csv(tmp_path / "nodes.csv", index=False)
    people.to_csv(tmp_path / "people.csv", index=False)
    inputs = "--profiles", tmp_path / "nodes.csv", "--participants", tmp_path / "people.csv"
    command("init", tmp_path / "study", *inputs)
    return tmp_path / "study"


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}


def test_frames_and_studies_give_the_commands_files(people, profiles, table_study, tmp_path):
    before = files_in(tmp_path)
    in_memory = open_study(table_study, jobs=1).permtest(**OPTIONS)
    assert files_in(tmp_path) == before and in_memory.folder is None
    permutation_test(profiles, people, **OPTIONS, out=tmp_path / "frames")
    analyse(
        table_study, "--group=dx", "--covariates=age,site", "--permutations=99", verb="permtest"
    )
    for name in ("pvalues", "nodes", "subjects", "measures", "overall"):
        written = table_study / "out" / f"{name}.tsv"
        assert (tmp_path / "frames" / f"{name}.tsv").read_bytes() == written.read_bytes()
        assert list(getattr(in_memory, name)) == list(read_tsv(written))
    np.testing.assert_allclose(
        in_memory.pvalues["p"], read_tsv(tmp_path / "frames/pvalues.tsv")["p"]
    )


@pytest.mark.parametrize("data", ["tensor", "odf"])
def test_a_study_of_scans_gives_the_commands_p_values_and_its_arrays(small_tree, tmp_path, data):
    init_tracula(tmp_path, small_tree)
    expected = analyse(tmp_path, "--group=group", "--permutations=49", f"--data={data}")[0]
    study, before = open_study(tmp_path, jobs=1), files_in(tmp_path)
    options = {"group": "group", "permutations": 49, "data": data}
    table = study.permtest(**options).pvalues.set_index("bundle")
    columns = ["p", "p_fwe", "p_dcnn", "p_profile"]
    pd.testing.assert_frame_equal(table[columns], expected[columns], check_index_type=False)
    from_arrays = permutation_test(study.sequences(data), study.participants, **options)
    np.testing.assert_allclose(from_arrays.pvalues["p_dcnn"], expected["p_dcnn"])
    assert study.participants["age"].dtype == float and files_in(tmp_path) == before


def categorical(table):
    return table.astype(dict.fromkeys(table.columns.difference(["age", "ad", "rd"]), "category"))


@pytest.mark.parametrize(
    "respell",
    [
        categorical,
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.astype(float, errors="ignore"),
        lambda table: table.set_index(table.columns[0]),
        lambda table: table.sample(frac=1, random_state=0),
        lambda table: table.set_axis([7] * len(table)),
    ],
)
def test_any_ordinary_frame_gives_the_same_result(people, profiles, respell):
    expected = permutation_test(profiles, people, **OPTIONS).pvalues
    given = respell(profiles), respell(people)
    copies = [table.copy() for table in given]
    pd.testing.assert_frame_equal(permutation_test(*given, **OPTIONS).pvalues, expected)
    assert all(map(pd.DataFrame.equals, given, copies))


def test_a_categorical_column_is_read_as_categories_and_in_its_order(people, profiles):
    stage = pd.Categorical(["late", "early", "mid", "mid"] * 4, ["mid", "early", "late"], True)
    results = permutation_test(profiles, people.assign(dx=stage), group="dx", permutations=9)
    assert results.record["levels"] == ["mid", "early", "late"]
    doses = pd.Categorical([0.5, 1.5, 2.5, 2.5] * 4)
    results = permutation_test(profiles, people.assign(dx=doses), group="dx", permutations=9)
    assert results.record["levels"] == ["0.5", "1.5", "2.5"]


@pytest.mark.parametrize("ids", ["column", "index", "none"])
def test_arrays_follow_the_rows_of_the_participants(people, ids):
    tensors = tensor_sequences(np.random.default_rng(2), 16, 10)
    tensors[people["dx"] == 1] *= 1.5
    tensors[0] = np.nan
    table = people.set_index("participant_id") if ids == "index" else people
    table = table.drop(columns="participant_id") if ids == "none" else table
    order = np.random.default_rng(3).permutation(16)
    given = {"a": tensors[order]}, table.iloc[order]
    row = permutation_test(*given, group="dx", permutations=99).pvalues.iloc[0]
    assert (row["n_0"], row["n_1"]) == (7, 8) and row["p"] < 0.05
    assert row["md_mean_1"] / row["md_mean_0"] == pytest.approx(1.5, abs=0.1)


def run_test(profiles, table, **options):
    return permutation_test(profiles, table, **{"group": "dx", "permutations": 19} | options)


@pytest.fixture
def values(people):
    return np.random.default_rng(4).uniform(0.4, 0.5, (16, 10)) + 0.1 * people[["dx"]].to_numpy()


@pytest.mark.parametrize("name", ["participant_id", "id", "ID", "RID"])
@pytest.mark.parametrize(
    "respell",
    [
        lambda table, _: table,
        lambda table, name: table.set_index(name),
        lambda table, _: table.assign(patient=table["dx"]),
        lambda table, _: table.assign(scan_id=[*"abcdefghijklmnop"]),
        lambda table, name: table.assign(visit=np.repeat([1, 2], 8)).set_index([name, "visit"]),
    ],
)
def test_rows_with_one_id_are_one_persons_scans(people, values, name, respell):
    table = respell(pd.DataFrame({name: [*range(8)] * 2, "dx": people["dx"]}), name)
    repeated = run_test({"a": values}, table, id_column="RID" if name == "RID" else None)
    row = repeated.pvalues.iloc[0]
    assert row["n"] == 8 and row["value_mean_1"] == pytest.approx(values[1::2].mean())


def test_an_unnamed_index_that_repeats_names_people_only_if_it_is_text(people, values):
    joined = pd.concat([people[["dx"]][:8]] * 2)
    row = run_test({"a": values}, joined).pvalues.iloc[0]
    assert row["n"] == 16 and row["value_mean_1"] == pytest.approx(values[1::2].mean())
    assert run_test({"a": values}, joined.rename(index="p{}".format)).pvalues["n"][0] == 8


def test_a_wide_table_is_matched_by_its_ids(people, values):
    table = people.assign(participant_id=[f"s{number}" for number in range(16)])
    wide = pd.DataFrame(values, table["participant_id"])
    long = wide.stack().rename("fa").rename_axis(["subjectID", "nodeID"]).reset_index()
    pivoted = long.pivot(index="subjectID", columns="nodeID")
    expected = run_test({"a": values}, table).nodes
    for given in (pivoted, pivoted.convert_dtypes(), wide.iloc[::-1, ::-1], pd.DataFrame(values)):
        pd.testing.assert_frame_equal(run_test({"a": given}, table).nodes, expected)
    row = run_test({"a": pivoted.drop("s1")}, table.drop(3)).pvalues.iloc[0]
    assert row["n_1"] == 6 and row["value_mean_1"] == pytest.approx(values[5::2].mean())


def test_a_wide_table_that_could_be_misread_is_refused(people, values):
    wide = pd.DataFrame(values)
    by_id = wide.set_axis(people["participant_id"])
    for given, table, message in (
        (wide.rename(index="x{}".format), people, "whose each row"),
        (wide[::-1], people, "whose each row"),
        (wide, people.assign(participant_id=range(15, -1, -1)), "whose each row"),
        (by_id, people[["dx"]], "whose each row"),
        (by_id[:8], people.assign(participant_id=[*range(1, 9)] * 2), "whose each row"),
        (by_id.reset_index(), people, "no other column"),
        (pd.concat({"fa": by_id, "md": by_id}, axis=1), people, "no other column"),
    ):
        with pytest.raises(InputError, match=message):
            run_test({"a": given}, table)


def test_what_is_masked_is_missing(people, values):
    values[0, 3] = 9
    masked = np.ma.masked_greater(values, 1)
    results, expected = (run_test({"a": v}, people) for v in (masked, masked.filled(np.nan)))
    pd.testing.assert_frame_equal(results.nodes, expected.nodes)
    assert results.subjects["filled_nodes"].sum() == 1


def test_arrays_take_the_names_of_their_measures(people, values):
    results = run_test({"a": np.dstack([values, 2 * values])}, people, measures=["odi", "mk"])
    row = results.pvalues.iloc[0]
    assert row["mk_mean_1"] == pytest.approx(2 * values[1::2].mean())
    assert {*results.measures["measure"]} == {"odi", "mk"} and results.overall["n"][0] == 16


def test_ordered_categories_hold_under_any_spelling_and_for_those_tested(people, profiles):
    stage = pd.Categorical(["z", "b"] * 7 + ["alone", "ageless"], ["alone", "z", "ageless", "b"])
    table = people.assign(dx=stage.as_ordered(), age=[*np.linspace(50, 70, 15), np.nan])
    results = run_test(profiles.query("subjectID != 15"), table, group="DX", covariates="age")
    assert results.record["levels"] == ["z", "b"]
    table = people.assign(dose=pd.Categorical([0.5, 1.5, 2.5, 2.5] * 4))
    assert "categorical" in run_test(profiles, table, covariates="Dose").record["notes"][1]


@pytest.mark.parametrize("levels", [[1.0, 0.0], [1, 0], "1.0,0", np.array([1.0, 0.0])])
def test_levels_may_be_numbers_of_any_type(people, profiles, table_study, levels):
    assert run_test(profiles, people.astype(float), levels=levels).record["levels"] == ["1", "0"]
    people.astype({"dx": float}).to_csv(table_study.parent / "people.csv", index=False)
    results = open_study(table_study, jobs=1).permtest(group="dx", levels=levels, permutations=9)
    assert results.record["levels"] == ["1.0", "0.0"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group": "Dxx"}, "The participants table has no column 'Dxx'"),
        ({"covariate": "age"}, "There is no option 'covariate'"),
        ({"test": "t"}, "must be one of joint, dcnn, profile"),
        ({"permutations": 0}, "whole number from 1"),
        ({"permutations": 9.5}, "whole number from 1"),
        ({"bundles": "c"}, "There is no bundle 'c'"),
        ({"levels": [0, 2]}, "has no level '2'"),
        ({"levels": 0}, "is '0' for everyone"),
        ({"data": "odf"}, "hold no ODFs"),
        ({"profiles": {"a": np.ones((15, 10))}}, r"a has the shape \(15, 10\)"),
        ({"profiles": {"a": np.full((16, 10), 7.0)}, "measures": "fa"}, "is no FA"),
        ({"profiles": {}}, "There are no profiles"),
        ({"profiles": pd.DataFrame({"fa": [0.5]})}, "the columns subjectID, tractID, nodeID"),
        ({"participants": pd.DataFrame({"dx": [0, 1], "x": 1})}, "a column 'participant_id'"),
    ],
)
def test_bad_input_gets_a_clear_error(people, profiles, change, message):
    with pytest.raises(InputError, match=message):
        permutation_test(**{"profiles": profiles, "participants": people, "group": "dx"} | change)


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_process_is_left_as_it_was(people, profiles, tmp_path, monkeypatch, jobs):
    def state():
        pools = [pool["num_threads"] for pool in threadpool_info()]
        random = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        return dict(os.environ), torch.get_num_threads(), pools, random, list(warnings.filters)

    monkeypatch.chdir(tmp_path)
    expected = permutation_test(profiles, people, **OPTIONS).pvalues
    before = state()
    pd.testing.assert_frame_equal(
        permutation_test(profiles, people, **OPTIONS, jobs=jobs).pvalues, expected
    )
    assert state() == before and not list(tmp_path.iterdir())


def test_importing_the_package_loads_no_heavy_library():
    check = "import sys, dmri_dcnn.cli.main; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert all(hasattr(dmri_dcnn, name) for name in dmri_dcnn.__all__)


def test_the_manuals_examples_run(small_tree, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init_tracula("my-study", small_tree)
    for stage in ("fit-tensors", "bundle-seq"):
        command(stage, "--study", "my-study", "--jobs", 1)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    for example in examples:
        exec(example, names)
    assert len(examples) >= 4 and (tmp_path / "results/report.html").is_file()

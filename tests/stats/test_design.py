import numpy as np
import pytest

from benchmarks.cohorts import as_table
from dmri_dcnn.errors import InputError
from dmri_dcnn.stats.balance import unadjusted_differences
from dmri_dcnn.stats.design import DesignSpec, build_design

INDEX = np.arange(24)
COLUMNS = {
    "dx": np.where(INDEX % 2, "AD", "control"),
    "age": 50 + (INDEX * 7) % 23,
    "months": 12 * (50 + (INDEX * 7) % 23),
    "site": 1 + INDEX // 8,
    "ward": 1 + INDEX // 8,
    "planet": ["earth"] * 24,
    "copy": INDEX % 2,
    "lonely": ["a"] + ["b"] * 23,
    "weight": [*(60.5 + INDEX[1:]), "heavy"],
    "pair": INDEX // 2,
    "couple": 2 * (INDEX // 4) + INDEX % 2,
}


def design_of(group="dx", **options):
    return build_design(as_table(COLUMNS), DesignSpec(group, **options))


@pytest.mark.parametrize("name", ["site", "ward"])
def test_codes_are_categories_unless_the_user_says_otherwise(name):
    design = design_of(covariates=(name, "age"))
    assert [values.shape[1] for values in design.covariates.values()] == [2, 1]
    assert f"--continuous {name}" in " ".join(design.notes)
    assert design_of(covariates=(name,), continuous=(name,)).covariates[name].shape[1] == 1


def test_controls_are_the_reference_unless_levels_are_given():
    assert design_of().levels == ["control", "AD"]
    assert design_of(levels=("ad", "CONTROL")).levels == ["AD", "control"]


def test_spellings_of_one_level_are_one_level():
    table = as_table(
        {"a": ["Male", "male", "Male", "F", "f", "F"], "b": ["1", "1.0", "1", "0", "0.0", "0"]}
    )
    assert build_design(table, DesignSpec("a")).levels == ["F", "Male"]
    assert build_design(table, DesignSpec("b")).levels == ["0", "1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ("planet",)}, "'planet' is 'earth' for everyone"),
        ({"covariates": ("age", "months")}, "'months' is collinear with 'age'"),
        ({"covariates": ("copy",)}, "'dx' cannot be told apart from 'copy'"),
        ({"covariates": ("dx",)}, "'dx' is both"),
        ({"covariates": ("weight",)}, "'weight' holds numbers, but sub-0023 has 'heavy'"),
        ({"blocks": "copy"}, "'copy' allows no permutation"),
        ({"blocks": "age", "person": "couple"}, "'age' changes between the scans"),
        ({"group": "lonely"}, "'a' of column 'lonely' has 1 subject"),
        ({"group": "planet"}, "'planet' is 'earth' for everyone"),
        ({"levels": ("AD", "MCI")}, "'dx' has no level 'MCI'"),
    ],
)
def test_a_design_that_cannot_be_tested_names_its_column(options, message):
    with pytest.raises(InputError, match=message):
        design_of(**options)


def test_missing_values_and_other_levels_are_listed():
    table = as_table(COLUMNS)
    table.loc["sub-0003", "age"] = np.nan
    design = build_design(table, DesignSpec("site", levels=("1", "2"), covariates=("age",)))
    assert design.left_out["sub-0003"] == "no value in column 'age'"
    assert len(design.left_out) == 9
    assert len(design.table) == 15


def test_a_covariate_may_also_be_the_block():
    assert design_of(covariates=("site",), blocks="site").covariates == {}


def test_repeated_scans_are_one_unit_or_one_block():
    between, within = design_of(person="couple"), design_of(person="pair")
    assert (len(between.blocks), len(set(between.blocks))) == (12, 1)
    assert (len(within.blocks), len(set(within.blocks))) == (24, 12)
    assert within.restrict(INDEX != 5).unpaired.tolist() == [4]


def test_a_person_is_one_person_in_any_letter_case():
    table = as_table({"dx": INDEX // 12, "who": [f"{'pP'[k % 2]}{k // 2}" for k in INDEX]})
    assert len(build_design(table, DesignSpec("dx", person="who")).blocks) == 12


@pytest.mark.parametrize("name", ["PTGENDER", "ScanAge", "Hospital"])
def test_confounders_are_known_by_their_usual_names(name):
    table = as_table({"dx": INDEX % 2, name: INDEX % 2, "memory_composite": INDEX % 2})
    assert [*unadjusted_differences(build_design(table, DesignSpec("dx")))] == [name]


def test_unadjusted_confounders_are_named():
    x = INDEX % 2
    table = as_table(
        {
            "dx": x,
            "Age": 60 + 9 * x + INDEX % 5,
            "sex": INDEX // 12,
            "scanner": x * (INDEX > 3),
            "mean_fd": x + INDEX / 24,
            "stage": x,
        }
    )
    assert {*unadjusted_differences(build_design(table, DesignSpec("dx")))} == {
        "Age",
        "scanner",
        "mean_fd",
    }
    assert "Age" not in unadjusted_differences(
        build_design(table, DesignSpec("dx", covariates=("Age",)))
    )

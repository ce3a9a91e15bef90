"""Power on real differences: small samples of real cohorts, under their true labels.

The folder holds als/ and cohorts/, each cohort as a nodes.csv with a table of its people.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import long_table, subject_names
from benchmarks.conventional import profile_tests
from benchmarks.rates import rejections, repeat, show
from benchmarks.real_cohorts import read_cohort
from dmri_dcnn import permutation_test
from dmri_dcnn.stats.pvalues import p_value

PERMUTATIONS, OTHER_BUNDLES = 499, 5


@dataclass(frozen=True)
class Contrast:
    """Draw ``size`` people who meet ``case``, and as many who do not, from those ``among``."""

    cohort: str
    case: str
    size: int
    bundles: str = ""
    among: str = "index == index"


_SLF = "cohorts/slf-lifespan"
TUNING = {
    "ALS": Contrast("als", "`class` == 'ALS'", 10, "Corticospinal"),
    "children, teenagers": Contrast(
        _SLF, "age_group == 'CH'", 10, "", "age_group in ['CH', 'ADO']"
    ),
    "teenagers, adults": Contrast(
        _SLF, "age_group == 'ADO'", 12, "", "age_group in ['ADO', 'ADU']"
    ),
    "adults, seniors": Contrast(_SLF, "age_group == 'ADU'", 9, "", "age_group in ['ADU', 'SEN']"),
    "MS, callosum": Contrast("cohorts/ms", "group == 'MS'", 9, "cca"),
    "MS, corticospinal": Contrast("cohorts/ms", "group == 'MS'", 25, "rcst"),
    "MS, cognition": Contrast("cohorts/ms", "pasat < 46", 25, "cca", "pasat == pasat"),
}
HELD_OUT = {
    "newborns, age at scan": Contrast("cohorts/twins", "age_MRI > 0", 10),
    "newborns, age at birth": Contrast("cohorts/twins", "age_birth > 0", 30),
    "newborns, weight at birth": Contrast("cohorts/twins", "birth_weight > 0", 40),
    "school age": Contrast("cohorts/ndar", "age_days < 3600", 20),
    "copy-number variants": Contrast("cohorts/detect", "group == 'patient'", 8),
}
"""These cohorts had no part in the choice of the test or its weights."""


def trial(data: Path, contrast: Contrast, rng: np.random.Generator) -> dict[str, float]:
    people, measures, bundles = read_cohort(data / contrast.cohort)
    case, among = (people.eval(rule).to_numpy() for rule in (contrast.case, contrast.among))
    pools = {
        name: [
            np.flatnonzero(among & side & np.isfinite(values).all((1, 2))) for side in (case, ~case)
        ]
        for name, values in bundles.items()
        if contrast.bundles in name
    }
    tested = rng.choice([name for name in pools if min(map(len, pools[name])) >= contrast.size])
    drawn = np.concatenate(
        [rng.choice(pool, contrast.size, replace=False) for pool in pools[tested]]
    )
    ids, labels = subject_names(len(drawn)), np.repeat([1.0, 0.0], contrast.size)
    names = [tested, *[name for name in bundles if name != tested][:OTHER_BUNDLES]]
    results = permutation_test(
        long_table(ids, {name: bundles[name][drawn] for name in names}, measures).dropna(),
        pd.DataFrame({"participant_id": ids, "case": labels.astype(int)}),
        group="case",
        bundles=[tested],
        permutations=PERMUTATIONS,
        seed=int(rng.integers(2**31)),
    )
    shuffled = np.vstack([labels, rng.permuted(np.tile(labels, (PERMUTATIONS, 1)), axis=1)])
    others = profile_tests(bundles[tested][drawn], shuffled)
    ours = results.pvalues.iloc[0][["p", "p_dcnn", "p_profile"]].to_dict()
    return ours | {name: p_value(statistics) for name, statistics in others.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tuning", action="store_true", help="use the cohorts of the tuning")
    parser.add_argument("--sets", type=int, default=300, help="samples per row")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--jobs", type=int)
    options, power = parser.parse_args(), {}
    for name, contrast in (TUNING if options.tuning else HELD_OUT).items():
        power[name] = rejections(repeat(name, partial(trial, options.data, contrast), options))
        show(name, power[name])
    show("mean", pd.DataFrame(power).mean(axis=1))


if __name__ == "__main__":
    main()

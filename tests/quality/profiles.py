"""Small studies of profile tables, with whatever a test plants in them."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from tests.support import command

NODES = 30
ALONG = np.linspace(0, 1, NODES)


def profile_table(scans, bundles, seed=0):
    """Smooth, asymmetric AD and RD without any effect, indexed by scan and bundle."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [scans, bundles, range(NODES)], names=["subjectID", "tractID", "nodeID"]
    )
    deviations = gaussian_filter1d(rng.normal(size=(2, len(scans), len(bundles), NODES)), 2)
    deviations = 0.08 * deviations + 0.005 * rng.normal(size=deviations.shape)
    ad, rd = 1.5 * np.exp(deviations[0] + 0.2 * ALONG), 0.5 * np.exp(deviations[1] - 0.4 * ALONG)
    return pd.DataFrame({"ad": ad.ravel(), "rd": rd.ravel()}, index)


def two_groups(count, levels=("control", "patient")):
    """The levels alternate; age and sex go with none of them."""
    pair = np.arange(count) // len(levels)
    return pd.DataFrame(
        {
            "participant_id": [f"s{number:02d}" for number in range(count)],
            "group": np.resize(levels, count),
            "age": 50.5 + pair,
            "sex": np.where(pair % 2, "M", "F"),
        }
    )


def plant(table, scans, bundle, rise):
    """Raise RD by a share, which may differ from node to node."""
    rows = table.index.isin(scans, level=0) & table.index.isin([bundle], level=1)
    table.loc[rows, "rd"] *= 1 + np.resize(rise, rows.sum())


def profile_study(folder, table, people):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "nodes.csv")
    people.to_csv(folder / "people.csv", index=False)
    inputs = "--profiles", folder / "nodes.csv", "--participants", folder / "people.csv"
    command("init", folder, *inputs)
    return folder


def exclude(study, scans=(), **bundles):
    """Rewrite the exclusions at the end of study.toml."""
    path = study / "study.toml"
    lines = [f"exclude = {list(scans)}", "[exclude_bundles]"]
    lines += [f'"{scan}" = {names}' for scan, names in bundles.items()]
    path.write_text("\n".join([path.read_text().partition("\nexclude =")[0], *lines]))


def subjects(study):
    """subjects.tsv as text, indexed by scan and bundle."""
    table = pd.read_csv(study / "out" / "subjects.tsv", sep="\t", dtype=str, na_filter=False)
    return table.set_index(["participant_id", "bundle"]).sort_index()


def flagged(study, kind):
    flags = subjects(study)["flags"]
    return {place for place, kinds in flags.items() if kind in kinds.split(", ")}

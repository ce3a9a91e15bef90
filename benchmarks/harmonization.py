"""Site prediction and a planted effect, before and after harmonising two simulated sites.

The sites differ in their directions, noise and apparent diffusivity, which at one of them also
varies across the head. Only the references shape the maps; everyone else is held out.
"""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dmri_dcnn.geometry.healpix import harmonic_degrees
from tests.signals.phantoms import LESION, Scanner, signals_of, start_study, write_scan
from tests.support import command

SITES = {"A": Scanner(), "B": Scanner(directions=45, noise=0.03, gain=1.1, tilt=0.06)}
_RD_RISE = 0.25
_FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def write_sites(folder: Path, seed: int, references: int, per_group: int) -> Path:
    """A resampled study with, at each site, references, further controls, and patients."""
    counts = {"reference": references, "control": per_group, "patient": per_group}
    people: dict[str, dict[str, str]] = {}
    for site, scanner in SITES.items():
        for role, count in counts.items():
            for number in range(count):
                ill = role == "patient"
                name = f"{site}-{role}-{number:02}"
                write_scan(folder / name, scanner, [seed, len(people) + 1], lesion=_RD_RISE * ill)
                people[name] = {"site": site, "role": role, "dx": "patient" if ill else "control"}
    study = start_study(folder, people)
    command("resample-healpix", "--study", study, "--aligned", "--jobs", 1)
    return study


def rish_maps(study: Path, references: list[str]) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
    """RISH features (scans, degrees, X, Y, Z), the scans' columns, and the grid's affine."""
    signals = signals_of(study)
    scans, order = list(signals.resampled.signals), signals.resampled.recipe.order
    learned = signals.learn(references, held_out=signals.scans - {*references})
    members = np.equal.outer(range(0, order + 1, 2), harmonic_degrees(order))
    maps = np.stack([np.tensordot(members, signals.load(learned, scan) ** 2, 1) for scan in scans])
    table = signals.cohort.participants.table.loc[scans]
    return maps, table, np.array(learned[0]["space"]["affine"])


def harmonized(study: Path, references: list[str]) -> np.ndarray:
    named = "--site", "site", "--group", "dx", "--reference-ids", ",".join(references)
    command("harmonize", "--study", study, *named, "--jobs", 1)
    maps = rish_maps(study, references)[0]
    command("harmonize", "--study", study, "--off")
    return maps


def voxel_by_voxel(maps: np.ndarray, table: pd.DataFrame, references: list[str]) -> np.ndarray:
    """The method as published, without shrinkage."""
    chosen = table.index.isin(references)
    means = {site: maps[chosen & (table["site"] == site)].mean(0) for site in SITES}
    at_site = np.stack([means[site] for site in table["site"]])
    return maps * np.mean([*means.values()], 0) / np.maximum(at_site, 1e-12)


def _features(maps: np.ndarray) -> np.ndarray:
    brain = (maps[:, 0] > 0).all(0)[::2, ::2, ::2]
    smooth = ndimage.gaussian_filter(maps, (0, 0, 1, 1, 1))[..., ::2, ::2, ::2]
    return np.log(smooth[:, :, brain]).reshape(len(maps), -1)


def _accuracy(features: np.ndarray, labels: pd.Series, folds: object = _FOLDS) -> float:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    return 100 * cross_val_score(model, features, labels, cv=folds).mean()


def cross_validated(study: Path, table: pd.DataFrame) -> dict[str, float]:
    """Over all scans, with maps that each fold learns from its own training controls."""
    named = "--site", "site", "--group", "dx", "--reference", "control"
    command("harmonize", "--study", study, *named, "--jobs", 1)
    scores = []
    for fold in _FOLDS.split(table, table["site"] + table["dx"]):
        features = _features(rish_maps(study, list(table.index[fold[0]]))[0])
        scores.append([_accuracy(features, table[column], [fold]) for column in ("site", "dx")])
    return dict(zip(("site, %", "diagnosis, %"), np.mean(scores, 0), strict=True))


def measure(
    maps: np.ndarray, table: pd.DataFrame, affine: np.ndarray, references: list[str]
) -> dict[str, float]:
    brain = (maps[:, 0] > 0).all(0)
    features = _features(maps)
    points = nib.affines.apply_affine(affine, np.moveaxis(np.indices(brain.shape), 0, -1))
    near = brain & (np.linalg.norm(points - LESION, axis=-1) < 14)
    lesion = pd.Series(np.log(maps[:, 1, near].mean(1)), table.index)
    means = lesion.groupby([table["role"], table["site"]]).mean()
    out, used = (table["role"] != "reference").to_numpy(), table.index.isin(references)
    healthy = (table["role"] == "control").to_numpy()
    spreads = [np.log(maps[rows][:, :, brain]).var(0, ddof=1).mean() for rows in (used, healthy)]
    return {
        "site, %": _accuracy(features[out], table["site"][out]),
        "diagnosis, %": _accuracy(features[out], table["dx"][out]),
        "planted effect, %": 100 * np.expm1((means["patient"] - means["control"]).mean()),
        "variance, references / others": spreads[0] / spreads[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(200, 224), help="tuned on others"
    )
    parser.add_argument("--references", type=int, nargs="+", default=(5, 20))
    parser.add_argument("--same-scanner", action="store_true", help="a control: no site effect")
    options = parser.parse_args()
    if options.same_scanner:
        SITES["B"] = SITES["A"]
    rows = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            study = write_sites(Path(folder), seed, max(options.references), per_group=20)
            raw, table, affine = rish_maps(study, [])
            for count in options.references:
                names = [f"{site}-reference-{k:02}" for site in SITES for k in range(count)]
                versions = {
                    "none": raw,
                    "voxel by voxel": voxel_by_voxel(raw, table, names),
                    "harmonize": harmonized(study, names),
                }
                for name, maps in versions.items():
                    labels = {"references per site": count, "method": name}
                    rows.append(labels | measure(maps, table, affine, names))
            labels = {"references per site": "training controls", "method": "in each fold"}
            rows.append(labels | cross_validated(study, table))
    results = pd.DataFrame(rows).groupby(["references per site", "method"], sort=False)
    print(results.agg(["mean", "sem"]).round(2).to_string())


if __name__ == "__main__":
    main()

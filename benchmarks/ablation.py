"""The six scan classifiers, from NIfTI files through the commands, on a four-class phantom."""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score

from benchmarks.timing import command_cost
from dmri_dcnn.simulation.directions import spiral_directions
from dmri_dcnn.simulation.scans import B_VALUE, CLASSES, simulate_signal

_DIRECTIONS = 48


def write_phantoms(folder: Path, per_class: int, side: int, seed: int) -> tuple[object, ...]:
    """Returns the options of ``init``."""
    rng, directions = np.random.default_rng(seed), spiral_directions(_DIRECTIONS)
    table = pd.DataFrame({"class": list(CLASSES) * per_class})
    table.index = pd.Index([f"sub-{number:04}" for number in table.index], name="participant_id")
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "bval", [[0] + [B_VALUE] * _DIRECTIONS], "%d")
    np.savetxt(folder / "bvec", np.r_[np.zeros((1, 3)), directions].T)
    for name, kind in table["class"].items():
        signal = 1000 * simulate_signal(kind, side, directions, rng).astype(np.float32)
        nib.save(nib.Nifti1Image(signal, np.diag([-2, 2, 2, 1])), folder / f"{name}.nii")
    files = pd.DataFrame({"dwi": table.index + ".nii", "bval": "bval", "bvec": "bvec"}, table.index)
    files.to_csv(folder / "manifest.tsv", sep="\t")
    table.to_csv(folder / "participants.tsv", sep="\t")
    return "--manifest", folder / "manifest.tsv", "--participants", folder / "participants.tsv"


def _print_rows(out: Path, suffix: str = "") -> None:
    predictions = pd.read_csv(out / "predictions.tsv", sep="\t")
    for model, rows in predictions.groupby("model", sort=False):
        rounds = [100 * accuracy_score(r["true"], r["predicted"]) for _, r in rows.groupby("round")]
        true, predicted = (rows[name].str.split("-", expand=True) for name in ("true", "predicted"))
        crossing, texture = 100 * (true == predicted).mean()
        print(
            f"| {model}{suffix} | {np.mean(rounds):.1f} | {', '.join(f'{r:.0f}' for r in rounds)} "
            f"| {crossing:.0f} | {texture:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-class", type=int, default=120)
    parser.add_argument("--side", type=int, default=8)
    parser.add_argument("--seed", type=int, default=2027, help="defaults were tuned on seed 1")
    parser.add_argument("--model", default="ablation")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-control", action="store_true", help="skip the shuffled labels")
    options, for_evaluate = parser.parse_known_args()
    print("| Model | Accuracy, % | By seed | Crossing right | Texture right |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        study, out = Path(scratch), Path(scratch) / "out"
        inputs = write_phantoms(study / "scans", options.per_class, options.side, options.seed)
        command_cost("init", study, *inputs)
        command_cost("resample-healpix", "--study", study, "--aligned")
        evaluate = "evaluate", "--study", study, "--group", "class", "--out", out, *for_evaluate
        evaluate += "--test-share", 0.3, "--seed", options.seed
        cost = command_cost(*evaluate, "--model", options.model, "--repeats", options.repeats)
        _print_rows(out)
        if not options.no_control:
            command_cost(*evaluate, "--model", "ckn2+gevnet", "--repeats", 2, "--shuffle-labels")
            _print_rows(out, ", shuffled labels")
        print(f"The table took {cost}.")


if __name__ == "__main__":
    main()

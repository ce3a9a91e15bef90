"""Simulated sequences, as arrays and as the tables that ``init --profiles`` reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from dmri_dcnn.diffusion.scalars import Array, anisotropy, compose
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.simulation.cohort import autoregressive


def subject_names(count: int) -> list[str]:
    return [f"sub-{number:04d}" for number in range(count)]


def tensor_sequences(
    rng: np.random.Generator, subjects: int, nodes: int, correlation: float = 0.8
) -> Array:
    """Tensors along a curved bundle, whose distribution at a node is free of ``correlation``."""
    local = autoregressive(rng, (nodes, subjects, 6), correlation).swapaxes(0, 1)
    deviations = local + 0.5 * rng.normal(size=(subjects, 1, 6))
    along = np.linspace(-1, 1, nodes)
    profile = np.log([1.5e-3, 0.5e-3, 0.4e-3]) + np.outer(np.sin(4 * along), [0.1, -0.1, -0.1])
    turns = Rotation.from_rotvec(0.08 * deviations[..., 3:].reshape(-1, 3)).as_matrix()
    course = Rotation.from_rotvec(np.outer(along, [0.2, 0.5, 0.6])).as_matrix()
    eigenvalues = np.exp(profile + deviations[..., :3] * [0.05, 0.09, 0.09])
    return compose(eigenvalues, course @ turns.reshape(subjects, nodes, 3, 3))


def odf_sequences(tensors: Array, directions: Array) -> Array:
    """The square-root ODFs of Gaussian diffusion with these tensors."""
    outer = np.einsum("di,dj->ijd", directions, directions).reshape(9, -1).astype(np.float32)
    inverse = np.linalg.inv(1000 * tensors).reshape(*tensors.shape[:2], 9).astype(np.float32)
    roots = (inverse @ outer) ** -0.75
    return roots / np.linalg.norm(roots, axis=-1, keepdims=True)


def as_bundle(name: str, points: Array) -> BundleSequences:
    """Wrap an array for the parts below the public API, such as the classifiers' embedding."""
    kind = "tensor" if points.ndim == 4 else "odf"
    return BundleSequences(
        name,
        kind,
        subject_names(len(points)),
        np.arange(points.shape[1]),
        points,
        {"fa": anisotropy(points)} if kind == "tensor" else {},
        measured=np.ones(points.shape[:2], dtype=bool),
    )


def as_table(columns: Mapping[str, object]) -> pd.DataFrame:
    """Return a participants table of text, as a file gives it, whose IDs sort in row order."""
    table = pd.DataFrame(columns).astype(str)
    return table.set_axis(subject_names(len(table)))


def long_table(
    ids: Sequence[str], bundles: Mapping[str, Array], columns: Sequence[str]
) -> pd.DataFrame:
    """Return a row for each node of each bundle's values (subjects, nodes, columns)."""
    pieces = []
    for name, values in bundles.items():
        keys = [ids, [name], range(values.shape[1])]
        index = pd.MultiIndex.from_product(keys, names=["subjectID", "tractID", "nodeID"])
        pieces.append(pd.DataFrame(values.reshape(len(index), -1), index, columns))
    return pd.concat(pieces).reset_index()


def write_tables(folder: Path, bundles: Mapping[str, Array], table: pd.DataFrame) -> list[str]:
    """Write tensors and participants, and return the arguments of ``init`` for them."""
    folder.mkdir(parents=True, exist_ok=True)
    upper = {name: tensors[(..., *np.triu_indices(3))] for name, tensors in bundles.items()}
    profiles = long_table(table.index, upper, ["dxx", "dxy", "dxz", "dyy", "dyz", "dzz"])
    nodes, people = folder / "nodes.csv", folder / "participants.csv"
    profiles.to_csv(nodes, index=False, float_format="%.7g")
    table.to_csv(people, index_label="participant_id")
    return ["--profiles", str(nodes), "--participants", str(people)]

"""The tests of conventional tractometry, on the same permutations as ours."""

import numpy as np
from scipy import ndimage, stats

from dmri_dcnn.diffusion.scalars import Array, anisotropy, diffusivities


def t_statistics(values: Array, labels: Array) -> Array:
    """Student's t (permutations, columns) of values (subjects, columns) for 0/1 label rows."""

    def unit(rows: Array) -> Array:
        centred = rows - rows.mean(1, keepdims=True)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    correlation = unit(labels) @ unit(values.T).T
    return correlation * np.sqrt((len(values) - 2) / (1 - correlation**2))


def cluster_mass(t: Array, subjects: int) -> Array:
    """The largest sum of |t| - threshold over a run of one sign beyond two-sided p = 0.05."""
    threshold = stats.t.isf(0.025, subjects - 2)
    largest = np.zeros(len(t))
    for signed in (t, -t):
        runs, _ = ndimage.label(signed > threshold, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
        masses = np.bincount(runs.ravel(), np.maximum(signed - threshold, 0).ravel())
        largest = np.maximum(largest, masses[runs].max(1))
    return largest


def conventional_tests(tensors: Array, labels: Array) -> dict[str, Array]:
    """Each test's statistic for every row of ``labels``."""
    measures = [anisotropy(tensors), *diffusivities(np.linalg.eigvalsh(tensors)).values()]
    tests = profile_tests(np.dstack(measures), labels)
    return {
        "tract-mean FA": tests["mean first"],
        "max-t FA": tests["max-t first"],
        "cluster-mass FA": tests["cluster-mass first"],
        "max-t FA, MD, AD, RD": tests["max-t all"],
    }


def profile_tests(values: Array, labels: Array) -> dict[str, Array]:
    """The same for values (subjects, nodes, measures), on the first measure and on all of them."""
    subjects, nodes, measures = values.shape
    t = t_statistics(values.reshape(subjects, -1), labels).reshape(-1, nodes, measures)
    by_measure = {
        "mean": np.abs(t_statistics(values.mean(1), labels)),
        "max-t": np.abs(t).max(1),
        "cluster-mass": np.column_stack([cluster_mass(part.T, subjects) for part in t.T]),
    }
    return (
        {f"{name} first": scores[:, 0] for name, scores in by_measure.items()}
        | {f"{name} all": scores.max(1) for name, scores in by_measure.items()}
        | {"sum of t2 all": np.square(t).sum((1, 2))}
    )


def freedman_lane(
    values: Array, predictor: Array, nuisance: Array, rng: np.random.Generator, draws: int = 399
) -> float:
    """The two-sided p of a t test, by permuting the residuals of the reduced model."""
    residual_maker = np.eye(len(values)) - nuisance @ np.linalg.pinv(nuisance)
    residuals = residual_maker @ values
    shuffled = np.vstack([residuals, rng.permuted(np.tile(residuals, (draws, 1)), axis=1)])
    shuffled = shuffled @ residual_maker
    correlation = np.abs(shuffled @ predictor) / np.linalg.norm(shuffled, axis=1)
    return float((correlation >= correlation[0]).mean())

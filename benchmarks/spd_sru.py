"""False-positive rates of ``permtest --model spd-sru``, and its power beside the DCNN's."""

from functools import partial

import numpy as np

from benchmarks.calibration import DEFAULTS, confounded, groups
from benchmarks.cohorts import as_table, tensor_sequences
from benchmarks.rates import arguments, show_rejections
from dmri_dcnn import permutation_test

CURVED = DEFAULTS | {"model": "spd-sru"}
FLAT = CURVED | {"geometry": "log-euclidean"}


def autocorrelation(_path, rng):
    """The effect of the same name in `benchmarks.power`, for both networks."""
    tensors = np.concatenate([tensor_sequences(rng, 22, 40, r) for r in (0.6, 0.72)])
    inputs = {"a": tensors}, as_table({"x": np.arange(44) // 22})
    options = FLAT | {"group": "x", "test": "dcnn", "seed": rng.integers(2**31)}
    return {
        model: permutation_test(*inputs, **options | {"model": model}).pvalues["p_dcnn"][0]
        for model in ("dcnn", "spd-sru")
    }


SCENARIOS = {
    "balanced": partial(groups, sizes=(22, 22), settings=CURVED),
    "10 v 40, wider": partial(groups, sizes=(10, 40), wider=1.5, settings=FLAT),
    "age": partial(confounded, settings=FLAT),
    "power, autocorrelation": autocorrelation,
}


if __name__ == "__main__":
    show_rejections(SCENARIOS, arguments(__doc__, sets=300))

"""One test of all bundles together, for a weak effect that is everywhere."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from dmri_dcnn.inference.bundle import BundleResult
from dmri_dcnn.kinds.base import measure_priors
from dmri_dcnn.measures import label_of
from dmri_dcnn.stats.design import BundleDesign
from dmri_dcnn.stats.permutations import Permutations
from dmri_dcnn.stats.profile import BROAD_SHRINKAGE, deviance, log_sum_exp
from dmri_dcnn.stats.pvalues import harmonic_mean, monte_carlo_interval, neg_log_p, p_value

SCATTERED = "scattered"
"""The driver when the bundles' own p-values say more than the mean of any measure does."""
_FULL = 0.95


def overall_test(
    everyone: BundleDesign,
    permutations: Iterable[Permutations],
    parts: Mapping[str, BundleDesign],
    tested: Mapping[str, BundleResult],
    exact: bool,
) -> pd.DataFrame:
    """Return one row with the p that no bundle varies with the predictor.

    Half of the test is each subject's mean over the bundles, which gains from changes of one sign.
    The other half is Fisher's sum of the bundles' log p, which takes changes of any kind.

    Parameters
    ----------
    everyone, permutations
        The design of the units that have any bundle, and the permutations that all bundles share.
    """
    names = list(dict.fromkeys(name for result in tested.values() for name in result.levels))
    sums, counts = np.zeros((2, len(everyone.units), len(names)))
    for bundle, result in tested.items():
        rows = np.searchsorted(everyone.units, parts[bundle].units)
        for name, levels in result.levels.items():
            sums[rows, names.index(name)] += levels / (levels.std() + 1e-100)
            counts[rows, names.index(name)] += 1
    logs = np.array([neg_log_p(result.nulls["joint"]) for result in tested.values()])
    # Bundles that lack many subjects agree less when permuted, which would narrow a sum's null.
    full = np.array([len(parts[name].units) >= _FULL * len(everyone.units) for name in tested])
    evidence = [neg_log_p(logs[full].sum(0) + logs[~full].max(0, initial=0))]
    driver = SCATTERED
    if names:
        means = (sums / np.maximum(counts, 1))[..., None]
        model = everyone.model.weighted_for(means)
        responses = model.responses(model.residuals(means))
        scores = np.vstack([responses.scores(model.contrasts(orders)) for orders in permutations])
        priors = np.log([*measure_priors(names).values()])
        evidence.append(
            neg_log_p(log_sum_exp(BROAD_SHRINKAGE / 2 * deviance(scores, len(means)) + priors))
        )
        driver = label_of(names[scores[0].argmax()]) if evidence[1][0] >= evidence[0][0] else driver
    p = p_value(joint := harmonic_mean(evidence, [1] * len(evidence)))
    low, high = (p, p) if exact else monte_carlo_interval(p, len(joint) - 1)
    row = {"bundles": len(tested), "n": len(everyone.units), "p": p, "p_low": low, "p_high": high}
    return pd.DataFrame([row | {"driver": driver}])

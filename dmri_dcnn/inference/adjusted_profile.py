"""Which of the scans' measured properties a profile test has to adjust for."""

from dataclasses import replace

import numpy as np

from dmri_dcnn.stats.linear_model import Array, LinearModel
from dmri_dcnn.stats.profile import ChangeKind, ProfileTest
from dmri_dcnn.stats.pvalues import p_value

_ANY_SIGN, _SHUFFLES = 0.25, 100


def _may_act(test: ProfileTest, covariate: Array) -> bool:
    shuffled = np.tile(test.model.residuals(covariate), (_SHUFFLES, 1))
    shuffled[1:] = np.random.default_rng(0).permuted(shuffled[1:], axis=1)
    evidence = test.evidence(np.stack([-shuffled, shuffled], axis=1))
    return p_value(test.statistics(evidence)[-1]) <= _ANY_SIGN


def adjusted_test(kind: ChangeKind, model: LinearModel) -> ProfileTest:
    """Return the test with the technical covariates that show any sign of acting on these values.

    Adjusting costs power wherever a covariate goes with the groups. One that could fake a group
    difference shows more clearly than that difference does, so it is kept.
    """
    plain = ProfileTest(kind, model.as_named)
    acting = [_may_act(plain, column) for column in model.technical.T] if plain.names else []
    if not any(acting):
        return plain
    technical = model.technical[:, acting]
    return ProfileTest(kind, model if all(acting) else replace(model, technical=technical))

"""Find the usual confounders that differ between the groups and are not adjusted for."""

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from dmri_dcnn.stats.columns import AGE, MOTION, SEX, SITE, as_levels, indicators, sorted_levels
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.linear_model import (
    Array,
    LinearModel,
    basis_of,
    block_basis,
    extend_basis,
    residualize,
)


def association(model: LinearModel, columns: Array, rows: np.ndarray) -> float:
    """Return an approximate p for the predictor's association with columns, by Pillai's trace.

    Parameters
    ----------
    columns : shape (units, columns)
    rows : shape (units,)
        True for the units to use.
    """
    nuisance = extend_basis(block_basis(model.blocks[rows]), model.adjusted[rows])
    predictor, others = (
        residualize(nuisance, basis_of(part[rows])) for part in (model.predictor[:, 1:], columns)
    )
    predictor, others = (basis_of(part * (np.abs(part) > 1e-9)) for part in (predictor, others))
    q, k = predictor.shape[1], others.shape[1]
    smaller = min(q, k)
    degrees = smaller * (nuisance.shape[0] - nuisance.shape[1] - max(q, k))
    if smaller == 0 or degrees <= 0:
        return 1.0
    trace = np.square(predictor.T @ others).sum()
    return float(fdtrc(q * k, degrees, trace / max(smaller - trace, 1e-12) * degrees / (q * k)))


def unadjusted_differences(design: Design) -> dict[str, float]:
    """Return the p of each age, sex, site or motion column tied to the predictor at p < 0.05."""
    bundle = design.restrict(np.ones(len(design.table), dtype=bool))
    model, p_values = bundle.model, {}
    for name, column in design.table.iloc[bundle.scans].items():
        quantity, category = (
            any(pattern.search(str(name).lower()) for pattern in patterns)
            for patterns in ((AGE, MOTION), (SEX, SITE))
        )
        if name in design.spec.columns or not (quantity or category) or column.isna().all():
            continue
        numbers = pd.to_numeric(column, errors="coerce")
        if quantity and numbers.notna().any():
            values, missing = numbers.fillna(0).to_numpy()[:, None], numbers.isna()
        else:
            levels, missing = as_levels(column.fillna("")), column.isna()
            values = indicators(levels, sorted_levels(levels))
        rows = model.average(missing.to_numpy(float)) == 0
        if rows.sum() > 3 and (p := association(model, model.average(values), rows)) < 0.05:
            p_values[str(name)] = p
    return p_values

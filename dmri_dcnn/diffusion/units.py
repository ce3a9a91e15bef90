"""The unit of diffusivities that come from other programs."""

import numpy as np

from dmri_dcnn.diffusion.scalars import Array

_TYPICAL_DIFFUSIVITY = 7e-4
LARGEST_DIFFUSIVITY = 0.02
"""In mm²/s. Free water has 0.003; beyond this lie failed fits, and codes such as 999."""


def unit_factor(typical: Array) -> Array:
    """Return the power of 1000 that brings a median diffusivity to mm²/s.

    Tissue's diffusivity varies too little to leave the unit in doubt.
    """
    return 1000 ** np.round(np.log10(_TYPICAL_DIFFUSIVITY / typical) / 3)

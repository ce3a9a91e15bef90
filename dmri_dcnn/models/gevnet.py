"""The gauge-equivariant Volterra network (Cortés et al. 2024, Fig. 1)."""

from dmri_dcnn.geometry.gauge import Stencil, spectral_stencil
from dmri_dcnn.models.sphere_network import SphereNetwork
from dmri_dcnn.models.steerable import SCALAR, SCALAR_AND_VECTOR, FieldNorm, GaugeConv, RegularReLU


class GEVNet(SphereNetwork):
    """Three convolutions of the given ``order``, by default with the spectral stencil."""

    def __init__(self, channels: int = 8, *, order: int = 2, stencil: Stencil | None = None):
        stencil = stencil or spectral_stencil()
        super().__init__(
            12,
            GaugeConv(stencil, (channels, SCALAR), (8, SCALAR_AND_VECTOR), order=order),
            FieldNorm(8),
            RegularReLU(),
            GaugeConv(stencil, (8, SCALAR_AND_VECTOR), (12, SCALAR_AND_VECTOR), order=order),
            FieldNorm(12),
            RegularReLU(),
            GaugeConv(stencil, (12, SCALAR_AND_VECTOR), (12, SCALAR), order=order),
        )

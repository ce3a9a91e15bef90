"""Simulated cohorts in which a diagnosis alters some bundles. No real data enter them."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from benchmarks.cohorts import as_bundle
from benchmarks.planted import EFFECTS, NO_EFFECT, Effect, plant
from dmri_dcnn.diffusion.sequences import BundleSequences

BUNDLES = 18


def _scaled(name: str, factor: float) -> Effect:
    return replace(EFFECTS[name], size=factor * EFFECTS[name].size)


DISEASES = {
    "focal RD in 1": (_scaled("focal RD", 2.4), 1),
    "broad RD in 2": (_scaled("broad RD", 1.7), 2),
    "diffuse RD in 2": (_scaled("diffuse RD", 2.4), 2),
    "diffuse RD in all": (_scaled("diffuse RD", 1.2), BUNDLES),
    "diffuse MD in 6": (_scaled("diffuse MD", 1.6), 6),
    "focal AD in 3": (_scaled("focal AD", 1.6), 3),
    "tilt in 2": (_scaled("tilt", 1.7), 2),
    "roughness in 4": (NO_EFFECT, 4),
}


def _profiles(rng: np.random.Generator, shared: np.ndarray, nodes: int, rough: np.ndarray):
    """Log AD and log RD. Anisotropy and size vary by brain, bundle and stretch, with long tails."""
    subjects = len(shared)
    white = rng.normal(size=(3, subjects, 2 * nodes, 2))
    deviations = 0.6 * rng.normal(size=(subjects, 1, 2))
    sizes = 0.7, 0.8 * (1 + 1.5 * rough[:, None, None])
    for noise, width, size in zip(white, (0.1, 0.035), sizes, strict=False):
        smooth = gaussian_filter1d(noise, width * nodes, axis=1)[:, nodes // 2 :][:, :nodes]
        deviations = deviations + size * smooth / smooth.std()
    deviations += 0.15 * white[2, :, :nodes]
    deviations /= np.sqrt(rng.chisquare(6, (subjects, 1, 1)) / 4)
    course = np.outer(np.sin(5 * np.linspace(0, 1, nodes) + rng.uniform(0, 6)), [0.1, -0.1])
    changes = (deviations + shared[:, None] * [0.5, 1.0]) @ np.array(
        [[0.035, -0.055], [0.028, 0.036]]
    )
    return np.log([1.3e-3, 0.55e-3]) + course + changes


def cohort(
    rng: np.random.Generator, disease: str, labels: np.ndarray, nodes: int = 40
) -> list[BundleSequences]:
    """Patients, whose label is 1, differ in how far the disease has gone."""
    effect, affected = DISEASES[disease]
    dose = labels * rng.gamma(8, 1 / 8, len(labels))
    shared, bundles = rng.normal(size=(len(labels), 2)), []
    for number in range(BUNDLES):
        local_dose = dose * (number < affected)
        profiles = _profiles(rng, shared, nodes, local_dose * (effect is NO_EFFECT))
        bundles.append(as_bundle(f"bundle{number}", plant(profiles, local_dose, effect, rng)[0]))
    return bundles

"""The measures behind the flags, on arrays."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dmri_dcnn.diffusion.bundles import STATIONS
from dmri_dcnn.diffusion.directions import (
    CORRECTIONS,
    UNCHANGED,
    likely_corrections,
    tangent_angles,
)
from dmri_dcnn.diffusion.protocols import Acquisition, sort_protocols
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.inference.outliers import seems_reversed, unusually_high

TURN = np.linspace(0, 4, STATIONS)
HELIX = np.column_stack([20 * np.cos(TURN), 30 * np.sin(TURN), 15 * TURN])
OBLIQUE = Rotation.from_rotvec([0.5, -0.3, 0.2]).as_matrix()


def angles_after(fault, centre, image_axes):
    """The angles that a table spoiled by ``fault``, in the image's axes, would give."""
    fibres = np.gradient(centre, axis=0) @ image_axes @ fault.T @ image_axes.T
    fibres /= np.linalg.norm(fibres, axis=1, keepdims=True)
    pose = Rotation.from_rotvec([0.1, 0.2, -0.3]).as_matrix()
    tensors = pose @ (0.3 * np.eye(3) + fibres[:, :, None] * fibres[:, None]) @ pose.T
    affine = np.eye(4)
    affine[:3, :3] = image_axes * [2, 2, 3]
    return tangent_angles(tensors, pose, centre, affine)


@pytest.mark.parametrize("name", CORRECTIONS)
def test_every_fault_of_the_table_is_named_in_the_axes_of_an_oblique_image(name):
    angles = angles_after(CORRECTIONS[name].T, HELIX, OBLIQUE * [-1, 1, 1])
    assert angles[name] == pytest.approx(0, abs=1e-3)
    assert likely_corrections(angles) == ([] if name == UNCHANGED else [name])


def test_the_names_say_what_the_corrections_do():
    vector = np.array([1, 2, 3])
    assert list(CORRECTIONS["negating y"] @ vector) == [1, -2, 3]
    assert list(CORRECTIONS["swapping x and z and then negating x"] @ vector) == [-3, 2, 1]
    assert list(CORRECTIONS["reordering to y, z, x"] @ vector) == [2, 3, 1]


def test_a_diagonal_bundle_cannot_tell_two_flips_apart_and_names_both():
    angles = angles_after(np.diag([1, -1, 1]), np.outer(TURN, [10, 10, 0]), np.eye(3))
    assert angles[UNCHANGED] == pytest.approx(90)
    assert sorted(likely_corrections(angles)) == ["negating x", "negating y"]


def test_high_values_must_stand_out_in_ratio_and_in_spread():
    uniform, varied = np.linspace(1, 1.01, 20), np.geomspace(0.3, 3, 20)
    assert list(np.flatnonzero(unusually_high(np.r_[uniform, 1.5, 2.5, np.nan], 2))) == [21]
    assert not unusually_high(np.r_[varied, 5], 2).any()
    assert not unusually_high(np.array([1, 1, 1, 100.0]), 2).any()


@pytest.mark.parametrize("count", [6, 12, 60])
def test_symmetric_profiles_are_hardly_ever_called_reversed(count):
    rng, along = np.random.default_rng(0), np.linspace(-1, 1, 30)
    raised = 0
    for _ in range(200):
        tilts = rng.normal(size=(count, 1)) * along
        fa = 0.6 - 0.2 * along**2 + 0.02 * tilts + 0.02 * rng.normal(size=(count, 30))
        names = list(map(str, range(count)))
        bundle = BundleSequences("b", "scalar", names, np.arange(30), fa[..., None])
        raised += seems_reversed(bundle).any()
    assert raised <= 4


def test_protocols_allow_for_rounding_and_dropped_volumes():
    scans = {
        "coarse": Acquisition([1000], 64, 2.5),
        "a": Acquisition([1000], 64, 2),
        "b": Acquisition([1000], 64, 2),
        "rounded": Acquisition([985], 61, 2.01),
        "short": Acquisition([1000], 32, 2),
        "given": Acquisition([], None, 2),
    }
    assert list(sort_protocols(scans).items()) == [
        ("b = 1000; 64 volumes; 2 mm voxels", ["a", "b", "rounded"]),
        ("b = 1000; 64 volumes; 2.5 mm voxels", ["coarse"]),
        ("b = 1000; 32 volumes; 2 mm voxels", ["short"]),
        ("2 mm voxels", ["given"]),
    ]

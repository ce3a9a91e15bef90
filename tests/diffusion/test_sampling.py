import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.cohorts import as_bundle, tensor_sequences
from dmri_dcnn.diffusion.alignment import align
from dmri_dcnn.diffusion.bundles import bundle_footprint
from dmri_dcnn.diffusion.sampling import mean_on_sphere, node_weights
from dmri_dcnn.inference.missing_nodes import fill_missing

SHAPE = (30, 12, 12)
ALONG = np.linspace(0, 1, 100)


def line(y, first=4, last=24):
    return np.column_stack(
        [np.arange(first, last + 1), np.full((last + 1 - first, 2), [y, 5])]
    ).astype(float)


def profile(lines, axis):
    trace = bundle_footprint(
        np.vstack(lines), np.array([len(each) for each in lines]), np.eye(4), SHAPE
    )
    ramp = np.array(np.unravel_index(trace.voxels, SHAPE, order="F"))[axis]
    weights, values = node_weights(trace, 21, ramp[:, None], reverse=False)
    return (weights @ values)[:, 0]


def test_nodes_average_over_all_paths_and_repeats_count():
    np.testing.assert_allclose(profile([line(3), line(3), line(3), line(7)], axis=1), 4)


def test_a_node_is_a_cross_section_even_if_paths_start_apart():
    sampled = profile([line(3, 2, 22), line(5, 6, 26)[::-1], line(4)], axis=0)
    np.testing.assert_allclose(sampled[3:-3], np.arange(4, 25)[3:-3], atol=1e-6)


def test_the_spherical_mean_balances_its_tangents():
    rng = np.random.default_rng(0)
    points, weights = rng.random((20, 9)), rng.dirichlet(np.ones(20))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    mean = mean_on_sphere(weights[None], points)[0]
    angles = np.arccos(points @ mean)
    assert (
        np.abs(
            (weights * angles / np.sin(angles)) @ (points - np.outer(np.cos(angles), mean))
        ).max()
        < 1e-5
    )


CURVES = {
    "a": 40 * np.column_stack([ALONG, ALONG**2, 0 * ALONG]),
    "b": 40 * np.column_stack([0 * ALONG - 1, np.sin(ALONG), ALONG]),
    "c": 40 * np.column_stack([ALONG, 0 * ALONG - 1, 1 - ALONG**2]),
    "d": 40 * np.column_stack([-ALONG, 1 + 0 * ALONG, -(ALONG**2)]),
}


def test_alignment_recovers_pose_size_and_direction():
    turns = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.15, (6, 3))).as_matrix()
    sizes = np.linspace(0.9, 1.1, 6)
    centres = {
        str(k): {name: sizes[k] * curve @ turns[k].T + 5 * k for name, curve in CURVES.items()}
        for k in range(6)
    }
    centres["2"]["b"] = centres["2"]["b"][::-1]
    del centres["4"]["a"]
    poses = [*align(centres)[0].values()]
    residual = np.array([pose.rotation @ turn for pose, turn in zip(poses, turns, strict=True)])
    assert np.abs(residual - residual[0]).max() < 2e-3
    np.testing.assert_allclose([pose.size for pose in poses], sizes, atol=1e-3)
    assert [set(pose.reversed) for pose in poses] == [set(), set(), {"b"}, set(), set(), set()]


def test_one_misplaced_bundle_does_not_turn_the_subject():
    centres = {str(k): dict(CURVES) for k in range(12)}
    centres["0"]["a"] = CURVES["a"] + [0, 0, 25]
    pose = align(centres)[0]["0"]
    assert np.degrees(Rotation.from_matrix(pose.rotation).magnitude()) < 1.5
    assert pose.misfit["a"] == pytest.approx(25, abs=4)


def test_the_rule_for_missing_nodes():
    shape = tensor_sequences(np.random.default_rng(0), 1, 20)
    truth = shape * np.linspace(0.8, 1.2, 9)[:, None, None, None]
    points = truth.copy()
    points[:6, 0] = points[4, 1:3] = points[4, 8:10] = points[7, 5:12] = np.nan
    filled = fill_missing(as_bundle("a", points), "are missing")
    assert filled.nodes.tolist() == list(range(1, 20))
    assert filled.left_out == {"sub-0007": "37% of its nodes are missing"}
    assert np.flatnonzero(~filled.measured[4]).tolist() == [0, 1, 7, 8]
    np.testing.assert_allclose(filled.points, np.delete(truth, 7, axis=0)[:, 1:], atol=1e-5)


def test_nodes_that_one_small_group_could_lack_are_dropped_not_filled():
    points = tensor_sequences(np.random.default_rng(0), 40, 20)
    points[:6, -3:] = points[10:13, 0] = np.nan
    filled = fill_missing(as_bundle("a", points), "are missing")
    assert (filled.nodes.tolist(), len(filled.scans)) == (list(range(17)), 40)

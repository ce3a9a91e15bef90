"""Sample one scan's fitted image at the nodes of its bundles."""

from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.alignment import Pose
from dmri_dcnn.diffusion.directions import CORRECTIONS, tangent_angles
from dmri_dcnn.diffusion.sampling import mean_on_sphere, mean_tensors, node_weights
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.io.formats.images import open_image, read_voxels
from dmri_dcnn.io.store.footprints import read_footprints
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.samples import write_samples

SAMPLES = "samples.safetensors"


def sample_scan(
    data: str, image: Path, footprints_file: Path, nodes: dict[str, int], pose: Pose, out: Path
) -> Record:
    traces = {name: own for name, own in read_footprints(footprints_file).items() if name in nodes}
    voxels = [trace.voxels for trace in traces.values()]
    stored = read_voxels(image, np.concatenate(voxels)).T
    by_bundle = np.split(stored, np.cumsum([len(own) for own in voxels])[:-1])
    samples: dict[str, dict[str, Array]] = {}
    negative, angles, affine = [], [], open_image(image).affine
    for (name, trace), own in zip(traces.items(), by_bundle, strict=True):
        weights, values = node_weights(trace, nodes[name], own, reverse=name in pose.reversed)
        if not len(values):
            continue
        if data == "tensor":
            points, fa = mean_tensors(weights, values, pose.rotation)
            samples[name], moments = {"points": points, "fa": fa}, points
        else:
            from dmri_dcnn.diffusion.odfs import directions, square_root_odfs  # DIPY is slow

            roots, shares = square_root_odfs(values, pose.rotation)
            points = mean_on_sphere(weights, roots)
            samples[name] = {"points": points}
            moments = (directions().T * np.square(points)[:, None]) @ directions()
            negative += [share for share in weights @ shares if np.isfinite(share)]
        centre = trace.centre[:: -1 if name in pose.reversed else 1]
        if found := tangent_angles(moments, pose.rotation, centre, affine):
            angles.append(found)
    write_samples(out / SAMPLES, samples)
    return {
        "bundles": list(samples),
        "negative_share": np.mean(negative) if negative else None,
        "angles": {key: np.mean([own[key] for own in angles]) for key in CORRECTIONS if angles},
    }

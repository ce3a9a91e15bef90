"""Write inputs as other programs do, without the readers' help."""

import gzip
import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation
from trx import trx_file_memmap

from dmri_dcnn.io.profiles.bundles import as_sequences
from dmri_dcnn.io.profiles.sources import find_profiles
from dmri_dcnn.io.store.sequences import read_bundle, read_membership
from dmri_dcnn.io.store.sidecars import fingerprint
from dmri_dcnn.simulation.cohort import Protocol
from tests.support import command

BVALS, DIRECTIONS = Protocol(directions=12).gradients
_TURN = Rotation.from_euler("xyz", [20, 35, 50], degrees=True).as_matrix()
TENSOR = _TURN @ np.diag([1.6e-3, 5e-4, 3e-4]) @ _TURN.T
"""Oblique, with six different entries, in world axes."""

ORDERS = {
    "fsl": ([0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]),
    "mrtrix": ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]),
    "nifti": ([0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]),
}
SIGNS = {"RAS": (1, 1, 1), "LAS": (-1, 1, 1), "LPS": (-1, -1, 1)}
FSL_SIGNS = {"RAS": (-1, 1, 1), "LAS": (-1, 1, 1), "LPS": (1, -1, 1)}
"""From world axes to FSL's, which are left-handed however the image is stored."""


def write(path, text, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="", **{"encoding": "utf-8"} | options)
    return path


def affine_for(axes, shape, voxel_mm=2.0):
    """A grid whose centre is at (3, -5, 7)."""
    affine = np.diag([*np.multiply(SIGNS[axes], voxel_mm), 1])
    affine[:3, 3] = [3, -5, 7] - affine[:3, :3] @ (np.array(shape[:3]) - 1) / 2
    return affine


def save_image(path, data, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.asarray(data, dtype=np.float32), affine), path)
    return path


def reoriented(path, axes):
    image = nib.load(path)
    orientations = nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(axes)
    return image.as_reoriented(nib.orientations.ornt_transform(*orientations))


def signal_of(tensors, bvals=BVALS, directions=DIRECTIONS):
    return 1000 * np.exp(-bvals * np.einsum("vi,...ij,vj->...v", directions, tensors, directions))


def save_series(stem, axes="LAS", *, signs=None, bvals=BVALS, directions=DIRECTIONS, tensor=TENSOR):
    """``stem``.nii.gz, .bval and .bvec for a few voxels; ``signs`` turn world axes into bvecs."""
    data = np.tile(signal_of(tensor, bvals, directions), (3, 3, 3, 1))
    dwi, bval, bvec = (stem.with_name(stem.name + end) for end in (".nii.gz", ".bval", ".bvec"))
    save_image(dwi, data, affine_for(axes, data.shape))
    np.savetxt(bval, bvals[None], fmt="%g")
    np.savetxt(bvec, (directions * (signs or FSL_SIGNS[axes])).T, fmt="%.6f")
    return dwi, bval, bvec


def stored_tensor(folder):
    """The tensor in the middle of a fitted image."""
    data = nib.load(folder / "tensor.nii.gz").get_fdata()
    return data[1, 1, 1, 0][[[0, 1, 3], [1, 2, 4], [3, 4, 5]]]


def save_bundle(path, lines, image=None, groups=None):
    """Streamlines in world mm; .trk and .trx also take their header from ``image``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [np.asarray(line, dtype=np.float32) for line in lines]
    tractogram = nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4))
    if path.suffix == ".gz":
        path.write_bytes(
            gzip.compress(save_bundle(path.with_suffix(""), lines, image).read_bytes())
        )
    elif path.suffix == ".trx":
        trx = trx_file_memmap.TrxFile.from_tractogram(tractogram, image)
        trx.groups = {
            name: np.array(members, dtype=np.uint32) for name, members in (groups or {}).items()
        }
        trx_file_memmap.save(trx, str(path))
        trx.close()
    elif path.suffix == ".trk":
        header = {
            "voxel_to_rasmm": image.affine,
            "dimensions": image.shape[:3],
            "voxel_sizes": nib.affines.voxel_sizes(image.affine),
            "voxel_order": "".join(nib.aff2axcodes(image.affine)),
        }
        nib.streamlines.save(tractogram, path, header=header)
    else:
        nib.streamlines.save(tractogram, path)
    return path


def tracts_of(subject):
    return {
        path.parent.name.partition("_")[0]: list(nib.streamlines.load(path).streamlines)
        for path in sorted(subject.glob("dpath/*/path.pd.trk"))
    }


def copy_cohort(source, folder, count=4):
    """The first subjects of a simulated cohort; returns their new folders."""
    names = sorted(path.name for path in (source / "tracula").iterdir())[:count]
    for name in names:
        shutil.copytree(source / "tracula" / name, folder / "tracula" / name, symlinks=True)
    shutil.copy(source / "participants.tsv", folder)
    return [folder / "tracula" / name for name in names]


def describe_dataset(folder, pipeline):
    write(folder / "dataset_description.json", json.dumps({"GeneratedBy": [{"Name": pipeline}]}))


def participants(folder, ids, **columns):
    """A table in which the groups a and b take turns."""
    table = {"participant_id": ids, "group": ["ab"[index % 2] for index in range(len(ids))]}
    return write(folder / "participants.csv", pd.DataFrame(table | columns).to_csv(index=False))


def init(study, kind, source, table, *more, status=0):
    return command(
        "init", study, f"--{kind}", source, "--participants", table, *more, status=status
    )


def read_profiles(path, suffix=None):
    """The scans and the sequences of a table or folder, before any gap is filled."""
    return as_sequences(find_profiles(path, suffix).read(), path)


def stored_sequences(study):
    file = fingerprint(study / "sequences" / "tensor" / "sequences.h5")
    return {name: read_bundle(file, name) for name in read_membership(file)}


def sequences(study, *, fit=True):
    """Run the stages; returns the sequences by bundle, and the log."""
    verbs = ["fit-tensors", "bundle-seq"] if fit else ["bundle-seq"]
    log = "".join(command(verb, "--study", study, "--jobs", 1).stderr for verb in verbs)
    return stored_sequences(study), log


def assert_same_sequences(actual, expected, tolerance=1e-7):
    """The default, in mm²/s, is about 0.01% of tissue's diffusivity."""
    assert list(actual) == list(expected)
    for name, bundle in expected.items():
        np.testing.assert_allclose(actual[name].points, bundle.points, atol=tolerance, rtol=0)
        np.testing.assert_allclose(
            actual[name].measures["fa"], bundle.measures["fa"], atol=1000 * tolerance, rtol=0
        )
        np.testing.assert_allclose(actual[name].coordinates, bundle.coordinates, atol=0.01)

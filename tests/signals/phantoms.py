"""Raw scans of a head that is known at every point, so that it can be scanned in any pose."""

from dataclasses import dataclass, field

import nibabel as nib
import numpy as np
import pandas as pd
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from scipy.spatial.transform import Rotation

from dmri_dcnn.geometry.healpix import harmonics, pixel_directions
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.store.sidecars import read_sidecar
from dmri_dcnn.pipelines.classify.scan_dataset import open_scans
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.execution.job import RECORD
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.simulation.directions import spiral_directions
from tests.support import command

RADII = np.array([62.0, 78.0, 54.0])
LESION = np.array([28.0, 20.0, 5.0])


def pose(degrees=(0, 0, 0), shift=(0, 0, 0), scale=1.0):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    matrix[:3, 3] = shift
    return matrix


def _blob(points, centre, widths):
    return np.exp(-0.5 * (((points - centre) / widths) ** 2).sum(-1))


def _waves(points, rng, wavelength):
    """A smooth random field of unit variance."""
    vectors = rng.normal(size=(3, 12)) * 2 * np.pi / wavelength / np.sqrt(3)
    return np.cos(points @ vectors + rng.uniform(0, 7, 12)).sum(-1) / np.sqrt(6)


def fibres(points):
    """Unit vectors at points of the head's own frame."""
    x, y, z = np.moveaxis(points, -1, 0) / 60
    vectors = np.stack([0.6 + y, 0.5 - x + z, 0.4 + x * y], -1)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Scanner:
    """``gain`` scales the diffusivities, and ``tilt`` makes that vary from back to front."""

    shape: tuple = (26, 30, 24)
    voxel_mm: float = 7.0
    directions: int = 30
    shells: tuple = (1000,)
    noise: float = 0.02
    gain: float = 1.0
    tilt: float = 0.0
    axes: np.ndarray = field(default_factory=lambda: np.diag([-1.0, 1, 1, 1]))

    @property
    def affine(self):
        centred = pose(shift=-self.voxel_mm * np.subtract(self.shape, 1) / 2, scale=self.voxel_mm)
        return self.axes @ centred


def write_scan(folder, scanner, seed, head=None, lesion=0.0, variation=0.04):
    """``head`` maps the head's frame to the world; ``lesion`` raises radial diffusivity."""
    rng, head = np.random.default_rng(seed), pose() if head is None else head
    voxels = np.moveaxis(np.indices(scanner.shape), 0, -1)
    points = nib.affines.apply_affine(np.linalg.solve(head, scanner.affine), voxels)
    x, y, z = np.moveaxis(points / RADII, -1, 0)
    mask = (x / (1 - 0.2 * y)) ** 2 + y**2 + (z + 0.25 * y**2 - 0.1) ** 2 < 1
    points = points[mask]
    ventricles = [(-14, 8, 8), (7, 22, 8)], [(14, 8, 8), (7, 22, 8)], [(0, -42, -18), (16, 7, 7)]
    sulci = _waves(points, np.random.default_rng(0), 60)
    water = (
        sum(_blob(points, *ventricle) for ventricle in ventricles) + 0.15 * sulci.clip(0)
    ).clip(0, 0.95)
    axial, radial = (
        level * (1 + variation * (_waves(points, rng, 40) + 0.3 * rng.normal()))
        for level in (1.6e-3, 0.4e-3)
    )
    radial = radial * (1 + lesion * _blob(points, LESION, 14))
    directions = np.tile(spiral_directions(scanner.directions), (len(scanner.shells), 1))
    directions = np.vstack([np.zeros((2, 3)), directions])
    bvals = np.r_[0, 0, np.repeat(scanner.shells, scanner.directions)]
    cosines = fibres(points) @ (head[:3, :3] / np.cbrt(np.linalg.det(head))).T @ directions.T
    weights = (scanner.gain + scanner.tilt * y[mask])[:, None] * bvals
    tissue = np.exp(-weights * (radial[:, None] + (axial - radial)[:, None] * cosines**2))
    signal = np.zeros((*scanner.shape, len(bvals)), np.float32)
    signal[mask] = (1 - water[:, None]) * tissue + water[:, None] * np.exp(-3e-3 * weights)
    real, imaginary = scanner.noise * rng.standard_normal((2, *signal.shape), np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    nib.save(
        nib.Nifti1Image(1000 * np.hypot(signal + real, imaginary), scanner.affine),
        folder / "dwi.nii",
    )
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), scanner.affine), folder / "mask.nii")
    fsl = directions @ scanner.axes[:3, :3] * [-np.linalg.det(scanner.axes), 1, 1]
    np.savetxt(folder / "bvec", fsl.T)
    np.savetxt(folder / "bval", bvals[None], "%d")
    return folder


def start_study(folder, people, masks=True):
    """``people`` holds the columns of each scan, whose files are in a folder of its name."""
    table = pd.DataFrame.from_dict(people, orient="index").rename_axis("participant_id")
    table.to_csv(folder / "participants.tsv", sep="\t")
    names = {"dwi": "dwi.nii", "bval": "bval", "bvec": "bvec"} | (
        {"mask": "mask.nii"} if masks else {}
    )
    files = {role: table.index + f"/{name}" for role, name in names.items()}
    pd.DataFrame(files, table.index).to_csv(folder / "manifest.tsv", sep="\t")
    inputs = "--manifest", folder / "manifest.tsv", "--participants", folder / "participants.tsv"
    command("init", folder / "study", *inputs, "--force")
    return folder / "study"


def files_of(folder, mask=True):
    return DwiFiles(
        *(folder / name for name in ("dwi.nii", "bval", "bvec", "mask.nii")[: 3 + mask])
    )


def resample(study, *options, status=0):
    return command("resample-healpix", "--study", study, "--jobs", 1, *options, status=status)


def resample_one(files, out, *options, status=0):
    named = [word for role, path in files.paths.items() for word in (f"--{role}", path)]
    return command("resample-healpix", *named, "--out", out, *options, status=status)


def signals_of(study):
    return open_scans(Workspace.open(study, Executor(1)))


def learn(signals, held_out=()):
    """The preprocessing of a model that is trained on all the other scans."""
    return signals.learn(signals.scans - {*held_out}, held_out)


def transform_of(study, scan):
    """From the template's world to the scan's, as its sidecar has it."""
    return np.array(read_sidecar(study / "signals" / scan / RECORD)["transform"])


def principal_directions(ratios, directions):
    """And FA, of tensors that DIPY fits to attenuations (voxels, directions)."""
    table = gradient_table(np.r_[0, [1000] * len(directions)], bvecs=np.r_[[[0, 0, 0]], directions])
    fit = TensorModel(table, fit_method="OLS").fit(np.c_[np.ones(len(ratios)), ratios.clip(0.01)])
    return fit.evecs[..., 0], fit.fa


def stored_directions(coefficients, order):
    """`principal_directions` of stored coefficients (harmonics, voxels)."""
    pixels = pixel_directions()[:96]
    return principal_directions((harmonics(pixels, order) @ coefficients).T, pixels)


def degrees_apart(first, second):
    return np.degrees(np.arccos(np.abs((first * second).sum(-1)).clip(0, 1)))

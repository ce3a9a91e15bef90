"""fit-tensors against MRtrix and DIPY, and bundle-seq against DIPY's afq_profile.

Our side is the whole command, with its start-up, hashes and sidecars. The peers get one process
per core, which suits them better than threads do, and DIPY's start-up is not counted.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from dipy.stats.analysis import afq_profile
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.timing import Cost, command_cost, program_cost
from benchmarks.trees import WHOLE_BRAIN, init_linked, link_subjects, simulate_subjects
from dmri_dcnn.diffusion.tensors import fit_tensors
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.images import read_mask, read_voxels, write_image
from dmri_dcnn.settings import GradientSettings

_DWI, _MASK = "dmri/dwi.nii.gz", "dlabel/diff/aparc+aseg_mask.bbr.nii.gz"
_AIR = (20, 12, 3)
"""Voxels on each side of the brain, for a field of view of 112 x 112 x 70."""

_MRTRIX_FITS = {"its default": "", "its quickest weighted fit": "-iter 0"}
_MRTRIX = f"""
cd "$0" && out="$1/$(basename "$0")" && mkdir -p "$out" &&
dwi2tensor -quiet -nthreads 0 $2 -fslgrad dmri/bvecs dmri/bvals -mask {_MASK} \
    {_DWI} "$out/tensor.nii.gz" &&
tensor2metric -quiet -nthreads 0 -mask {_MASK} -modulate none "$out/tensor.nii.gz" \
    -fa "$out/fa.nii.gz" -adc "$out/md.nii.gz" -ad "$out/ad.nii.gz" -rd "$out/rd.nii.gz" \
    -vector "$out/v1.nii.gz"
"""


def _store_as(subject: Path, dtype: type) -> None:
    """Surround the brain with noise, as a scanner does. Floats get fractions, as after eddy."""
    rng, margins = np.random.default_rng(0), [(width, width) for width in _AIR]
    dwi, mask = nib.load(subject / _DWI), nib.load(subject / _MASK)
    signal, brain, affine = np.asarray(dwi.dataobj, np.float32), mask.get_fdata() > 0, dwi.affine
    if brain.shape == WHOLE_BRAIN.shape:
        signal, brain = np.pad(signal, [*margins, (0, 0)]), np.pad(brain, margins)
        signal[~brain] = rng.rayleigh(33, signal[~brain].shape)
        affine = affine @ nib.affines.from_matvec(np.eye(3), np.negative(_AIR))
    signal += rng.random(signal.shape, np.float32)
    nib.save(nib.Nifti1Image(signal.astype(dtype), affine), subject / _DWI)  # zlib, as is usual
    write_image(subject / _MASK, brain.astype(np.uint8), affine)


def _row(what: str, theirs: Cost, ours: Cost, scans: int) -> None:
    cells = (
        f"{theirs[index] / scans:.2f} s | {ours[index] / scans:.2f} s | "
        f"{theirs[index] / ours[index]:.1f}x"
        for index in range(2)
    )
    print(f"| {what} | {' | '.join(cells)} |", flush=True)


def against_mrtrix(study: Path, subjects: list[Path], jobs: int, label: str) -> None:
    out, listed = study / "mrtrix", study / "subjects.txt"
    listed.write_text("".join(f"{subject}\n" for subject in subjects))
    ours = command_cost("fit-tensors", "--study", study, "--jobs", jobs)
    for fit, options in _MRTRIX_FITS.items():
        each = "sh", "-c", _MRTRIX, "@", out, options
        theirs = program_cost(["xargs", "-a", listed, "-P", jobs, "-I@", *each])
        first, second = (
            nib.as_closest_canonical(nib.load(root / subjects[0].name / "fa.nii.gz")).get_fdata()
            for root in (out, study / "tensors")
        )
        assert np.median(np.abs(first - second)[second > 0]) < 0.005, "the FA maps differ"
        _row(f"fit-tensors against MRtrix, {fit}, {label}", theirs, ours, len(subjects))
        shutil.rmtree(out)


def _profiles(task: tuple[Path, Path]) -> float:
    """DIPY's quickest way: no weights, no reorientation, and as many nodes as we took."""
    subject, tensors = task
    began, image = time.process_time(), nib.load(tensors)
    components = image.get_fdata()[..., 0, :]
    for path in subject.glob("dpath/*/path.pd.trk"):
        bundle = nib.streamlines.load(path).streamlines
        for index in range(6):
            afq_profile(components[..., index], bundle, image.affine)
    return time.process_time() - began


def against_afq_profile(study: Path, subjects: list[Path], jobs: int) -> None:
    ours = command_cost("bundle-seq", "--study", study, "--nodes", 100, "--jobs", jobs)
    # Two scans tell its time per scan. It is credited with perfect use of every core.
    tasks = [(scan, study / "tensors" / scan.name / "tensor.nii.gz") for scan in subjects[:2]]
    cpu_seconds = np.mean([*map(_profiles, tasks)]) * len(subjects)
    theirs = Cost(cpu_seconds / jobs, cpu_seconds, np.nan)
    _row(f"bundle-seq against afq_profile, {len(subjects)} scans", theirs, ours, len(subjects))


def against_dipy_wls(subject: Path) -> None:
    """Both sides fit the same voxels from memory, and give eigenvalues and principal axes."""
    files = DwiFiles(subject / _DWI, subject / "dmri/bvals", subject / "dmri/bvecs")
    gradients, grid = read_gradients(files, GradientSettings())
    signal = read_voxels(files.dwi, read_mask(subject / _MASK, grid))
    by_voxel = np.ascontiguousarray(signal.T)
    began = time.process_time()
    table = gradient_table(gradients.bvals, bvecs=gradients.directions)
    theirs = TensorModel(table, fit_method="WLS").fit(by_voxel)
    between = time.process_time()
    ours = fit_tensors(signal, gradients)
    micros = 1e6 * np.diff([began, between, time.process_time()]) / len(by_voxel)
    difference = np.abs(ours.components - theirs.lower_triangular()).max()
    print(
        f"WLS per voxel: DIPY {micros[0]:.1f} µs, ours {micros[1]:.2f} µs, "
        f"{micros[0] / micros[1]:.1f}x; largest difference {difference:.0e} mm²/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=cpu_count())
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| Per scan | Peer | Ours | Ratio | Peer's CPU | Our CPU | Ratio |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        originals = simulate_subjects(Path(scratch), WHOLE_BRAIN, 2, options.seed)
        for dtype in (np.int16, np.float32):
            for subject in originals:
                _store_as(subject, dtype)
            study = Path(scratch) / dtype.__name__
            subjects = link_subjects(study, originals, options.scans)
            init_linked(study)
            against_mrtrix(study, subjects, options.jobs, dtype.__name__)
        against_afq_profile(study, subjects, options.jobs)
        study = Path(scratch) / "larger"
        subjects = link_subjects(study, originals, 5 * options.scans)
        init_linked(study)
        command_cost("fit-tensors", "--study", study)
        against_afq_profile(study, subjects, options.jobs)
        against_dipy_wls(subjects[0])


if __name__ == "__main__":
    main()

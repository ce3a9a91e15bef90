"""One cohort, laid out in every way, gives the same sequences."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from tests.inputs.builders import (
    FSL_SIGNS,
    ORDERS,
    SIGNS,
    assert_same_sequences,
    describe_dataset,
    init,
    reoriented,
    save_bundle,
    save_image,
    sequences,
    tracts_of,
    write,
)
from tests.support import SMALL_PROTOCOL, command, init_tracula

BVALS, DIRECTIONS = SMALL_PROTOCOL.gradients
MASK = "dlabel/diff/aparc+aseg_mask.bbr.nii.gz"


def save_scan(subject, axes, signs, stem, mask):
    stem.parent.mkdir(parents=True)
    image = reoriented(subject / "dmri" / "dwi.nii.gz", axes)
    nib.save(image, f"{stem}.nii.gz")
    nib.save(reoriented(subject / MASK, axes), stem.with_name(mask))
    np.savetxt(f"{stem}.bval", BVALS[None], fmt="%g")
    np.savetxt(f"{stem}.bvec", (DIRECTIONS * signs).T, fmt="%.6f")
    return image


@pytest.mark.parametrize("with_world_table", [True, False])
def test_qsiprep_with_tck(tmp_path, subjects, reference, with_world_table):
    root = tmp_path / "bids" / "derivatives"
    describe_dataset(root / "qsiprep", "qsiprep")
    for subject in subjects:
        start = f"{subject.name}_space-ACPC_desc"
        stem = root / "qsiprep" / subject.name / "dwi" / f"{start}-preproc_dwi"
        save_scan(subject, "LPS", SIGNS["LPS"], stem, f"{start}-brain_mask.nii.gz")
        if with_world_table:
            np.savetxt(f"{stem}.b", np.column_stack([DIRECTIONS, BVALS]))
        for name, lines in tracts_of(subject).items():
            save_bundle(root / "tractseg" / subject.name / "TOM_trackings" / f"{name}.tck", lines)
    log = init(tmp_path / "study", "bids", root / "qsiprep", tmp_path / "participants.tsv").stderr
    assert ("world (RAS) axes" if with_world_table else "the voxel axes") in log
    assert_same_sequences(sequences(tmp_path / "study")[0], reference)


def test_manifest_with_trx(tmp_path, subjects, reference):
    rows = ["participant_id,dwi,bval,bvec,mask,bundles"]
    for subject in subjects:
        name, stem = subject.name, tmp_path / "lab" / subject.name / "dwi"
        image = save_scan(subject, "RAS", FSL_SIGNS["RAS"], stem, "mask.nii")
        for tract, lines in tracts_of(subject).items():
            save_bundle(stem.parent / "tracts" / f"{tract}.trx", lines, image)
        files = "dwi.nii.gz", "dwi.bval", "dwi.bvec", "mask.nii", "tracts"
        rows.append(",".join([name, *(f"{name}/{file}" for file in files)]))
    manifest = write(tmp_path / "lab" / "scans.csv", "\n".join(rows))
    init(tmp_path / "study", "manifest", manifest, tmp_path / "participants.tsv")
    assert_same_sequences(sequences(tmp_path / "study")[0], reference)


def test_manifest_with_fitted_tensors(tmp_path, subjects, reference):
    init_tracula(tmp_path / "ours", tmp_path)
    command("fit-tensors", "--study", tmp_path / "ours", "--jobs", 1)
    rows = []
    for subject, writer in zip(subjects, ["fsl", "mrtrix", "dipy", "dmri-dcnn"], strict=True):
        path = tmp_path / "ours" / "tensors" / subject.name / "tensor.nii.gz"
        if writer != "dmri-dcnn":
            image = reoriented(path, "LPS")
            tensors = image.get_fdata()[:, :, :, 0][..., [[0, 1, 3], [1, 2, 4], [3, 4, 5]]]
            signs = np.ones(3) if writer == "mrtrix" else FSL_SIGNS["LPS"]
            data = (tensors * np.outer(signs, signs))[..., *ORDERS.get(writer, ORDERS["nifti"])]
            path = save_image(subject / "tensor.nii", data, image.affine)
        for tract, lines in tracts_of(subject).items():
            save_bundle(subject / "tck" / f"{tract}.tck", lines)
        rows.append((subject.name, path, writer, subject / "tck"))
    columns = ["participant_id", "tensor", "tensor_format", "bundles"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "scans.csv", index=False)
    init(tmp_path / "study", "manifest", tmp_path / "scans.csv", tmp_path / "participants.tsv")
    stored, log = sequences(tmp_path / "study")
    assert_same_sequences(stored, reference)
    assert "different programs" in log
    assert "cannot adjust" in log
    assert "dwi as well" in command("fit-odfs", "--study", tmp_path / "study", status=1).stderr

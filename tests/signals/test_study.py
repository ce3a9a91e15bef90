"""Resampling a study of aligned scans, and what a classifier gets from it."""

import pickle
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.healpix import harmonics, pixel_directions
from dmri_dcnn.pipelines.classify.scan_dataset import preprocess_new
from tests.signals.conftest import SITES
from tests.signals.phantoms import (
    files_of,
    learn,
    pose,
    resample,
    resample_one,
    signals_of,
    write_scan,
)

OSLO = SITES["Oslo"]


def test_the_stored_scan_is_the_one_scan_result_cropped_to_the_brain(study):
    resample(study, "--aligned")
    signals = pickle.loads(pickle.dumps(signals_of(study)))
    learned = learn(signals)
    stored, affine = signals.load(learned, "bern1"), learned[0]["space"]["affine"]
    resample_one(files_of(study.parent / "bern1"), study / "one.nii")
    whole = nib.load(study / "one.nii")
    first = np.linalg.solve(whole.affine, affine)[:3, 3].round().astype(int)
    box = whole.get_fdata()[tuple(map(slice, first, first + stored.shape[1:]))]
    assert stored.dtype == np.float32 and len(stored) == 28
    assert box.sum() == pytest.approx(whole.get_fdata().sum())
    assert np.abs(stored.T @ harmonics(pixel_directions(), 6).T - box.swapaxes(0, 2)).max() < 1e-3
    assert (study / "signals/bern1/signal.npz").stat().st_size < stored.nbytes / 4


def test_only_what_has_changed_is_redone_and_the_key_follows(study):
    with pytest.raises(InputError, match="resample-healpix"):
        signals_of(study)
    resample(study, "--aligned", "--order", 4)
    key = signals_of(study).key
    assert "Resampling" not in resample(study, "--aligned", "--order", 4).output
    write_scan(study.parent / "oslo0", OSLO, seed=99)
    assert "1 done, 11 up to date" in resample(study, "--aligned", "--order", 4).output
    keys = {key, signals_of(study).key}
    settings = study / "study.toml"
    settings.write_text('bvec_convention = "world"\n' + settings.read_text())
    signals = signals_of(study)
    assert len({*keys, signals.key}) == 3 and signals.resampled.recipe.order == 4


def test_shards_give_what_one_run_does(study):
    for shard in ("1/2", "2/2"):
        assert "6 done" in resample(study, "--aligned", "--shard", shard).output
    assert not (study / "resampling.tsv").exists()
    assert "Resampling" not in resample(study, "--aligned").output


UNFIT = {
    "too few directions: 20": replace(OSLO, directions=20),
    "no shell at b = 1000, only at b = 2000": replace(OSLO, shells=(2000,)),
    "another grid": replace(OSLO, axes=pose(shift=(3, 0, 0)) @ OSLO.axes),
}


def test_scans_that_do_not_fit_are_named_in_a_study_and_for_a_model(study):
    for number, scanner in enumerate(UNFIT.values()):
        write_scan(study.parent / f"bern{number}", scanner, seed=1)
    assert "3 scan(s) failed" in resample(study, "--aligned", status=1).output
    signals = signals_of(study)
    assert len(signals.scans) == 9
    for number, message in enumerate(UNFIT):
        assert message in signals.failures[f"bern{number}"]
        files = files_of(study.parent / f"bern{number}")
        with pytest.raises(InputError, match=message):
            preprocess_new(learn(signals), files, None)


def test_a_mistaken_shell_leaves_the_study_as_it_was(study):
    resample(study, "--aligned")
    assert "no shell at b = 100," in resample(study, "--aligned", "--shell", 100, status=1).output
    assert len(signals_of(study).scans) == 12


def test_a_new_scan_without_a_mask_gets_the_models(study):
    resample(study, "--aligned")
    learned = learn(signals := signals_of(study))
    new = preprocess_new(learned, files_of(study.parent / "oslo2", mask=False), None)
    assert np.allclose(new, signals.load(learned, "oslo2"), rtol=2e-3, atol=1e-6)


def test_a_head_that_lies_elsewhere_on_the_grid_is_warned_of(study):
    write_scan(study.parent / "oslo3", OSLO, 1, pose(shift=(0, 45, 0)))
    assert "check the alignment of: oslo3." in resample(study, "--aligned").output


def test_a_damaged_store_is_not_read(study):
    resample(study, "--aligned")
    signals, path = signals_of(study), study / "signals/oslo0/signal.npz"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        signals.load(learn(signals), "oslo0")

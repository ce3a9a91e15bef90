"""RISH harmonisation: what it removes, what it keeps, what it learns from, and when it refuses."""

import json

import numpy as np
import pytest
from safetensors.numpy import load, save

from benchmarks import harmonization
from dmri_dcnn.diffusion.rish import learn_scales, site_means
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.classify.scan_dataset import preprocess_new
from tests.signals.conftest import SITES
from tests.signals.phantoms import files_of, learn, resample, signals_of, start_study, write_scan
from tests.support import command, read_tsv

CONTROLS = "--reference", "control"


def harmonize(study, *options, status=0):
    columns = "--site", "site", "--group", "dx"
    return command("harmonize", "--study", study, "--jobs", 1, *columns, *options, status=status)


def resampled(folder, people):
    study = start_study(folder, people)
    resample(study, "--aligned")
    return study


def test_site_is_hidden_in_held_out_scans_and_a_planted_effect_is_kept(tmp_path):
    study = harmonization.write_sites(tmp_path, seed=0, references=20, per_group=20)
    raw, table, affine = harmonization.rish_maps(study, [])
    references = list(table.index[table["role"] == "reference"])
    before, after = (
        harmonization.measure(maps, table, affine, references)
        for maps in (raw, harmonization.harmonized(study, references))
    )
    # By chance, 80 scans give up to 66% once in 500 times.
    assert before["site, %"] > 95 and after["site, %"] < 66
    assert after["diagnosis, %"] > 85
    assert after["planted effect, %"] == pytest.approx(before["planted effect, %"], rel=0.02)
    assert after["variance, references / others"] > 0.95


def _scales(gains, people=8):
    rng, brain = np.random.default_rng(0), np.ones((20, 20, 20), bool)
    sites = [
        site_means(
            [MaskedSignal(gain * rng.normal(1, 0.1, brain.shape)[brain][None], brain)]
            for _ in range(people)
        )
        for gain in gains
    ]
    return learn_scales(sites, np.full(3, 2.0))[:, 0].astype(float)


def test_the_references_own_noise_stays_out_of_the_maps():
    # Voxel by voxel, the ratio would scatter by 5%.
    scales = _scales([1, 1.2, 0.9])
    assert np.allclose(scales[0] / scales[1], 1.2, rtol=0.01)
    assert np.allclose(scales[0] / scales[2], 0.9, rtol=0.01)


def test_a_local_difference_between_sites_is_followed():
    gain = 1 + 0.4 * np.exp(-((np.indices((20, 20, 20)) - 10) ** 2).sum(0) / 18)
    scales = _scales([1, gain.ravel()])
    assert np.abs(scales[0] / scales[1] / gain - 1).max() < 0.08


def test_maps_never_depend_on_held_out_scans_or_their_people(two_sites):
    folder, people = two_sites
    people = {name: row | {"person_id": name} for name, row in people.items()}
    people["oslo5"]["person_id"] = "oslo0"
    study = resampled(folder, people)
    harmonize(study, *CONTROLS)

    def scales(*held_out):
        return learn(signals_of(study), held_out)[1]["scales"]

    earlier, everyone = scales("oslo5", "bern1"), scales()
    for name in ("oslo0", "oslo4", "oslo5", "bern1"):
        write_scan(folder / name, SITES["Oslo"], seed=77, lesion=2)
    assert np.array_equal(scales("oslo5", "bern1"), earlier)
    assert not np.array_equal(scales(), everyone)
    with pytest.raises(InputError, match="Bern has 0 outside the held-out scans"):
        scales(*(name for name in people if "bern" in name))


def test_a_stored_model_harmonises_a_new_scan_alike(two_sites):
    study = resampled(*two_sites)
    harmonize(study, *CONTROLS)
    signals, files = signals_of(study), files_of(study.parent / "bern0")
    description, arrays = learned = learn(signals, ["bern0"])
    stored = json.loads(json.dumps(description)), load(save(arrays))
    assert description["site_column"] == "site"
    assert np.array_equal(preprocess_new(stored, files, "bern"), signals.load(learned, "bern0"))
    for site, message in {None: "is not given", "Rome": "knows Bern, Oslo but not 'Rome'"}.items():
        with pytest.raises(InputError, match=message):
            preprocess_new(stored, files, site)


def test_it_is_summarised_and_can_be_switched_off(two_sites):
    study = resampled(*two_sites)
    plain = signals_of(study)
    harmonize(study, *CONTROLS)
    table = read_tsv(study / "harmonization/summary.tsv").query("degree == 0")
    ratios = table.groupby("scans")[["rish_before", "rish_after"]].agg(
        lambda means: means.max() / means.min()
    )
    assert (ratios["rish_before"] > 1.1).all() and ratios["rish_after"]["references"] < 1.002
    keys = {plain.key, signals_of(study).key}
    harmonize(study, "--reference-ids", "oslo0,oslo1,oslo2,bern0,bern1,bern2")
    assert len({*keys, signals_of(study).key}) == 3
    command("harmonize", "--study", study, "--off")
    assert signals_of(study).key == plain.key
    assert learn(signals_of(study))[0]["site_column"] is None


def test_without_controls_the_only_shared_diagnosis_serves(two_sites):
    folder, people = two_sites
    for name, row in people.items():
        row["dx"] = "PD" if row["dx"] == "control" else {"Oslo": "AD", "Bern": "DLB"}[row["site"]]
        row["age"] = 60 if "oslo" in name else 72
    output = harmonize(resampled(folder, people)).output
    assert "have 'PD' in column 'dx': 4 at Bern, 4 at Oslo" in output
    assert "mean age differs between sites (72 at Bern, 60 at Oslo)" in output


def test_references_that_cannot_tell_site_from_diagnosis_are_refused(two_sites):
    folder, people = two_sites
    for name, row in people.items():
        row |= {"disease": name[0], "one": "x", "gappy": "" if name == "oslo1" else row["site"]}
    study = resampled(folder, people)
    refusals = {
        ("--group", "disease"): "cannot be told apart",
        (): "Name the references",
        ("--reference", "patient"): "Bern has 2, Oslo has 2",
        ("--reference", "healthy"): "holds control, patient",
        ("--reference", "one=x"): "The references differ in 'dx'",
        ("--reference-ids", "oslo0,oslo1,oslo2,bern3,bern4,bern5"): "Bern has 1 control, 2 patient",
        ("--reference-ids", "oslo0,rome1"): "reference ID rome1",
        ("--site", "one", *CONTROLS): "nothing to harmonise",
        ("--site", "gappy", *CONTROLS): "empty for oslo1",
    }
    for options, message in refusals.items():
        assert message in harmonize(study, *options, status=1).output
    assert signals_of(study).references is None

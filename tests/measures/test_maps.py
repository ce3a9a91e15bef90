"""Measures from images: a manifest's map_ columns, and QSIRecon's maps."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.bids import find_scans
from tests.inputs.builders import affine_for, init, save_bundle, save_image, tracts_of, write
from tests.inputs.test_bids import pyafq, qsiprep
from tests.report.reading import Page
from tests.support import analyse, command, read_tsv

SHAPE = (12, 12, 24)
GRID = affine_for("LAS", SHAPE)
FINE = (20, 20, 36), affine_for("RAS", (20, 20, 36), 1.5)
HEIGHTS = np.linspace(-9, 23, 9)
"""Of the nodes of a straight bundle along z, in mm."""


def field(function, shape=SHAPE, affine=GRID):
    """An image, and its affine, of a function of the world's x, y and z."""
    places = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return function(*np.moveaxis(places, -1, 0)), affine


def study_of(folder, count=4, **maps):
    """A study of maps alone. Each of ``maps`` gives an image from the scan's number."""
    rows = []
    for number in range(count):
        name = f"s{number}"
        lines = [[(3 + x, -5 + y, z) for z in HEIGHTS] for x in range(-3, 4) for y in range(-3, 4)]
        save_bundle(folder / name / "cst.tck", np.array(lines)[:, :: -1 if number == 1 else 1])
        rows.append({"participant_id": name, "group": "ab"[number % 2], "bundles": name})
        for measure, make in maps.items():
            rows[-1][f"map_{measure}"] = save_image(folder / name / f"{measure}.nii", *make(number))
    manifest = write(folder / "manifest.csv", pd.DataFrame(rows).to_csv(index=False))
    init(folder / "study", "manifest", manifest, manifest)
    return folder / "study"


def exported(study, *options):
    command("bundle-seq", "--study", study, "--nodes", len(HEIGHTS), "--jobs", 1, *options)
    command("export", "--study", study, "--out", study / "x.tsv", "--jobs", 1, *options)
    return read_tsv(study / "x.tsv")


def test_a_linear_field_is_read_at_its_place_on_any_grid(tmp_path):
    study = study_of(
        tmp_path,
        a=lambda n: field(lambda x, y, z: z + 0.5 * x + n),
        b=lambda n: field(lambda x, y, z: -z + 0.5 * y, *FINE),
    )
    table = exported(study)
    heights = table["z"].to_numpy() - table["z"].mean() + HEIGHTS.mean()
    inner, number = table["nodeID"].between(1, 7), table["subjectID"].str[1].astype(int)
    np.testing.assert_allclose(table["a"][inner], (heights + 1.5 + number)[inner], atol=0.3)
    np.testing.assert_allclose(table["b"][inner], (-heights - 2.5)[inner], atol=0.3)


@pytest.mark.parametrize("grid", [(SHAPE, GRID), FINE])
def test_zeros_are_values_unless_the_measure_cannot_be_zero(tmp_path, grid):
    def edged(value, outside):
        return lambda _: field(lambda x, y, z: np.where(x > 5, outside, value), *grid)

    maps = {"fw": edged(1, 0), "md": edged(0.8, 0), "odi": edged(-2, np.nan)}
    table = exported(study_of(tmp_path, **maps), "--measures", "fw,md,odi")
    assert table["fw"].between(0.6, 0.9).all()
    np.testing.assert_allclose(table[["md", "odi"]], [[8e-4, -2]] * len(table), rtol=1e-6)


def test_a_mask_gives_the_grid_and_a_map_need_only_cover_the_bundles(tmp_path):
    cropped = (8, 8, 30), affine_for("RAS", (8, 8, 30), 1.5)
    study = study_of(tmp_path, a=lambda _: field(lambda x, y, z: np.where(x < 6, -1, 9), *cropped))
    mask = save_image(tmp_path / "mask.nii", *field(lambda x, y, z: x < 5))
    manifest = tmp_path / "manifest.csv"
    write(manifest, pd.read_csv(manifest).assign(mask=mask).to_csv(index=False))
    command("check", "--study", study, "--jobs", 1)
    np.testing.assert_allclose(exported(study)["a"], -1)


def test_a_changed_map_is_sampled_again(tmp_path):
    study = study_of(tmp_path, a=lambda _: field(lambda x, y, z: z))
    before = exported(study)["a"]
    save_image(tmp_path / "s0" / "a.nii", *field(lambda x, y, z: z + 1))
    np.testing.assert_allclose(exported(study)["a"] - before, [1] * 9 + [0] * 27, atol=1e-5)


def test_faulty_maps_are_named(tmp_path):
    study = study_of(
        tmp_path,
        8,
        flat=lambda _: field(lambda x, y, z: 0 * z + 0.3),
        far=lambda _: (np.ones(SHAPE), nib.affines.from_matvec(np.eye(3), [99, 0, 0])),
        vectors=lambda _: (np.ones((*SHAPE, 3)), GRID),
        empty=lambda _: field(lambda x, y, z: np.nan * z),
    )
    for name, said in {
        "flat": "the same values of flat",
        "far": "far.nii does not cover",
        "vectors": "vectors.nii has shape",
        "empty": "has no value of empty",
    }.items():
        options = "--group", "group", "--measures", name, "--jobs", 1
        assert said in command("run", "--study", study, *options, status=1).stderr


def test_maps_alone_are_tested_and_described(tmp_path, figures):
    noise = np.random.default_rng(0).normal(size=(12, *SHAPE))
    study = study_of(tmp_path, 12, ICVF=lambda n: (noise[n] - 2 * (n % 2), GRID))
    pvalues, _ = analyse(study, "--group", "group", "--permutations", 500)
    assert pvalues.loc["cst", "p"] < 0.05
    methods = Page(study / "out").text["methods-text"]
    assert "map of ICVF" in methods and "tensor" not in methods


def test_maps_beside_series(small_tree, tmp_path, figures):
    rows = read_tsv(small_tree / "participants.tsv").set_index("participant_id")
    for name in rows.index:
        subject = small_tree / "tracula" / name
        dwi = nib.load(subject / "dmri" / "dwi.nii.gz")
        save_bundle(tmp_path / name / "cst.tck", tracts_of(subject)["lh.cst"])
        values = np.random.default_rng(int(name[-2:])).normal(-5, 1, dwi.shape[:3])
        rows.loc[name, "map_chi"] = str(save_image(tmp_path / f"{name}.nii", values, dwi.affine))
        for column, end in {"dwi": "nii.gz", "bval": "bvals", "bvec": "bvecs"}.items():
            rows.loc[name, column] = str(subject / "dmri" / f"dwi.{end}")
    rows.loc[rows.index[0], "map_chi"] = ""
    manifest = write(tmp_path / "manifest.csv", rows.assign(bundles=rows.index).to_csv())
    init(study := tmp_path / "study", "manifest", manifest, manifest)
    alone, log = analyse(study, "--group", "group", "--test", "profile")
    assert alone.loc["cst", "n"] == 8 and "leaving aside chi" in log
    checked = command("check", "--study", study, "--measures", "chi", "--jobs", 1)
    assert f"{rows.index[0]} will be left out, for having no map of chi" in checked.stdout
    both, log = analyse(study, "--group", "group", "--measures", "tensor,chi")
    assert both.loc["cst", "n"] == 7 and "it has no map of chi" in log
    assert both.loc["cst", "chi_mean_patient"] == pytest.approx(-5, abs=0.3)
    assert both.loc["cst", "rd_mean_patient"] > 1.05 * both.loc["cst", "rd_mean_control"]
    assert (
        "mean of the tensors and the weighted mean of" in Page(study / "out").text["methods-text"]
    )


def qsirecon(root, pipeline, session, *names, space="ACPC"):
    folder = root / "derivatives" / f"qsirecon-{pipeline}" / "sub-1" / f"ses-{session}" / "dwi"
    start = f"sub-1_ses-{session}_space-{space}"
    return [write(folder / f"{start}_{name}_dwimap.nii.gz", "") for name in names]


@pytest.mark.parametrize("top", ["derivatives", "elsewhere"])
def test_qsirecon_maps_are_named_and_matched_to_their_scans(tmp_path, top):
    root, series = tmp_path / top / "qsirecon", tmp_path / top / "qsiprep"
    for session in "12":
        qsiprep(series, "sub-1", session)
        pyafq(afq := root / "derivatives" / "qsirecon-PYAFQ", "sub-1", session)
    names = {
        "odi": "model-noddi_param-od",
        "icvf": "model-noddi_param-icvf",
        "icvf_modulated": "model-noddi_param-icvf_desc-modulated",
        "dki_fa": "model-dki_param-fa",
        "dki_mk": "model-dki_param-mk",
    }
    paths = qsirecon(root, "A", 1, *names.values())
    qsirecon(root, "A", 1, "model-noddi_param-direction", "stat-tsnr")
    for space in ("MNI152NLin2009cAsym", "T1w"):
        qsirecon(root, "A", 2, names["icvf"], space=space)
    (other,) = qsirecon(root, "B", 2, "model-msdki_param-mk")
    first, second = find_scans(series, afq if top == "elsewhere" else None)
    assert first.maps == {name: (path,) for name, path in zip(names, paths, strict=True)}
    assert second.maps == {"msdki_mk": (other,)}

    qsirecon(root, "B", 1, names["odi"])
    with pytest.raises(InputError, match=r"Both .*qsirecon-A.* and .*qsirecon-B.* hold odi"):
        find_scans(series, afq)[0].map("odi")

"""Inputs beyond the stated limits are refused, and a study's files can only be data."""

import gzip
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from benchmarks.cohorts import as_bundle, as_table, tensor_sequences, write_tables
from dmri_dcnn import limits
from dmri_dcnn.errors import InputError, UnusableBundleError
from dmri_dcnn.io.formats.images import read_voxels
from dmri_dcnn.io.formats.tables import read_table
from dmri_dcnn.io.formats.tractograms import read_streamlines
from dmri_dcnn.io.store.footprints import read_footprints
from dmri_dcnn.io.store.samples import read_samples
from dmri_dcnn.io.store.sequences import read_bundle, write_sequences
from dmri_dcnn.io.store.sidecars import fingerprint
from dmri_dcnn.stats.design import DesignSpec, build_design
from tests.inputs.builders import save_bundle, save_series
from tests.support import command

IMAGE = nib.Nifti1Image(np.zeros((3, 3, 3), np.float32), np.eye(4))
LINES = [np.zeros((1000, 3))] * 3


@pytest.fixture
def lower(monkeypatch):
    """Brings a limit within reach of a small file."""
    return lambda name, most: monkeypatch.setattr(
        limits, name, replace(getattr(limits, name), most=most)
    )


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    for name, limit in vars(limits).items():
        if isinstance(limit, limits.Limit):
            shown = f"{limit.most // 10**9} GB" if "BYTES" in name else f"{limit.most:,}"
            assert f"| {shown} " in page, name


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((30000, 30000, 30000, 7), "27,000,000,000,000 voxels in a volume, and the limit is"),
        ((3, 3, 3, 20000), "20,000 volumes"),
        ((500, 500, 500, 100), "50,000,000,000 bytes of image data"),
        ((3, 3, 0, 7), "no NIfTI volume"),
    ],
)
def test_an_image_is_refused_by_its_header(tmp_path, shape, message):
    dwi, bval, bvec = save_series(tmp_path / "scan")
    header = nib.load(dwi).header
    header["dim"][1:5] = shape
    dwi.write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    files = "--dwi", dwi, "--bval", bval, "--bvec", bvec, "--out", tmp_path / "out"
    errors = command("fit-tensors", *files, status=1).stderr
    assert message in errors
    assert str(dwi) in errors


@pytest.mark.parametrize("fault", ["short", "checksum"])
def test_damage_beyond_the_volumes_wanted_is_found(tmp_path, fault):
    dwi = save_series(tmp_path / "scan")[0]
    packed = dwi.read_bytes()
    short = gzip.compress(gzip.decompress(packed)[:-4])
    dwi.write_bytes(short if fault == "short" else packed[:-8] + bytes(4) + packed[-4:])
    with pytest.raises(InputError, match="truncated"):
        read_voxels(dwi, np.array([0]), np.array([0]))


def test_a_trk_is_refused_by_its_header(tmp_path):
    path = save_bundle(tmp_path / "cst.trk", LINES, IMAGE)
    data = path.read_bytes()
    path.write_bytes(data[:988] + np.int32(10**9).tobytes() + data[992:])
    with pytest.raises(UnusableBundleError, match="1,000,000,000 streamlines"):
        read_streamlines(path)


@pytest.mark.parametrize("extension", [".trk", ".tck", ".trx", ".trk.gz", ".tck.gz"])
@pytest.mark.parametrize(("name", "most"), [("STREAMLINES", 2), ("TRACTOGRAM_BYTES", 30_000)])
def test_a_bundle_is_limited_by_its_unpacked_content(tmp_path, lower, extension, name, most):
    path = save_bundle(tmp_path / f"cst{extension}", LINES, IMAGE)
    assert len(read_streamlines(path)[1]) == 3
    lower(name, most)
    with pytest.raises(UnusableBundleError, match=f"the limit is {most:,}"):
        read_streamlines(path)


def test_a_table_is_refused_by_its_size(tmp_path, lower):
    with (tmp_path / "nodes.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES.most + 1)  # Sparse, so it takes no space.
    with zipfile.ZipFile(tmp_path / "people.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sharedStrings.xml", bytes(10**6))
    with pytest.raises(InputError, match="2,000,000,001 bytes"):
        read_table(tmp_path / "nodes.csv", any, "")
    lower("TABLE_BYTES", 10**5)
    with pytest.raises(InputError, match="1,000,000 bytes"):
        read_table(tmp_path / "people.xlsx", any, "")


@pytest.mark.parametrize(("name", "count"), [("SCANS", 6), ("BUNDLES", 2), ("NODES", 5)])
def test_a_study_may_reach_a_limit_but_not_pass_it(tmp_path, lower, name, count):
    bundles = dict.fromkeys("ab", tensor_sequences(np.random.default_rng(0), 6, 5))
    inputs = write_tables(tmp_path, bundles, as_table({"group": [0, 1] * 3}))
    lower(name, count)
    command("init", tmp_path / "at", *inputs)
    lower(name, count - 1)
    errors = command("init", tmp_path / "past", *inputs, status=1).stderr
    assert f"{count} {getattr(limits, name).unit}, and the limit is {count - 1}" in errors
    assert not (tmp_path / "past").exists()


def test_a_group_of_too_many_levels_is_refused():
    table = pd.DataFrame({"family": [f"f{number // 3}" for number in range(303)]})
    with pytest.raises(InputError, match="'family' has 101 levels"):
        build_design(table, DesignSpec("family"))


def test_too_many_permutations_are_bad_usage():
    count = limits.PERMUTATIONS.most + 1
    result = command("permtest", "--group", "a", "--permutations", count, status=2)
    assert "--permutations" in result.stderr


def _virtual(group, other, points):
    layout = h5py.VirtualLayout(points.shape, points.dtype)
    layout[:] = h5py.VirtualSource(other, "0/points", points.shape)
    group.create_virtual_dataset("points", layout)


@pytest.mark.parametrize(
    "store",
    [
        lambda group, other, _: group.update(points=h5py.ExternalLink(other, "0/points")),
        lambda group, other, points: group.create_dataset(
            "points", points.shape, float, external=[(other, 0, points.nbytes)]
        ),
        lambda group, _, points: group.create_dataset("points", data=points, compression="lzf"),
        lambda group, *_: group.create_dataset("points", (10**6, 10**6), float),
        _virtual,
    ],
    ids=["link", "external", "filter", "huge", "virtual"],
)
def test_sequences_cannot_lead_outside_their_file(tmp_path, store):
    bundle = as_bundle("cst", tensor_sequences(np.random.default_rng(0), 4, 5))
    for name in ("own.h5", "other.h5"):
        write_sequences(tmp_path / name, [bundle])
    with h5py.File(tmp_path / "own.h5", "a") as file:
        del file["0/points"]
        store(file["0"], str(tmp_path / "other.h5"), bundle.points)
    with pytest.raises(InputError, match="not as bundle-seq writes it"):
        read_bundle(fingerprint(tmp_path / "own.h5"), "cst")


@pytest.mark.parametrize(
    "read",
    [
        read_footprints,
        lambda path: read_samples(path, "a"),
        lambda path: read_bundle(fingerprint(path), "a"),
    ],
)
def test_a_pickle_in_place_of_a_stored_file_is_not_run(tmp_path, read):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "stored").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="stored"):
        read(tmp_path / "stored")
    assert not (tmp_path / "ran").exists()

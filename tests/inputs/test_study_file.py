"""study.toml as people edit it, and init's own checks."""

import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.study import read_study
from dmri_dcnn.pipelines.study.cohort import open_cohort
from dmri_dcnn.stats.design import DesignSpec
from tests.inputs.builders import init, participants, write

START = 'tracula = "tree"\nparticipants = "participants.csv"\n'
IDS = [f"sub-0{number}" for number in range(1, 7)]


@pytest.fixture
def folder(tmp_path):
    for name in IDS:
        for tract in ("lh.cst", "rh.cst"):
            write(tmp_path / "tree" / name / "dpath" / f"{tract}_avg16_syn_bbr" / "path.pd.trk", "")
    participants(tmp_path, IDS, icv=["1,500", "987", "990", "1,100", "1,200", "950"])
    return tmp_path


def cohort_with(folder, text):
    write(folder / "study.toml", text)
    return open_cohort(read_study(folder))


def test_exclusions_in_a_file_saved_by_notepad(folder):
    text = (
        START
        + 'bvec_convention = "Voxel"\nexclude = ["1"]\n[exclude_bundles]\nSUB-02 = ["lh.cst"]\n'
    )
    cohort = cohort_with(folder, "\ufeff" + text.replace("\n", "\r\n"))
    assert [scan.id for scan in cohort.scans] == IDS[1:]
    assert list(cohort.scans[0].bundles) == ["rh.cst"]
    assert cohort.scans[0].files.axes == "voxel"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('exclude = ["sub-77"]', "no scan has that ID"),
        ("exclude = [1]", "lists of quoted names"),
        ('excluded = ["sub-01"]', "'excluded' is not one of"),
        ('[exclude_bundles]\nsub-01 = ["cst"]', "excludes the bundle 'cst'"),
        ('bvec_convention = "dicom"', "one of fsl, voxel, world"),
        ('tensor_format = "fsl"', "no meaning for tracula"),
        ('bids = "tree"', "one of tracula"),
        ("suffix = avg16", "not valid TOML"),
    ],
)
def test_slips_are_never_ignored(folder, text, message):
    with pytest.raises(InputError, match=message):
        cohort_with(folder, START + text)


def test_column_in_doubt_stops_only_the_analyses_that_use_it(folder):
    cohort = cohort_with(folder, START)
    assert cohort.design(DesignSpec("Group")).levels == ["a", "b"]
    with pytest.raises(InputError, match="'1,500' in column 'icv' may or may not be thousands"):
        cohort.design(DesignSpec("group", covariates=("ICV",)))


@pytest.mark.parametrize(
    ("option", "message"), [("--bids", "exactly one"), ("--bundles", "no meaning with --tracula")]
)
def test_options_that_do_not_go_together(folder, option, message):
    arguments = folder / "s", "tracula", folder / "tree", folder / "participants.csv"
    assert message in init(*arguments, option, folder, status=2).stderr

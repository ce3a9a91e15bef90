"""Finding series and bundles in BIDS derivatives. The files' content plays no part."""

import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.bids import find_scans
from dmri_dcnn.io.store.study import read_study
from dmri_dcnn.pipelines.study.cohort import open_cohort
from dmri_dcnn.stats.design import DesignSpec
from tests.inputs.builders import init, participants, write


def qsiprep(root, person, session=None, more="", space="ACPC"):
    parts = [person, *([f"ses-{session}"] if session else [])]
    start = root.joinpath(*parts, "dwi", f"{'_'.join(parts)}{more}_space-{space}")
    for end in (".nii.gz", ".bval", ".bvec", ".b"):
        write(start.with_name(f"{start.name}_desc-preproc_dwi{end}"), "")
    write(start.with_name(f"{start.name}_desc-brain_mask.nii.gz"), "")


def pyafq(root, person, session):
    folder, start = root / person / f"ses-{session}" / "dwi", f"{person}_ses-{session}"
    write(folder / "tractography" / f"{start}_tractography.trk", "")
    write(folder / f"{start}_desc-bundles_tractography.trk", "")
    write(folder / "bundles" / f"._{start}_desc-Other_tractography.trk", "")
    return write(folder / "bundles" / f"{start}_desc-LeftArcuate_tractography.trk", "")


@pytest.mark.parametrize("given", [".", "derivatives", "derivatives/qsiprep"])
def test_each_session_gets_its_own_files(tmp_path, given):
    write(tmp_path / "sub-1" / "ses-1" / "dwi" / "sub-1_ses-1_dwi.nii.gz", "")
    visits = [("sub-1", "1"), ("sub-1", "10"), ("sub-10", "1")]
    for visit in visits:
        qsiprep(tmp_path / "derivatives" / "qsiprep", *visit)
    afq = tmp_path / "derivatives" / "qsirecon" / "derivatives" / "qsirecon-PYAFQ"
    bundles = [{"LeftArcuate": pyafq(afq, *visit)} for visit in visits]
    scans = find_scans(tmp_path / given)
    assert [(scan.person, scan.session) for scan in scans] == visits
    assert [scan.bundles for scan in scans] == bundles
    for scan in scans:
        assert scan.files.bvec.name == f"{scan.id}_space-ACPC_desc-preproc_dwi.b"
        assert scan.files.mask.name == f"{scan.id}_space-ACPC_desc-brain_mask.nii.gz"


def test_sessions_are_permuted_by_person_or_within_person(tmp_path):
    people = [f"sub-{number}" for number in range(4)]
    for person in people:
        for session in ("pre", "post"):
            qsiprep(tmp_path / "qsiprep", person, session)
    log = init(tmp_path / "s", "bids", tmp_path / "qsiprep", participants(tmp_path, people)).stderr
    assert "repeated scans of 4 people" in log
    assert "--bundles DIR" in log
    study = read_study(tmp_path / "s")
    between, within = (open_cohort(study).design(DesignSpec(name)) for name in ("group", "session"))
    assert between.unit.tolist() == within.blocks.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_naming_a_convention_selects_the_bvec(tmp_path):
    qsiprep(tmp_path / "qsiprep", "sub-1", space="T1w")
    table = participants(tmp_path, ["1"])
    init(tmp_path / "s", "bids", tmp_path / "qsiprep", table, "--bvec-convention", "fsl")
    files = open_cohort(read_study(tmp_path / "s")).scans[0].files
    assert (files.bvec.suffix, files.axes) == (".bvec", "fsl")


def test_several_series_must_be_chosen_from(tmp_path):
    for run in ("run-1", "run-10"):
        qsiprep(tmp_path, "sub-1", more=f"_{run}")
        write(tmp_path / "sub-1" / "dwi" / f"sub-1_{run}_bundle-cst_streamlines.tck", "")
    with pytest.raises(InputError, match=r"sub-1 has several series.*--suffix"):
        find_scans(tmp_path)
    (scan,) = find_scans(tmp_path, suffix="run-1")
    assert all("_run-1_" in path.name for path in (*scan.files.paths.values(), scan.bundles["cst"]))


def test_several_pipelines_must_be_chosen_from(tmp_path):
    root = tmp_path / "derivatives"
    qsiprep(root / "qsiprep", "sub-1", "1")
    pyafq(root / "afq", "sub-1", "1")
    wanted = write(root / "tractseg" / "sub-1" / "tractseg_output" / "TOM_trackings" / "CA.tck", "")
    arguments = tmp_path / "s", "bids", root / "qsiprep", participants(tmp_path, ["sub-1"])
    assert "Name one with --bundles" in init(*arguments, status=1).stderr
    init(*arguments, "--bundles", root / "tractseg")
    assert open_cohort(read_study(tmp_path / "s")).scans[0].bundles == {"CA": wanted}


def test_bundles_of_unknown_session_other_space_or_other_study_are_not_taken(tmp_path):
    for session in "12":
        qsiprep(tmp_path / "qsiprep", "sub-1", session)
    pyafq(tmp_path / "another-study", "sub-1", "1")
    assert not any(scan.bundles for scan in find_scans(tmp_path / "qsiprep"))
    write(tmp_path / "tracts" / "sub-1" / "cst.tck", "")
    write(tmp_path / "tracts" / "sub-1" / "ses-1" / "sub-1_space-MNI152_desc-af.tck", "")
    assert not any(scan.bundles for scan in find_scans(tmp_path / "qsiprep", tmp_path / "tracts"))


def test_raw_series_inherit_their_tables_and_draw_a_warning(tmp_path, caplog):
    write(tmp_path / "sub-1" / "dwi" / "sub-1_acq-a_dwi.nii", "")
    write(tmp_path / "acq-b_dwi.bval", "")
    bval = write(tmp_path / "dwi.bval", "")
    write(tmp_path / "dwi.bvec", "")
    bvec = write(tmp_path / "sub-1" / "sub-1_dwi.bvec", "")
    files = find_scans(tmp_path)[0].files
    assert (files.bval, files.bvec, files.axes) == (bval, bvec, "fsl")
    assert "without correction" in caplog.text


def test_folder_without_series(tmp_path):
    with pytest.raises(InputError, match="Give QSIPrep's output folder"):
        find_scans(tmp_path)


def test_a_later_pipeline_does_not_change_the_study(tmp_path):
    root = tmp_path / "derivatives"
    qsiprep(root / "qsiprep", "sub-1", "1")
    bundle = pyafq(root / "afq", "sub-1", "1")
    init(tmp_path / "s", "bids", tmp_path, participants(tmp_path, ["sub-1"]))
    write(root / "tractseg" / "sub-1" / "TOM_trackings" / "CA.tck", "")
    assert open_cohort(read_study(tmp_path / "s")).scans[0].bundles == {"LeftArcuate": bundle}

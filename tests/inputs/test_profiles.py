"""Profile tables from AFQ, pyAFQ, TractSeg and TRACULA."""

import numpy as np
import pandas as pd
import pytest

from dmri_dcnn.errors import InputError
from tests.inputs.builders import TENSOR, init, participants, read_profiles, sequences, write
from tests.support import analyse, command

IDS = [f"sub-{number:02d}" for number in range(1, 9)]
NODES = 12
_NOISE = np.exp(np.random.default_rng(0).normal(scale=0.02, size=(3, len(IDS), NODES)))
_LATER = np.linspace(1, 1.3, NODES)
AD, RD = 1.5e-3 * _NOISE[0] * _LATER, 5e-4 * _NOISE[1]
FA = 0.5 * _NOISE[2] * _LATER - 0.1 * (np.arange(len(IDS)) % 2)[:, None]
MEASURES = {"AD": AD, "RD": RD, "MD": (AD + 2 * RD) / 3, "FA": FA}


def long_table():
    keys = {"subjectID": np.repeat(IDS, NODES), "tractID": "CST_left"}
    values = {name.lower(): measure.ravel() for name, measure in MEASURES.items()}
    return pd.DataFrame(keys | {"nodeID": np.tile(range(NODES), len(IDS))} | values)


def save(path, table, **options):
    return write(path, table.to_csv(**{"index": False} | options))


def write_pyafq(root):
    for name, rows in long_table().groupby("subjectID"):
        table = rows.drop(columns="subjectID").rename(
            columns=lambda c: f"dti_{c}" * (len(c) == 2) or c
        )
        save(root / name / "dwi" / f"{name}_desc-profiles_tractography.csv", table, index=True)


def write_tractseg(root, measures=MEASURES, file="{id}/tractseg_output/Tractometry_{measure}.csv"):
    for measure in measures:
        for name, values in zip(IDS, MEASURES[measure], strict=True):
            path = root / file.format(id=name, measure=measure)
            save(path, pd.DataFrame({"CST_left": values}), sep=";", float_format="%.18e")


def write_stats(root, ids=IDS):
    for measure, values in MEASURES.items():
        for end, scaled in (("", 0.9 * values), ("_Avg", values)):
            rows = [ids, *scaled.T.astype(str)]
            text = "".join(" ".join(row) + " \n" for row in rows)
            write(root / f"lh.cst_AS.avg33_mni_bbr.{measure}{end}.txt", text)
    write(root / "lh.cst_AS.avg33_mni_bbr.inputs.txt", "/data/sub-01")


def write_pathstats(root, name, values, *, places=None, folder="lh.cst_avg16_syn_bbr", command=""):
    """``values`` has the columns AD, RD, MD and FA; the path runs along z, through ``places``."""
    places = range(len(values)) if places is None else places
    rows = (
        " ".join(map(str, [40, 50, z, *(0.9 * row), *row]))
        for z, row in zip(places, values, strict=True)
    )
    lines = [
        *("# Title Pathway Statistics", f"# cmdline dmri_pathstats {command}"),
        *(f"# subjectname {name}", "# pathwayname lh.cst", "# pathway start"),
        *("x y z AD RD MD FA AD_Avg RD_Avg MD_Avg FA_Avg", *rows, "# pathway end\n"),
    ]
    return write(root / name / "dpath" / folder / "pathstats.byvoxel.txt", "\n".join(lines))


def write_pathstats_tree(root):
    for name, values in zip(IDS, np.stack(list(MEASURES.values()), -1), strict=True):
        write_pathstats(root, name, values, command="--invox path.ref.txt")
        write_pathstats(root, name, 0.5 * values, folder="lh.cst_avg16_syn_bbr.v0")


FOLDERS = {
    "AFQ": lambda root: save(root / "nodes.csv", long_table()),
    "pyAFQ group": lambda root: save(
        root / "tract_profiles.csv", long_table().assign(sessionID="unknown")
    ),
    "pyAFQ": write_pyafq,
    "TractSeg": write_tractseg,
    "TractSeg, flat": lambda root: write_tractseg(root, file="{id}_{measure}.csv"),
    "stats": lambda root: write_stats(root / "stats"),
    "pathstats": write_pathstats_tree,
}


def assert_true_profiles(bundle):
    assert bundle.scans == IDS
    np.testing.assert_allclose(bundle.points, np.stack([AD, RD, RD], -1)[..., None] * np.eye(3))
    np.testing.assert_allclose(bundle.measures["fa"], FA)


def study_of(tmp_path, source, ids=IDS):
    init(tmp_path / "study", "profiles", source, participants(tmp_path, ids))
    return tmp_path / "study"


def only_bundle(study):
    (bundle,) = sequences(study, fit=False)[0].values()
    return bundle


@pytest.mark.parametrize("layout", FOLDERS)
def test_every_layout_gives_the_true_profiles_and_never_stale_ones(tmp_path, layout):
    FOLDERS[layout](tmp_path / "in")
    study = study_of(tmp_path, tmp_path / "in")
    assert_true_profiles(only_bundle(study))
    for path in filter(lambda path: path.is_file(), (tmp_path / "in").rglob("*")):
        for spelling in (str(FA[-1, 3]), f"{FA[-1, 3]:.18e}"):
            if spelling in path.read_text():
                write(path, path.read_text().replace(spelling, "0.123"))
    assert only_bundle(study).measures["fa"][-1, 3] == 0.123


TABLES = {
    "semicolons": lambda table: table.to_csv(sep=";", decimal=","),
    "title and tabs": lambda table: (
        "Profiles\n\n" + table.rename(columns=str.upper).to_csv(sep="\t")
    ),
    "shuffled": lambda table: table.sample(frac=1, random_state=0).to_csv(),
    "nodes from 1": lambda table: table.assign(nodeID=table["nodeID"] + 1).to_csv(),
    "µm²/ms": lambda table: table.assign(ad=1e3 * table["ad"], rd=1e3 * table["rd"]).to_csv(),
    "MD and RD": lambda table: table.drop(columns="ad").to_csv(),
    "DKI as well": lambda table: table.assign(dki_fa=0.3).rename(columns={"fa": "dti_fa"}).to_csv(),
}


@pytest.mark.parametrize("spelling", TABLES)
def test_long_table_as_people_save_it(tmp_path, spelling):
    path = write(tmp_path / "table.csv", TABLES[spelling](long_table()))
    assert_true_profiles(read_profiles(path)[1][0])


def test_six_components_are_read_by_name(tmp_path):
    parts = {f"D{'xyz'[i]}{'xyz'[j]}": TENSOR[i, j] for i in (2, 0, 1) for j in range(i, 3)}
    (bundle,) = read_profiles(save(tmp_path / "table.csv", long_table().assign(**parts)))[1]
    assert np.abs(bundle.points - TENSOR).max() < 1e-12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: pd.concat([table, table[:1].assign(fa=0.1)]), "sub-01 has two different"),
        (lambda table: table.assign(fa=1000 * table["fa"]), "is no FA"),
        (lambda table: table.assign(fa=table["md"]), "is no FA"),
        (lambda table: table.assign(rd="low"), "column 'rd' holds 'low' in data row 1"),
        (lambda table: pd.concat([table, table.assign(tractID="cst left")]), "Spell them alike"),
        (lambda table: table.assign(dxx=1e-3), "lacks dxy"),
        (lambda table: table.drop(columns=["fa", "ad", "rd", "md"]), "no measure to test"),
        (lambda table: table.drop(columns="nodeID"), "subjectID, tractID, nodeID"),
    ],
)
def test_faulty_long_tables(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_profiles(save(tmp_path / "table.csv", change(long_table())))


def test_gaps_follow_the_stated_rule_and_are_never_zero(tmp_path):
    table = long_table().set_index(["subjectID", "nodeID"])
    table.loc["sub-01", ["ad", "rd", "md", "fa"]] = np.nan
    for node, code in ((0, np.nan), (5, 999), (NODES - 1, 0)):
        table.loc[("sub-02", node), ["ad", "rd", "md"]] = code
    bundle = only_bundle(study_of(tmp_path, save(tmp_path / "table.csv", table, index=True)))
    assert bundle.scans == IDS[1:]
    assert bundle.left_out["sub-01"].startswith("100% of its nodes")
    assert np.flatnonzero(~bundle.measured[0]).tolist() == [0, 5, NODES - 1]
    others, everyone = np.log(AD[2:, 0]).mean(), np.log(AD[1:, 1]).mean()
    assert bundle.points[0, 0, 0, 0] == pytest.approx(AD[1, 1] * np.exp(others - everyone))


def test_fa_alone_is_named_and_tested(tmp_path):
    write_tractseg(tmp_path / "in", ["FA"], "Tractometry_{id}.csv")
    write(tmp_path / "in" / "Tractometry_sub-08.csv", "CST_left\n" + "0.0\n" * NODES)
    study = tmp_path / "study"
    started = init(study, "profiles", tmp_path / "in", participants(tmp_path, IDS))
    table, log = analyse(study, "--group", "group", "--test", "profile", verb="permtest")
    assert "Measures: fa." in started.stderr
    assert "taken to hold FA" in log
    assert table.loc["CST_left", ["n", "p_fa"]].tolist() == pytest.approx([7, 1 / 35])


def test_sessions_of_a_group_table_name_their_people(tmp_path):
    table = pd.concat([long_table().assign(sessionID=session) for session in ("01", "ses-02")])
    scans, _, _ = read_profiles(save(tmp_path / "table.csv", table))
    assert {(scan.id, scan.person) for scan in scans} == {
        (f"{name}_ses-{session}", name) for name in IDS for session in ("01", "02")
    }


def test_files_that_cannot_be_matched_are_refused(tmp_path):
    write_tractseg(tmp_path, ["FA"])
    path = write(
        tmp_path / "sub-01" / "again" / "Tractometry_FA.csv", "CST_left\n" + "0.4\n" * NODES
    )
    with pytest.raises(InputError, match="hold the profiles of sub-01"):
        read_profiles(tmp_path)
    write(path, "CST_left\n" + "0.4\n" * (NODES - 2))
    with pytest.raises(InputError, match=r"has 12 nodes, but .* has 10"):
        read_profiles(tmp_path)


def test_longitudinal_stats_need_their_people(tmp_path):
    write_stats(tmp_path / "stats.long")
    study = study_of(tmp_path, tmp_path / "stats.long")
    log = command("permtest", "--study", study, "--group", "group", status=1).stderr
    assert "does not say whose each scan is" in log
    participants(tmp_path, IDS, person_id=list("ababcdcd"))
    _, log = analyse(study, "--group", "group", "--test", "profile", verb="permtest")
    assert "averaged within each of 4 people" in log


def test_stats_tables_of_different_runs_are_never_joined(tmp_path):
    write_stats(tmp_path)
    write(tmp_path / "lh.cst.avg16_syn_bbr.FA.txt", "sub-01 \n0.5 \n")
    with pytest.raises(InputError, match="--suffix"):
        read_profiles(tmp_path)
    assert_true_profiles(read_profiles(tmp_path, "avg33_mni_bbr")[1][0])
    path = tmp_path / "lh.cst_AS.avg33_mni_bbr.RD_Avg.txt"
    write(path, path.read_text().replace("sub-08", "sub-09"))
    with pytest.raises(InputError, match="differ in their subjects"):
        read_profiles(tmp_path, "avg33_mni_bbr")


def ramp(rows):
    return np.linspace(1, 1.5, rows)[:, None] * [1.5e-3, 5e-4, 8e-4, 0.5]


def test_pathstats_of_unequal_length_and_direction_are_made_to_correspond(tmp_path):
    write_pathstats(tmp_path, "a", ramp(21))
    write_pathstats(tmp_path, "b", ramp(25))
    old = "lh.cst_AS_avg33_mni_bbr"
    write_pathstats(tmp_path, "c", ramp(17)[::-1], places=range(17, 0, -1), folder=old)
    cut = write_pathstats(tmp_path, "d", ramp(20))
    write(cut, cut.read_text().replace("# pathway end", ""))
    scans, (bundle,), _ = read_profiles(tmp_path)
    np.testing.assert_allclose(bundle.measures["fa"], np.tile(ramp(21)[:, 3], (3, 1)))
    assert "was cut short" in scans[3].failed_bundles["lh.cst"]


def test_longitudinal_pathstats_are_measured_along_the_native_path(tmp_path):
    base = np.arange(9) ** 2
    path = write_pathstats(tmp_path, "a1.long.a", ramp(9), places=base)
    write(path.with_name("path.map.txt"), "".join(f"4 5 {z} 40 50 {z**2}\n" for z in range(9)))
    (scan,), (bundle,), _ = read_profiles(tmp_path)
    assert (scan.person, scan.session) == ("a", "a1")
    np.testing.assert_allclose(bundle.measures["fa"][0], ramp(9)[:, 3])


def test_averages_are_used_for_everyone_or_no_one(tmp_path):
    write_pathstats(tmp_path, "a", ramp(9))
    path = write_pathstats(tmp_path, "b", ramp(9))
    write(path, "\n".join(" ".join(line.split()[:7]) for line in path.read_text().splitlines()))
    np.testing.assert_allclose(
        read_profiles(tmp_path)[1][0].measures["fa"], [0.9 * ramp(9)[:, 3]] * 2
    )


def test_pathstats_of_different_people_are_never_taken_for_one_scan(tmp_path):
    for person in "ab":
        write_pathstats(tmp_path / person, "visit1", ramp(9))
    with pytest.raises(InputError, match="a name of its own"):
        read_profiles(tmp_path)


def test_missing_bundle_changes_the_group_sizes_of_that_bundle_only(tmp_path):
    table = pd.concat([long_table(), long_table().assign(tractID="AF")[NODES:]])
    study = study_of(tmp_path, save(tmp_path / "table.csv", table))
    results, _ = analyse(study, "--group", "group", "--test", "profile", verb="permtest")
    assert results[["n_a", "n_b"]].T.to_dict("list") == {"AF": [3, 4], "CST_left": [4, 4]}

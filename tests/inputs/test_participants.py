"""Participants tables as people save them, and their join to the scans."""

import pandas as pd
import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import join_participants
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from tests.inputs.builders import write

SCANS = [Scan("sub-001"), Scan("sub-002"), Scan("sub-010")]
CLEAN = "participant_id,group,age\nsub-010,Zürich,n/a\nsub-001,control,61.5\nsub-002,Zürich,70\n"


def join(tmp_path, text, scans=SCANS, id_column=None, **options):
    return join_participants(write(tmp_path / "people.csv", text, **options), scans, id_column)


def assert_clean(participants):
    table = participants.table.fillna("absent")
    assert table.index.tolist() == ["sub-001", "sub-002", "sub-010"]
    assert table["group"].tolist() == ["control", "Zürich", "Zürich"]
    assert table["age"].tolist() == ["61.5", "70", "absent"]
    assert (participants.person, participants.doubtful) == (None, {})


SPELLINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "  "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN.replace("61.5", '"61,5"'),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Subject list for the study\nsep=,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\r\n,,\r\n\r\n"),
    "trailing separators": CLEAN.replace("5\n", "5,,\n"),
    "short row": CLEAN.replace(",n/a", ""),
    "stray spaces": CLEAN.replace(",", " \u00a0, "),
    "invisible characters": CLEAN.replace("sub-001", "\u200bsub-001\0"),
    "other header": CLEAN.replace("participant_id", "Subject ID"),
    "no prefix": CLEAN.replace("sub-", ""),
    "capitals": CLEAN.replace("sub-", "SUB-").replace("n/a", "N/A"),
    "lost zeros": CLEAN.replace("sub-00", "").replace("sub-0", ""),
    "IDs as floats": CLEAN.replace("sub-001", "1.0").replace("sub-002", "2.0"),
    "spreadsheet error": CLEAN.replace("n/a", "#DIV/0!"),
    "two files joined": CLEAN + "\ufeff" + CLEAN,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(tmp_path, spelling):
    assert_clean(join(tmp_path, SPELLINGS[spelling]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert_clean(join(tmp_path, CLEAN, encoding=encoding))


@pytest.mark.parametrize("start", ["", "Étude\n"])
@pytest.mark.parametrize("level", ["≥65", "PiB\u2212", "µ", "Łódź"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, start, level):
    assert join(tmp_path, start + CLEAN.replace("Zürich", level)).table["group"].iloc[1] == level


def test_workbook(tmp_path):
    rows = [
        ["Study", "", ""],
        [""] * 3,
        ["ID", "group", "age"],
        [10, "Zürich", "#N/A"],
        [1, "control", 61.5],
    ]
    with pd.ExcelWriter(tmp_path / "people.xlsx") as book:
        for name, cells in (
            ("notes", [["see the next sheet"]]),
            ("data", [*rows, [2, "Zürich", 70]]),
        ):
            pd.DataFrame(cells).to_excel(book, sheet_name=name, header=False, index=False)
    assert_clean(join_participants(tmp_path / "people.xlsx", SCANS))


def test_unmatched_ids_are_listed_on_both_sides(tmp_path):
    participants = join(tmp_path, CLEAN.replace("sub-010", "sub-100"))
    assert participants.scans_without_row == ["sub-010"]
    assert participants.rows_without_scan == ["sub-100"]


def test_ids_that_differ_only_in_zeros_stay_apart(tmp_path):
    participants = join(tmp_path, "id,group\n1,a\n01,b", [Scan("sub-01"), Scan("sub-1")])
    assert participants.table["group"].to_dict() == {"sub-01": "b", "sub-1": "a"}
    with pytest.raises(InputError, match="could be sub-01 or sub-001"):
        join(tmp_path, "id,group\n1,a", [Scan("sub-01"), Scan("sub-001")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "sub-001,Zürich,61.5", "2 different rows for sub-001"),
        (CLEAN + "1,Zürich,61.5", "2 different rows for sub-001"),
        (CLEAN.replace("61.5", "61,5"), "line 3: the row does not fit"),
        (CLEAN.replace("\n", ",\n").replace("61.5,", "61,5"), "line 3: the row does not fit"),
        (CLEAN.replace(",", " ").replace(" control", ""), "line 3: the row does not fit"),
        (CLEAN.replace("control", '"control'), "quote"),
        (CLEAN.replace("age", "group"), "two columns named 'group'"),
        (CLEAN.replace("participant_id", "code").replace("control", "patient"), "no header row"),
        (CLEAN.replace("sub-", "p"), "No ID in column"),
        ("participant_id,group\n", "no rows"),
        ("", "no header row"),
    ],
)
def test_faulty_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        join(tmp_path, text)


def column_of(tmp_path, cells, other="1"):
    rows = (
        f"{scan.id}\t{cell}\t{other}" for scan, cell in zip(SCANS, cells.split("|"), strict=True)
    )
    return join(tmp_path, "\n".join(["id\tx\tother", *rows]))


@pytest.mark.parametrize(
    ("cells", "other", "numbers"),
    [
        ("1,234,567|987,000|12", "1", [1234567, 987000, 12]),
        ("1.234,5|1.500|\u22122,5", "1", [1234.5, 1500, -2.5]),
        ("1 234,5|1'500|3", "1", [1234.5, 1500, 3]),
        ("1,500|0,750|2", "1", [1.5, 0.75, 2]),
        ("1,500|987|2", "0,5", [1.5, 987, 2]),
        ("1.500|987|2", "1", [1.5, 987, 2]),
        ("1,5|2.5|3", "1", [1.5, 2.5, 3]),
    ],
)
def test_numbers(tmp_path, cells, other, numbers):
    assert column_of(tmp_path, cells, other).table["x"].astype(float).tolist() == numbers


@pytest.mark.parametrize(("cells", "other"), [("1,500|987|2", "1"), ("1.500|987|2", "0,5")])
def test_numbers_in_doubt_are_not_guessed(tmp_path, cells, other):
    assert column_of(tmp_path, cells, other).doubtful == {"x": cells[:5]}


def test_minus_is_a_level_beside_plus(tmp_path):
    assert column_of(tmp_path, "+|-|+").table["x"].tolist() == ["+", "-", "+"]
    assert column_of(tmp_path, "3|-|4").table["x"].isna().tolist() == [False, True, False]


def test_rows_per_session(tmp_path):
    scans = [scan_named(name) for name in ("sub-1_ses-01", "sub-1_ses-02", "sub-2_ses-01")]
    participants = join(tmp_path, "id,session_id,age\n2,1,70\n1,ses-02,62\n1,ses-01,61", scans)
    assert participants.table["age"].tolist() == ["61", "62", "70"]
    assert participants.table[participants.person].tolist() == ["sub-1", "sub-1", "sub-2"]


def test_second_column_of_ids_names_people_however_it_is_spelt(tmp_path):
    participants = join(tmp_path, "scan_id,person_id\n1,P7\n2,p7\n10,P8")
    assert pd.factorize(participants.table[participants.person])[0].tolist() == [0, 0, 1]
    assert join(tmp_path, "id,patient\n1,yes\n2,no\n10,yes").person is None

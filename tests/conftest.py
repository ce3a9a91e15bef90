from pathlib import Path

import pytest

from dmri_dcnn.pipelines.study.demo import write_cohort
from tests.support import SMALL_GROUPS, SMALL_PROTOCOL

_REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """Public scans and tables that cannot be shipped with the project."""
    if not _REAL_DATA.is_dir():
        pytest.skip(f"the real data are not in {_REAL_DATA}")
    return _REAL_DATA


@pytest.fixture(scope="session")
def small_tree(tmp_path_factory):
    """A folder with tracula/ and participants.tsv for 8 subjects. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("small-tree")
    write_cohort(folder, SMALL_PROTOCOL, SMALL_GROUPS, per_group=4, seed=0, jobs=1)
    return folder

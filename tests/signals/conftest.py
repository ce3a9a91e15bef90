import shutil

import pytest

from tests.signals.phantoms import Scanner, start_study, write_scan

SITES = {
    "Oslo": Scanner(shape=(15, 18, 14), voxel_mm=11),
    "Bern": Scanner(shape=(15, 18, 14), voxel_mm=11, directions=40, gain=1.1),
}


@pytest.fixture(scope="session")
def _two_sites(tmp_path_factory):
    folder, people = tmp_path_factory.mktemp("two-sites"), {}
    for site, scanner in SITES.items():
        for number, diagnosis in enumerate(["control"] * 4 + ["patient"] * 2):
            name = f"{site.lower()}{number}"
            write_scan(folder / name, scanner, seed=len(people) + 1)
            people[name] = {"site": site, "dx": diagnosis}
    return folder, people


@pytest.fixture
def two_sites(_two_sites, tmp_path):
    """A folder of aligned scans (oslo0 to 5, bern0 to 5; 4 and 5 are patients), and their rows."""
    folder, people = _two_sites
    shutil.copytree(folder, tmp_path / "data")
    return tmp_path / "data", {name: dict(row) for name, row in people.items()}


@pytest.fixture
def study(two_sites):
    return start_study(*two_sites)

import tarfile
from contextlib import chdir
from pathlib import Path

import pytest


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(tmp_path):
    """Work in a copy of the studies and models that release 0.1 wrote."""
    with chdir(unpack(tmp_path)):
        yield tmp_path

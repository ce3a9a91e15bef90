import logging

import pytest

from tests.inputs.builders import copy_cohort, sequences
from tests.support import init_tracula


@pytest.fixture(autouse=True)
def _log_reaches_pytest():
    """The command gives the logger a handler of its own, which would outlive it."""
    log = logging.getLogger("dmri_dcnn")
    log.handlers, log.propagate = [], True


@pytest.fixture(scope="session")
def reference(small_tree, tmp_path_factory):
    """The sequences of the first four simulated subjects, from their TRACULA 7.2 tree."""
    folder = tmp_path_factory.mktemp("reference")
    copy_cohort(small_tree, folder)
    init_tracula(folder / "study", folder)
    return sequences(folder / "study")[0]


@pytest.fixture
def subjects(small_tree, tmp_path):
    """Those four subjects' folders, copied to tmp_path/tracula."""
    return copy_cohort(small_tree, tmp_path)

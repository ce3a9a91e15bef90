import shutil

import pytest

from tests.cluster.support import REFIT, tables
from tests.support import analyse, command, init_tracula


@pytest.fixture(scope="session")
def finished_study(small_tree, tmp_path_factory):
    """The small cohort, analysed by one undisturbed process. Copy it before changing it."""
    study = tmp_path_factory.mktemp("finished")
    init_tracula(study, small_tree)
    for stage in ("fit-tensors", "bundle-seq"):
        command(stage, "--study", study, "--jobs", 1)
    analyse(study, *REFIT, verb="permtest")
    return study


@pytest.fixture
def expected(finished_study):
    return tables(finished_study / "out")


@pytest.fixture
def fresh_study(small_tree, tmp_path):
    init_tracula(tmp_path / "study", small_tree)
    return tmp_path / "study"


@pytest.fixture
def sampled_study(finished_study, tmp_path):
    """Ready for permtest, under a name that a shell or a job script could misread."""
    study = tmp_path / "it's %j $(touch x)\n"
    shutil.copytree(finished_study, study, ignore=shutil.ignore_patterns("out", "tests"))
    return study


@pytest.fixture
def profiles_folder(sampled_study, tmp_path):
    """A folder that holds only the small cohort's nodes.csv."""
    command("export", "--study", sampled_study, "--out", tmp_path / "exported.csv")
    (lab := tmp_path / "lab").mkdir()
    shutil.copy(tmp_path / "exported.csv", lab / "nodes.csv")
    return lab

"""Atomic writing, with killed and with simultaneous writers."""

import errno
import fcntl
import os
import signal
import socket
from functools import partial

import pytest

from dmri_dcnn.io.store.atomic import clear_drafts, new_file, new_folder, sole_writer
from tests.cluster.support import in_fork, status_of


def write(path, text="new"):
    with new_file(path) as draft:
        draft.write_text(text)


def die_writing(path):
    with new_file(path) as draft:
        draft.write_text("half")
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("name", ["table.tsv", "x" * 255])
def test_the_next_writer_clears_a_killed_writers_draft(tmp_path, name):
    write(tmp_path / name, "old")
    status_of(in_fork(lambda: die_writing(tmp_path / name)))
    assert (tmp_path / name).read_text() == "old" and len(list(tmp_path.iterdir())) == 2
    write(tmp_path / name)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_living_writers_draft_stays(tmp_path, monkeypatch, has_locks):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    path = tmp_path / "file"
    with new_file(path) as draft:
        draft.write_text("slow")
        assert status_of(in_fork(lambda: write(path, "quick"))) == 0
        assert path.read_text() == "quick"
    assert path.read_text() == "slow" and list(tmp_path.iterdir()) == [path]


def test_another_hosts_draft_stays_for_a_day(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "elsewhere")
        status_of(in_fork(lambda: die_writing(tmp_path / "file")))
    clear_drafts(tmp_path / "file")
    (draft,) = tmp_path.glob(".draft-file/*@elsewhere")
    os.utime(draft, (0, 0))
    clear_drafts(tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_simultaneous_writers_never_mix_their_files(tmp_path):
    folder, names = tmp_path / "out", ("a", "b", "marker")

    def keep_writing(text):
        for _ in range(40):
            with new_folder(folder, marker="marker") as draft:
                for name in names:
                    (draft / name).write_text(text)
            with sole_writer(folder / "marker"):
                assert len({(folder / name).read_text() for name in names}) == 1

    writers = [in_fork(partial(keep_writing, text)) for text in "1234"]
    assert [status_of(writer) for writer in writers] == [0] * 4
    assert sorted(file.name for file in folder.iterdir()) == [*names]

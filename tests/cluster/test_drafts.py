"""Atomic writing, with killed and with simultaneous writers."""

import errno
import fcntl
import os
import re
import signal
from functools import partial

import pytest

from dmri_dcnn.io.store import atomic
from dmri_dcnn.io.store.atomic import new_file, sole_writer
from tests.cluster.support import in_fork, job_in, status_of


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


@pytest.mark.parametrize("flock", [None, errno.ENOLCK, 524])
def test_simultaneous_writers_never_mix_their_files_whatever_flock_does(
    tmp_path, monkeypatch, flock
):
    def unsupported(*_):
        raise OSError(flock, os.strerror(flock))

    if flock:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    folder, names = tmp_path / "out", ("a", "b")

    def keep_writing(text):
        job = job_in(
            folder, {}, lambda out: {name: (out / name).write_text(text) for name in names}
        )
        for _ in range(15):
            job.result(force=True)
            with sole_writer(job.sidecar):
                assert len({(folder / name).read_text() for name in names}) == 1

    writers = [in_fork(partial(keep_writing, text)) for text in "1234"]
    assert [status_of(writer) for writer in writers] == [0] * 4
    assert sorted(file.name for file in folder.iterdir()) == [*names, "record.json"]


def test_a_living_writer_is_awaited_and_its_draft_stays(tmp_path):
    path = tmp_path / "file"
    with new_file(path) as draft:
        draft.write_text("slow")
        assert status_of(in_fork(lambda: atomic.clear_drafts(path))) == 0
        second = in_fork(lambda: write(path, "quick"))
        second.join(0.3)
        assert second.is_alive() and draft.exists()
    assert status_of(second) == 0
    assert path.read_text() == "quick" and list(tmp_path.iterdir()) == [path]


def test_the_lock_of_a_host_that_went_down_is_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "LEASE_SECONDS", 0.5)
    status_of(in_fork(lambda: die_writing(tmp_path / "file")))
    lock = tmp_path / ".draft-file/lock"
    lock.write_text(re.sub("host=.*", "host=elsewhere", lock.read_text()))
    atomic.clear_drafts(tmp_path / "file")
    assert lock.exists()
    write(tmp_path / "file")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]

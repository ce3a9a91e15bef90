"""One piece of work whose result is kept until its key changes. Every result is written by one."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import beside, clear_drafts, draft_folder, sole_writer
from dmri_dcnn.io.store.ownership import move_in, require_ours, set_aside
from dmri_dcnn.io.store.sidecars import (
    Fingerprint,
    Sidecar,
    fingerprint,
    key_of,
    parse_sidecar,
    read_sidecar,
    require_unchanged,
    write_sidecar,
)

Record = TypeVar("Record", bound=Sidecar)

RECORD = "record.json"
REVISIONS = {
    "tensors": 1,
    "odfs": 1,
    "footprints": 1,
    "samples": 1,
    "sequences": 1,
    "test": 2,
    "signals": 1,
    "harmonization": 1,
    "training": 1,
    "prediction": 1,
    "presentation": 1,
}
"""Raise a stage's revision when it would give other numbers. tests/released fails until then."""


@dataclass(frozen=True)
class Job(Generic[Record]):
    """Work that writes files beside a sidecar.

    Attributes
    ----------
    stage
        Names the job's entry in `REVISIONS`.
    options
        They are part of the key, and are shown in the sidecar.
    inputs
        The files that are read, by role. Give the fingerprint of one that was read earlier.
    work
        Writes into the folder that it is given, and returns a summary for the sidecar.
    content
        Whatever else the result depends on, such as a design or an earlier stage's result.
    kept
        For results that people publish: the sidecars whose files move aside, and are not replaced.
    """

    stage: str
    sidecar: Path
    options: Mapping[str, object]
    inputs: Mapping[str, Path | Fingerprint]
    work: Callable[[Path], Record]
    content: tuple[object, ...] = ()
    kept: tuple[Path, ...] = ()

    def _provenance(self, known: Mapping[str, Fingerprint]) -> dict[str, Any]:
        inputs = {
            role: fingerprint(file, known.get(role)) if isinstance(file, Path) else file
            for role, file in self.inputs.items()
        }
        digests = {role: file["sha256"] for role, file in inputs.items()}
        key = key_of(self.options, digests, revision := REVISIONS[self.stage], *self.content)
        return {"options": self.options, "inputs": inputs, "revision": revision, "key": key}

    def _current(self, path: Path) -> Any:
        if (earlier := read_sidecar(path, verify=bool(self.kept))) is None:
            return None
        now = self._provenance(earlier["inputs"])
        if earlier["key"] != now["key"]:
            return None
        if earlier["inputs"] != now["inputs"] and not self.kept:
            # The inputs were moved or touched, but are the same. Spare the next run the hashing.
            with suppress(OSError), sole_writer(path, wait=False):
                if parse_sidecar(path) == earlier:
                    write_sidecar(path, earlier | {"inputs": now["inputs"]})
        return earlier

    def finished(self) -> Record | None:
        """Return the record of an earlier run, if its result is still the right one."""
        clear_drafts(self.sidecar)
        return self._current(self.sidecar)

    def _run(self) -> Record:
        record = self._provenance({})
        inputs = record["inputs"].values()
        require_ours(self.sidecar, ())
        with draft_folder(self.sidecar) as draft:
            record = {**record, **self.work(draft)}
            require_unchanged(*inputs)
            paths = sorted(filter(Path.is_file, draft.rglob("*")))
            files = {str(path.relative_to(draft)): path for path in paths}
            record["outputs"] = {name: path.stat().st_size for name, path in files.items()}
            record["digests"] = {name: fingerprint(path)["sha256"] for name, path in files.items()}
            write_sidecar(draft / self.sidecar.name, record)
            require_ours(self.sidecar, files, [Path(file["path"]) for file in inputs])
            earlier = self._current(self.sidecar) if self.kept else record
            if not earlier or earlier.get("digests") != record["digests"]:
                set_aside(self.sidecar, self.kept)
            move_in(draft, self.sidecar, files)
        return cast(Record, parse_sidecar(self.sidecar))

    def result(self, force: bool = False) -> Record:
        """Return the record, after doing the work if it is due. A failure changes no file.

        If another process is at this job, its result is awaited and used.
        """
        if not force and (record := self.finished()):
            return record
        with sole_writer(self.sidecar):
            return (None if force else self.finished()) or self._run()

    @property
    def failure_note(self) -> Path:
        """Where `attempt` leaves its error, for `recall` to raise in another shard or host."""
        return beside(self.sidecar.parent, "failed")

    def attempt(self, force: bool) -> Record:
        """Return the `result`, or note the error and raise it."""
        self.failure_note.unlink(missing_ok=True)
        try:
            return self.result(force)
        except InputError as error:
            write_sidecar(self.failure_note, self._provenance({}) | {"message": str(error)})
            raise

    def recall(self) -> Record | None:
        """Return or raise what came of an `attempt` elsewhere; None if there has been none."""
        if note := self._current(self.failure_note):
            raise InputError(note["message"])
        return self.finished()

"""How a command shares out its stages: not at all, among shards, or through Slurm.

The choice holds for a whole command, so stages look it up here instead of passing it along.
Importing this is cheap enough for --help.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from dmri_dcnn.errors import ShardFinished


@dataclass
class Shard:
    """Number ``index`` of ``count``, from 1. ``failures`` are the messages of its own jobs."""

    index: int
    count: int
    failures: dict[str, str] = field(default_factory=dict)
    scan_by_scan: bool = False
    lacks_others: bool = False
    _owners: dict[str, int] = field(default_factory=dict)

    def share(self, names: Iterable[str]) -> list[str]:
        """Every ``count``-th name; but a name stays with its owner from stage to stage."""
        return [
            name
            for place, name in enumerate(names)
            if self._owners.setdefault(name, place % self.count + 1) == self.index
        ]

    def stop_if_lacking(self) -> None:
        if self.lacks_others and not self.scan_by_scan:
            raise ShardFinished("The next step needs the other shards' results.")


@dataclass(frozen=True)
class Sharing:
    """``slurm`` holds sbatch's options, by their long names, if work goes through Slurm."""

    shard: Shard | None = None
    slurm: Mapping[str, str] | None = None


_current: ContextVar[Sharing | None] = ContextVar("sharing", default=None)


def current_sharing() -> Sharing:
    return _current.get() or Sharing()


@contextmanager
def shared_as(sharing: Sharing) -> Iterator[None]:
    token = _current.set(sharing)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def scan_by_scan() -> Iterator[None]:
    """Enclose stages in which no scan needs another, so that a shard goes through them all.

    Their outcomes may then lack the other shards' scans; if so, the command ends with the block.
    """
    shard = current_sharing().shard
    if shard is None:
        yield
        return
    shard.scan_by_scan = True
    try:
        yield
    finally:
        shard.scan_by_scan = False
    shard.stop_if_lacking()


def stop_if_shard() -> None:
    """Call this before writing final results, which no shard does."""
    if current_sharing().shard:
        raise ShardFinished("All shards' results are in.")

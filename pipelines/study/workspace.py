"""A study as one command works on it."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from dmri_dcnn.io.store.atomic import sole_writer
from dmri_dcnn.io.store.study import Study, file_name, read_study
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.study.cohort import Cohort, open_cohort


@dataclass(frozen=True)
class Workspace(Study):
    """A study's settings and inputs, each read once, and where its work runs."""

    executor: Executor = field(default_factory=Executor)

    @classmethod
    def open(cls, folder: Path, executor: Executor) -> "Workspace":
        return cls(**vars(read_study(folder)), executor=executor)

    @cached_property
    def cohort(self) -> Cohort:
        return open_cohort(self)

    @contextmanager
    def working_on(self, data: str) -> Iterator[None]:
        """Take turns with other commands, lest one replace what another is reading.

        Shards work side by side: each takes a lock of its own, which other commands wait for.
        """
        turn, purpose = self.folder / f"{data}s", f"working on this study's {data}s"
        with ExitStack() as held:
            if self.writable and self.executor.shard:
                with sole_writer(turn, purpose=purpose):
                    held.enter_context(sole_writer(Path(f"{turn}-{secrets.token_hex(6)}")))
            elif self.writable:
                held.enter_context(sole_writer(turn, purpose=purpose))
                for shard in self.folder.glob(f".draft-{turn.name}-*"):
                    name = shard.name.removeprefix(".draft-")
                    held.enter_context(sole_writer(self.folder / name, purpose=purpose))
            yield

    def results_folder(
        self, leading: Sequence[str], settings: Sequence[Any], skip: Collection[str]
    ) -> Path:
        """Name an analysis's folder after every option that is not a default."""
        words = list(leading)
        for options in settings:
            for option in fields(options):
                value = getattr(options, option.name)
                if option.name not in skip and value != option.default:
                    text = "+".join(value) or "none" if isinstance(value, tuple) else value
                    words.append(option.name if value is True else f"{option.name}-{text}")
        return self.folder / "results" / file_name("_".join(words).replace(" ", "-"), 100, words)

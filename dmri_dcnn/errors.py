"""Faults that the user can put right. Work that fails raises; `attempt_each` collects failures."""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
"""A full disk, a quota, and a limit on the size of files."""


class InputError(Exception):
    """A file, table or option cannot be used; the message names the cause and the fix."""


class UnusableBundleError(InputError):
    """One bundle cannot be used, which does not stop the work on the others."""


@contextmanager
def concerning(source: object) -> Iterator[None]:
    """Start the message of an `InputError` in the block with the file or scan that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """The results of the scans or bundles that succeeded, and the others' messages, by name."""

    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def update(self, other: "Outcome[Result]") -> None:
        self.results.update(other.results)
        self.failures.update(other.failures)

    def required(self, advice: str = "") -> dict[str, Result]:
        """Return the results, or raise the first failure."""
        for name, message in self.failures.items():
            raise InputError(f"{name}: {message}{advice}")
        return self.results


def attempt_each(
    work: Callable[[Item], Result | None],
    items: Mapping[str, Item],
    tolerated: type[InputError] = InputError,
) -> Outcome[Result]:
    """Do the work on every item, whether or not others fail. A result of None is not listed."""
    outcome = Outcome[Result]()
    for name, item in items.items():
        try:
            if (result := work(item)) is not None:
                outcome.results[name] = result
        except tolerated as error:
            outcome.failures[name] = str(error)
    return outcome

"""Lists of names in messages."""

import logging
from collections.abc import Mapping, Sequence

log = logging.getLogger(__name__)


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the names that share each reason."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return names


def log_failures(failures: Mapping[str, str]) -> None:
    for name, message in failures.items():
        log.error("%s: %s", name, message)

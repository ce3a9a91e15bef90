"""Walk folders of inputs, and read what BIDS-style names say."""

import re
from pathlib import Path

_DEEPEST = 7


def files_below(folder: Path, depth: int = _DEEPEST) -> list[Path]:
    """List files in sorted order, following links to folders.

    Broken links are kept, so that they get reported.
    """
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")) or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            files.append(path)
        elif depth > 1:
            files += files_below(path, depth - 1)
    return files


def entities(path: Path | str) -> dict[str, str]:
    """Return the ``key-label`` pairs in a name or relative path; a key's innermost counts."""
    return dict(re.findall(r"(?:^|[_/])([a-z]+)-([^_/.]+)", Path(path).as_posix()))

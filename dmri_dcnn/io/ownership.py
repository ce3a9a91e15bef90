"""Keep --out from replacing files that this program did not write."""

import json
from collections.abc import Sequence
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.atomic import beside
from dmri_dcnn.io.listing import listing


def require_ours(folder: Path, sidecar: str, names: Sequence[str]) -> None:
    """Raise unless each of these files is absent, empty, or listed by an earlier ``sidecar``.

    The first of ``names`` is one that every such sidecar lists.
    """
    try:
        listed = json.loads((folder / sidecar).read_bytes())["outputs"]
    except ValueError:
        return  # A damaged result is there to be replaced.
    except (OSError, KeyError, TypeError):
        listed = ()
    if not listed and beside(folder / sidecar, "draft").exists():
        return  # A run was killed while its files were moving in.
    ours = {sidecar, *listed} if names[0] in listed else ()
    present = (name for name in (*names, sidecar) if (folder / name).is_file())
    if others := [name for name in present if name not in ours and (folder / name).stat().st_size]:
        raise InputError(
            f"{folder} holds {listing(others)}, which this command did not write and would "
            f"replace. Choose another --out, or move that away."
        )

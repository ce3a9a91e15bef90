"""Keep --out from replacing files that this program did not write."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import beside, new_folder
from dmri_dcnn.io.store.provenance import Record, make_record, write_record
from dmri_dcnn.listing import listing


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


@contextmanager
def new_outputs(
    folder: Path,
    sidecar: str,
    names: Sequence[str],
    options: Mapping[str, object],
    inputs: Record,
    **summary: object,
) -> Iterator[Path]:
    """Yield a folder to write ``names`` to. They move in with their sidecar, the first one last."""
    require_ours(folder, sidecar, names)
    read = {Path(own["path"]).resolve() for own in inputs.values()}
    for path in (folder / name for name in names if (folder / name).resolve() in read):
        raise InputError(f"{path} is an input. Choose another --out.")
    with new_folder(folder, marker=names[0]) as draft:
        yield draft
        record = make_record(options, inputs, sorted(draft.iterdir()), **summary)
        write_record(draft / sidecar, record)

"""A study's sequences, in one HDF5 file with a group per bundle."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dmri_dcnn import limits
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.hdf5 import new_hdf5
from dmri_dcnn.io.store.provenance import FORMAT_VERSION, require_known_format

_ARRAYS = ("nodes", "points", "fa", "coordinates", "measured")


def write_sequences(path: Path, bundles: Iterable[BundleSequences]) -> list[str]:
    """Write one bundle at a time, and return their names. Groups are numbered from 0."""
    names: list[str] = []
    with new_hdf5(path) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for bundle in bundles:
            group = file.create_group(str(len(names)))
            group.attrs.update(name=bundle.name, kind=bundle.kind)
            group["scans"] = np.array(bundle.scans, dtype=h5py.string_dtype())
            group["left_out"] = json.dumps(bundle.left_out)
            for name in _ARRAYS:
                if (values := getattr(bundle, name)) is not None:
                    group[name] = values
            names.append(bundle.name)
    return names


@dataclass(frozen=True)
class Membership:
    """Who is in a bundle, without their data."""

    kind: str
    scans: list[str]
    left_out: dict[str, str]


def _member(parent: h5py.Group, name: str) -> Any:
    """A group or an array that lies whole in the file, as all that is written here does.

    HDF5 can also point into other files, and name filters that are loaded as plug-ins. And a
    small file can declare an array of any size.
    """
    if not isinstance(parent.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"'{name}' is missing, or a link")
    member = parent[name]
    if isinstance(member, h5py.Dataset) and (
        member.is_virtual
        or member.external
        or member.chunks
        or member.size * member.dtype.itemsize > member.file.id.get_filesize()
    ):
        raise ValueError(f"'{name}' is compressed, or stored elsewhere")
    return member


@contextmanager
def _groups(path: Path) -> Iterator[dict[str, h5py.Group]]:
    """Yield each bundle's group, by name."""
    try:
        with h5py.File(path, locking=False) as file:
            require_known_format(file.attrs["format_version"], path)
            limits.BUNDLES.check(len(file), path)
            groups = (_member(file, str(index)) for index in range(len(file)))
            yield {group.attrs["name"]: group for group in groups}
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not as bundle-seq writes it ({error}). Run bundle-seq --force."
        ) from error


def _membership(group: h5py.Group) -> Membership:
    scans = _member(group, "scans").asstr()[()].tolist()
    return Membership(group.attrs["kind"], scans, json.loads(_member(group, "left_out")[()]))


def read_membership(path: Path) -> dict[str, Membership]:
    with _groups(path) as groups:
        return {name: _membership(group) for name, group in groups.items()}


def read_bundle(path: Path, name: str) -> BundleSequences:
    with _groups(path) as groups:
        group = groups[name]
        return BundleSequences(
            name,
            **vars(_membership(group)),
            **{key: _member(group, key)[()] for key in _ARRAYS if key in group},
        )

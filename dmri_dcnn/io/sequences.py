"""A study's sequences, in one HDF5 file with a group per bundle."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.io.provenance import FORMAT_VERSION, require_known_format

_ARRAYS = ("nodes", "points", "fa", "coordinates", "measured")


def write_sequences(path: Path, bundles: Iterable[BundleSequences]) -> list[str]:
    """Write one bundle at a time, and return their names. Groups are numbered from 0."""
    names: list[str] = []
    with h5py.File(path, "w", locking=False) as file:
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


def _membership(group: h5py.Group) -> Membership:
    scans = group["scans"].asstr()[()].tolist()
    return Membership(group.attrs["kind"], scans, json.loads(group["left_out"][()]))


def read_membership(path: Path) -> dict[str, Membership]:
    with h5py.File(path, locking=False) as file:
        require_known_format(file.attrs["format_version"], path)
        groups = (file[str(index)] for index in range(len(file)))
        return {group.attrs["name"]: _membership(group) for group in groups}


def read_bundle(path: Path, name: str) -> BundleSequences:
    with h5py.File(path, locking=False) as file:
        group = next(group for group in file.values() if group.attrs["name"] == name)
        return BundleSequences(
            name,
            **vars(_membership(group)),
            **{key: group[key][()] for key in _ARRAYS if key in group},
        )

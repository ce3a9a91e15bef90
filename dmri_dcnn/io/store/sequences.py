"""A study's sequences, in one HDF5 file with a group per bundle."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import h5py
import numpy as np

from dmri_dcnn import limits
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.hdf5 import new_hdf5
from dmri_dcnn.io.store.sidecars import (
    FORMAT_VERSION,
    Fingerprint,
    Json,
    Sidecar,
    require_known_format,
    require_unchanged,
)

SEQUENCES, FRAME = "sequences.h5", "frame.safetensors"
"""The sequences; and for a study of scans, each bundle's mean line, by its name."""

_ARRAYS = ("nodes", "points", "coordinates", "measured")


class ScanQuality(TypedDict):
    """What the stages measured in one scan. ``rotation`` and ``size`` are against the cohort."""

    snr: float | None
    volumes: int
    shells: list[int]
    voxel_mm: float
    protocol: str
    size: float
    rotation: list[list[float]]
    reversed: list[str]
    misfit_mm: dict[str, float]
    negative_share: float | None
    angles: dict[str, float]
    streamlines: dict[str, int]
    distinct_curves: dict[str, int]
    motion: dict[str, float]


class SequencesRecord(Sidecar):
    """The sidecar of the sequences.

    ``scans`` holds each scan's ID, person and session, for when the inputs are out of reach.
    ``quality`` is empty for profile tables, which have ``table_nodes`` and no later entry.
    """

    scans: list[tuple[str, str | None, str | None]]
    longitudinal: bool
    quality: dict[str, ScanQuality]
    ends: dict[str, list[str]]
    flags: list[Any]
    filled_nodes: dict[str, dict[str, int]]
    roughness: dict[str, float]
    table_nodes: NotRequired[dict[str, int]]
    failures: NotRequired[dict[str, str]]
    nodes: NotRequired[dict[str, int]]
    odf_order: NotRequired[int | None]
    fit: NotRequired[Json | None]


def _stored_as(measure: str) -> str:
    return measure if measure == "fa" else f"measure {measure}"


def write_sequences(path: Path, bundles: Iterable[BundleSequences]) -> None:
    """Write one bundle at a time. Groups are numbered from 0."""
    with new_hdf5(path) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for number, bundle in enumerate(bundles):
            group = file.create_group(str(number))
            group.attrs.update(name=bundle.name, kind=bundle.kind)
            group["scans"] = np.array(bundle.scans, dtype=h5py.string_dtype())
            group["left_out"] = json.dumps(bundle.left_out)
            for name in _ARRAYS:
                if (values := getattr(bundle, name)) is not None:
                    group[name] = values
                if name == "points":
                    group.update({_stored_as(key): array for key, array in bundle.measures.items()})
            if {*bundle.measures} - {"fa"}:
                group.attrs["measures"] = json.dumps([*bundle.measures])


@dataclass(frozen=True)
class Membership:
    """Who is in a bundle, without their data."""

    scans: list[str]
    left_out: dict[str, str]


def _member(parent: h5py.Group, name: str) -> Any:
    """Return a group or an array that lies whole in the file, as all that is written here does.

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
def _groups(stored: Fingerprint) -> Iterator[dict[str, h5py.Group]]:
    """Yield each bundle's group by name, unless the file has been replaced since ``stored``."""
    path = Path(stored["path"])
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
    finally:
        require_unchanged(stored)


def _membership(group: h5py.Group) -> Membership:
    scans = _member(group, "scans").asstr()[()].tolist()
    return Membership(scans, json.loads(_member(group, "left_out")[()]))


def read_membership(stored: Fingerprint) -> dict[str, Membership]:
    with _groups(stored) as groups:
        return {name: _membership(group) for name, group in groups.items()}


def read_bundle(stored: Fingerprint, name: str) -> BundleSequences:
    with _groups(stored) as groups:
        group = groups[name]
        names = json.loads(group.attrs.get("measures", '["fa"]' if "fa" in group else "[]"))
        return BundleSequences(
            name,
            group.attrs["kind"],
            measures={key: _member(group, _stored_as(key))[()] for key in names},
            **vars(_membership(group)),
            **{key: _member(group, key)[()] for key in _ARRAYS if key in group},
        )

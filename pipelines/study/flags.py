"""Quality flags: what looks wrong with a scan, or with one of its bundles. They exclude no one."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dmri_dcnn.diffusion.directions import UNCHANGED, likely_corrections
from dmri_dcnn.diffusion.sequences import TURNED, BundleSequences
from dmri_dcnn.inference.outliers import Screening, seems_reversed, unusually_high
from dmri_dcnn.io.store.sequences import ScanQuality
from dmri_dcnn.listing import listing

FEW_CURVES = 15
_ASTRAY_DEGREES = 45
_MISPLACED_MM = 3
_TURNED_DEGREES = 45
_WITH_OWN_MESSAGE = ("single-curve", TURNED, "protocol")
_LISTED = {
    "few-streamlines": f"Fewer than {FEW_CURVES} different streamlines",
    "reversed": "Profiles that seem to run the other way, and are used as they are",
    "misplaced": "Bundles that do not lie as the cohort's do",
    "outlier": "Far from the cohort's mean profile",
    "rough": "Much rougher along the bundle than the cohort",
    "noise": "Much noisier than the cohort",
    "motion": "Much more head motion than the cohort",
}

log = logging.getLogger(__name__)


class Flag(NamedTuple):
    """One thing that looks wrong. ``bundle`` is None if the whole scan is meant."""

    scan: str
    bundle: str | None
    kind: str
    detail: str


def _standing_out(values: Mapping[str, float | None], ratio: float) -> list[str]:
    high = unusually_high(np.array(list(values.values()), dtype=float), ratio)
    return [scan for scan, is_high in zip(values, high, strict=True) if is_high]


def count_flag(scan: str, bundle: str, streamlines: int, distinct: int) -> Flag | None:
    if distinct == 1:
        return Flag(scan, bundle, "single-curve", f"a single curve, in {streamlines} streamline(s)")
    if distinct < FEW_CURVES:
        detail = f"only {distinct} different curves, in {streamlines} streamlines"
        return Flag(scan, bundle, "few-streamlines", detail)
    return None


def _direction_flags(scan: str, known: ScanQuality) -> Iterator[Flag]:
    if not (angles := known["angles"]):
        return
    fault = f"its principal directions are {angles[UNCHANGED]:.0f}° off its bundles"
    if corrections := likely_corrections(angles):
        table = "its bvecs (image axes)" if known["shells"] else "its tensors' image axes"
        advice = (
            f"{' or '.join(corrections)} in {table} would make that {angles[corrections[0]]:.0f}°"
        )
        yield Flag(scan, None, "gradients", f"{fault}; {advice}")
    elif angles[UNCHANGED] > _ASTRAY_DEGREES:
        advice = "check that the streamlines and the gradients belong to this image"
        yield Flag(scan, None, "directions", f"{fault}, and no flip explains it; {advice}")


def _shape_flags(scan: str, known: ScanQuality) -> Iterator[Flag]:
    degrees = np.degrees(np.arccos(np.clip((np.trace(known["rotation"]) - 1) / 2, -1, 1)))
    if degrees > _TURNED_DEGREES:
        detail = f"its bundles had to be rotated by {degrees:.0f}°; are left and right swapped?"
        yield Flag(scan, None, "misplaced", detail)
    for name in known["reversed"]:
        yield Flag(scan, name, TURNED, "it ran the other way, and was turned")
    for name, count in known["streamlines"].items():
        if flag := count_flag(scan, name, count, known["distinct_curves"][name]):
            yield flag


def _misplaced(quality: Mapping[str, ScanQuality]) -> Iterator[Flag]:
    for name in sorted({name for known in quality.values() for name in known["misfit_mm"]}):
        misfits = {scan: known["misfit_mm"].get(name) for scan, known in quality.items()}
        for scan in _standing_out(misfits, 2.5):
            if (misfits[scan] or 0) > _MISPLACED_MM:
                detail = f"its centre line is {misfits[scan]:.0f} mm from the cohort's"
                yield Flag(scan, name, "misplaced", detail)


def _acquisition_flags(quality: Mapping[str, ScanQuality], usual: str) -> Iterator[Flag]:
    noise = {scan: known["snr"] and 1 / known["snr"] for scan, known in quality.items()}
    for scan in _standing_out(noise, 1.5):
        yield Flag(scan, None, "noise", f"its SNR at b=0 is only {quality[scan]['snr']:.1f}")
    # Most scans have no bad slice at all, and a ratio to zero says nothing.
    for name, offset in ("motion_translation", 0), ("motion_rotation", 0), ("motion_bad_slices", 1):
        values = {scan: known["motion"].get(name, np.nan) for scan, known in quality.items()}
        high = _standing_out({scan: value + offset for scan, value in values.items()}, 2)
        median = np.nanmedian([*values.values()]) if high else np.nan
        for scan in high:
            detail = f"{name} is {values[scan]:.3g}, and the median {median:.3g}"
            yield Flag(scan, None, "motion", detail)
    for scan, known in quality.items():
        if known["protocol"] != usual:
            yield Flag(scan, None, "protocol", f"{known['protocol']}, where the usual is {usual}")


def scan_flags(quality: Mapping[str, ScanQuality], usual_protocol: str) -> list[Flag]:
    """Flag scans by what the stages measured in each scan."""
    flags = [*_misplaced(quality), *_acquisition_flags(quality, usual_protocol)]
    for scan, known in quality.items():
        flags += [*_direction_flags(scan, known), *_shape_flags(scan, known)]
    return flags


def sequence_flags(
    bundle: BundleSequences, screening: Screening, *, oriented: bool
) -> Iterator[Flag]:
    """Flag scans by one bundle's values. If it is ``oriented``, geometry has settled its ends."""
    for kind, values, ratio, what in (
        ("outlier", screening.distance, 2.5, "far from the cohort's mean"),
        ("rough", screening.roughness, 3, "rough"),
    ):
        for row in np.flatnonzero(unusually_high(values, ratio)):
            detail = f"{values[row]:.1f} times as {what} as the median scan"
            yield Flag(bundle.scans[row], bundle.name, kind, detail)
    if not oriented:
        for row in np.flatnonzero(seems_reversed(bundle)):
            detail = "its profile mirrors the cohort's; check which end is node 0"
            yield Flag(bundle.scans[row], bundle.name, "reversed", detail)


def protocols_message(protocols: Mapping[str, Sequence[str]]) -> str:
    described = " ".join(f"{name}: {listing(scans, 6)}." for name, scans in protocols.items())
    return f"The scans have {len(protocols)} different protocols. {described}"


def announce(flags: Sequence[Flag]) -> None:
    """Log one line for each fault of the gradients, and one for each other kind of flag."""
    for flag in flags:
        if flag.kind not in (*_LISTED, *_WITH_OWN_MESSAGE):
            log.warning("%s: %s.", flag.scan, flag.detail)
    for kind, heading in _LISTED.items():
        places = (
            f"{flag.scan} ({flag.bundle})" if flag.bundle else flag.scan
            for flag in flags
            if flag.kind == kind
        )
        if named := list(dict.fromkeys(places)):
            log.warning("%s: %s.", heading, listing(named))

"""The largest inputs that are accepted. docs/limits.md lists them.

Each lies well above real use. It is checked from a header, a file's size or a count, before the
memory or the time that it guards is spent.
"""

from dataclasses import dataclass

from dmri_dcnn.errors import InputError

_GB = 10**9
_DAMAGED_HEADER = "If that is wrong, the header is damaged: convert the image again."
_ONE_BUNDLE = "Give single bundles, or a random sample of their streamlines."


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    advice: str

    def check(self, count: int, source: object) -> None:
        """Raise `InputError` if ``source``, a file or a description, has too many."""
        if count > self.most:
            raise InputError(
                f"{source} has {count:,} {self.unit}, and the limit is {self.most:,}. {self.advice}"
            )


VOXELS = Limit(512**3, "voxels in a volume", f"Crop it. {_DAMAGED_HEADER}")
VOLUMES = Limit(10_000, "volumes", f"Give only the shells to be fitted. {_DAMAGED_HEADER}")
IMAGE_BYTES = Limit(32 * _GB, "bytes of image data", f"Crop it. {_DAMAGED_HEADER}")
STREAMLINES = Limit(5_000_000, "streamlines", _ONE_BUNDLE)
TRACTOGRAM_BYTES = Limit(4 * _GB, "bytes of streamlines", _ONE_BUNDLE)
TABLE_BYTES = Limit(
    2 * _GB, "bytes of text", "Check that it is the right file, and keep only what is to be tested."
)
SCANS = Limit(100_000, "scans", "Check the IDs, or split the study.")
BUNDLES = Limit(2_000, "bundles", "Check that every scan names its bundles alike.")
NODES = Limit(1_000, "different nodes", "Number the nodes alike in every scan, or use fewer.")
LEVELS = Limit(100, "levels", "Choose some with --levels, or pass --continuous for a quantity.")
PERMUTATIONS = Limit(10**6, "permutations", "Ask for fewer.")

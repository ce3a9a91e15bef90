"""Classify your own videos with the UCF-11 set-up of Zhen et al. 2019. See docs/video.md.

From the checkout, with the `examples` extra: python -m examples.ucf11 FOLDER
"""

import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold

from dmri_dcnn.errors import InputError
from dmri_dcnn.models.dcnn import ManifoldDCNN
from dmri_dcnn.models.spd_sru import SpdSru
from dmri_dcnn.models.video import CovarianceClassifier, FrameFeatures
from dmri_dcnn.training.devices import resolve_device
from dmri_dcnn.training.examples import Examples
from examples.video_trial import GEOMETRIES, positive, summary, training_options, trial

SUFFIXES = (".avi", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")
FRAME_STEP, FRAMES, WIDTH, HEIGHT = 3, 50, 160, 120
BLOCKS, TAPS = ((3, 3), (3, 4), (4, 4)), 5
CLIPS_AT_ONCE = 4


def find_videos(folder):
    """List the videos below ``folder``: CLASS/VIDEO, or CLASS/GROUP/VIDEO for one recording."""
    paths = sorted(
        path.relative_to(folder)
        for path in folder.glob("*/**/*")
        if path.suffix.lower() in SUFFIXES and path.is_file()
    )
    videos = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    if len({path.parts[0] for path in videos}) < 2:
        raise InputError(
            f"{folder} needs a folder for each of two or more classes, with videos "
            f"({', '.join(SUFFIXES)}) in it."
        )
    return videos


def read_clip(path, frames, width, height):
    """Read a video as bytes (frames, 3, height, width).

    A short video starts with repeats of its first frame.
    """
    try:
        with path.open("rb") as file, av.open(file) as video:
            decoded = video.decode(video=0) if video.streams.video else ()
            kept = [
                frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
                for frame in islice(decoded, 0, FRAME_STEP * frames, FRAME_STEP)
            ]
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace it or move it away.") from error
    if not kept:
        raise InputError(f"{path} has no frames. Replace it or move it away.")
    return np.stack([kept[0]] * (frames - len(kept)) + kept).transpose(0, 3, 1, 2)


def folds_of(videos, labels, count, seed):
    """Return training and test rows. Clips of one recording are alike, so they stay together."""
    groups = np.array([str(Path(*path.parts[:2])) for path in videos])
    for label in np.unique(labels):
        if (sources := len({*groups[labels == label]})) < count:
            name = videos[np.argmax(labels == label)].parts[0]
            raise InputError(
                f"Class {name} has {sources} separate recording(s), too few for {count} folds. "
                f"Add videos, or pass fewer --folds."
            )
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return list(splitter.split(labels, labels, groups))


def build(model, geometry, classes):
    """Build the named classifier for a geometry and a number of classes."""
    features, manifold = FrameFeatures(3, [4, 6], kernel=7, stride=2), GEOMETRIES[geometry]
    if model == "spd-sru":
        return CovarianceClassifier(features, SpdSru(manifold, features.width + 1), classes)
    return CovarianceClassifier(features, ManifoldDCNN(manifold, BLOCKS, TAPS), classes)


def cross_validate(options):
    device, videos = resolve_device(options.device), find_videos(options.folder)
    classes, labels = np.unique([path.parts[0] for path in videos], return_inverse=True)
    folds = folds_of(videos, labels, options.folds, options.seed)
    print(f"{len(videos)} videos in {len(classes)} classes", flush=True)
    width, height = options.size
    # UCF-11 decodes to 4.6 GB, so the clips are kept on disk.
    with tempfile.TemporaryFile() as file:
        shape = len(videos), options.frames, 3, height, width
        for path in videos:
            file.write(read_clip(options.folder / path, options.frames, width, height).tobytes())
        file.flush()
        clips = np.memmap(file, np.uint8, "r", shape=shape)
        rows = np.arange(len(videos))
        examples = Examples(
            lambda rows: torch.from_numpy(clips[rows]), rows, labels, CLIPS_AT_ONCE, device
        )
        model = partial(build, options.model, options.geometry, len(classes))
        return [
            trial(model, examples[training], examples[test], options.seed, options.epochs)
            for training, test in folds
        ]


def main(arguments=None):
    parser = training_options(__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of videos for each class")
    parser.add_argument("--model", choices=("dcnn", "spd-sru"), default="dcnn")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=positive, default=FRAMES)
    parser.add_argument(
        "--size", type=positive, nargs=2, default=(WIDTH, HEIGHT), metavar=("WIDTH", "HEIGHT")
    )
    options = parser.parse_args(arguments)
    if options.folds < 2:
        parser.error("--folds must be 2 or more")
    try:
        print(f"{options.model}: {summary(cross_validate(options))}")
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()

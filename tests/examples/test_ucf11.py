"""The UCF-11 example, on generated clips."""

import re

import av
import numpy as np
import pytest

from examples import ucf11

SMALL = "--size", "32", "24", "--frames", "4", "--folds", "2"


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w") as video:
        stream = video.add_stream("mpeg4", rate=25)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        video.mux(stream.encode())


def drifting_stripes(rng, upright, length):
    phase = np.arange(64) - 2 * np.arange(length)[:, None] + rng.uniform(0, 16)
    stripes = 128 + 100 * np.sin(phase * np.pi / 8)
    image = stripes[:, None, :, None] if upright else stripes[:, :48, None, None]
    return (image * rng.uniform(0.6, 1, 3) + np.zeros((48, 64, 3))).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for upright, name in enumerate(["flat: one", "upright"]):
        for index in range(8):
            frames = drifting_stripes(rng, upright, rng.integers(5, 20))
            write_video(tmp_path / name / f"group{index // 2}" / f"{index}.avi", frames)
        (tmp_path / name / "notes.xgtf").write_text("not a video")
        (tmp_path / name / "._0.avi").write_text("not a video")
    return tmp_path


@pytest.mark.parametrize("model", ["dcnn", "spd-sru"])
def test_classes_are_learned_from_a_folder(folder, capsys, model):
    ucf11.main([str(folder), *SMALL, "--model", model])
    printed = capsys.readouterr().out
    assert "16 videos in 2 classes" in printed
    assert float(re.search(r"accuracy (\S+)", printed)[1]) > 0.9


@pytest.mark.parametrize(("length", "expected"), [(20, [0, 3, 6, 9]), (5, [0, 0, 0, 3])])
def test_every_third_frame_is_kept_and_resized(tmp_path, length, expected):
    frames = np.zeros((length, 48, 64, 3), np.uint8)
    frames[..., 0] = 12 * np.arange(length)[:, None, None]
    write_video(tmp_path / "ramp.mp4", frames)
    clip = ucf11.read_clip(tmp_path / "ramp.mp4", 4, 32, 24)
    assert clip.shape == (4, 3, 24, 32)
    np.testing.assert_allclose(clip.mean((2, 3)), np.outer(expected, [12, 0, 0]), atol=5)


def test_clips_of_one_recording_stay_in_one_fold(folder):
    videos = ucf11.find_videos(folder)
    folds = ucf11.folds_of(videos, np.repeat([0, 1], 8), 4, seed=0)
    assert sorted(row for _, test in folds for row in test) == list(range(16))
    for training, test in folds:
        assert not {videos[row].parent for row in training} & {videos[row].parent for row in test}


def test_faults_are_named(folder):
    with pytest.raises(SystemExit, match="two or more classes"):
        ucf11.main([str(folder / "absent")])
    with pytest.raises(SystemExit, match=r"Class flat: one has 4 .* 5 folds"):
        ucf11.main([str(folder)])
    (folder / "upright" / "broken.avi").write_text("not a video")
    with pytest.raises(SystemExit, match=r"broken\.avi cannot be read"):
        ucf11.main([str(folder), *SMALL])

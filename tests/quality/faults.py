"""Plant faults in a copy of a simulated TRACULA tree."""

import shutil

import nibabel as nib
import numpy as np

from tests.support import init_tracula


def copy_study(small_tree, folder):
    """A study that holds its own tree and participants table."""
    shutil.copytree(small_tree, folder, symlinks=True, dirs_exist_ok=True)
    init_tracula(folder, folder)
    return folder


def dmri(study, scan):
    return study / "tracula" / scan / "dmri"


def tract(study, scan, bundle):
    return study / "tracula" / scan / "dpath" / f"{bundle}_avg16_syn_bbr" / "path.pd.trk"


def edit_numbers(path, change):
    np.savetxt(path, change(np.loadtxt(path)), fmt="%.6f")


def edit_streamlines(path, change):
    """``change`` takes and gives a list of streamlines in world mm."""
    file = nib.streamlines.load(path)
    lines = nib.streamlines.Tractogram(change(list(file.streamlines)), affine_to_rasmm=np.eye(4))
    nib.streamlines.save(lines, path, header=file.header)


def write_motion(study, scan, translation, bad_slices=0):
    header = "AvgTranslation AvgRotation PercentBadSlices AvgDropoutScore"
    (dmri(study, scan) / "dwi_motion.txt").write_text(
        f"{header}\n{translation} 0.004 {bad_slices} 1\n"
    )

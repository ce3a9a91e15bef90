"""ODFs against tensors at the paper's largest size, and SHORE against DIPY."""

import tempfile
import time
from pathlib import Path

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames, get_sphere
from dipy.io.image import load_nifti_data
from dipy.reconst.shore import ShoreModel
from threadpoolctl import threadpool_limits

from benchmarks.cohorts import as_bundle, as_table, odf_sequences, tensor_sequences
from benchmarks.timing import command_cost
from dmri_dcnn.diffusion.gradients import make_gradients
from dmri_dcnn.diffusion.odfs import OdfFitter, choose_model, directions, harmonics
from dmri_dcnn.io.store.sequences import SEQUENCES, write_sequences
from dmri_dcnn.io.store.study import SETTINGS, Study, settings_text
from dmri_dcnn.pipelines.execution.job import RECORD, Job

_BUNDLES = 10
SUBJECTS, CARRIERS = 669, 247
NODES = np.linspace(11, 73, 18).round().astype(int)


def shore() -> None:
    """Both sides build their matrices, fit real voxels, and evaluate ODFs; by CPU time.

    The 30,000 voxels are a seventh of a brain. We evaluate as bundle-seq does: a bundle's
    worth at a time, in single precision, on one of each opposite pair among DIPY's 724 directions.
    """
    image, bval, bvec = get_fnames(name="small_101D")
    signal = np.tile(load_nifti_data(image).reshape(-1, 102), (50, 1)).astype(float)
    gradients = make_gradients(np.loadtxt(bval), np.loadtxt(bvec).T, b0_threshold=50)
    sphere = get_sphere(name="repulsion724")
    began = time.process_time()
    table = gradient_table(gradients.bvals, bvecs=gradients.directions)
    theirs = ShoreModel(table, radial_order=6, zeta=700).fit(signal).odf(sphere)
    between = time.process_time()
    coefficients = OdfFitter(choose_model(gradients), gradients).fit(signal.T)
    for bundle in np.split(coefficients.astype(np.float32), _BUNDLES):
        ours = bundle @ harmonics(directions(), 6).T.astype(np.float32)
    seconds = between - began, time.process_time() - between
    difference = np.abs(np.tile(ours, 2) - theirs[-len(ours) :]).max() / theirs.max()
    print(
        f"SHORE: DIPY {seconds[0]:.2f} s, ours {seconds[1]:.3f} s, {seconds[0] / seconds[1]:.0f}x; "
        f"largest difference {difference:.1e} of the peak",
        flush=True,
    )


def _store(study: Study, data: str, scans: list[str]) -> None:
    def bundles():
        for nodes in NODES:
            tensors = tensor_sequences(np.random.default_rng(nodes), SUBJECTS, nodes)
            points = odf_sequences(tensors, directions()) if data == "odf" else tensors
            yield as_bundle(f"bundle{nodes}", points)

    def write(out: Path) -> dict:
        write_sequences(out / SEQUENCES, bundles())
        filled = {f"bundle{nodes}": {} for nodes in NODES}
        summary = {"quality": {}, "ends": {}, "flags": [], "filled_nodes": filled, "roughness": {}}
        return {"scans": [[scan] for scan in scans], "longitudinal": False, **summary}

    Job("sequences", study.folder / "sequences" / data / RECORD, {}, {}, write).result()


def permtest() -> None:
    """The whole command, in a study that holds only its sequences."""
    table = as_table({"APOE": np.arange(SUBJECTS) < CARRIERS})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = Study(folder, "tracula", folder / "absent", folder / "participants.csv")
        table.to_csv(study.participants, index_label="participant_id")
        (folder / SETTINGS).write_text(settings_text(study))
        costs = []
        for data in ("tensor", "odf"):
            _store(study, data, list(table.index))
            costs.append(
                command_cost("permtest", "--study", folder, "--group", "APOE", "--data", data)
            )
            print(f"| {data} | {costs[-1]} |", flush=True)
    wall, cpu, _ = np.divide(costs[1], costs[0])
    print(f"ODFs take {wall:.2f} times as long as tensors, and {cpu:.2f} times the CPU time.")


if __name__ == "__main__":
    with threadpool_limits(1):
        shore()
    permtest()

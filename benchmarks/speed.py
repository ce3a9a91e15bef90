"""The whole permtest command against retraining layer by layer for every permutation."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.cohorts import as_table, tensor_sequences, write_tables
from benchmarks.timing import timed
from dmri_dcnn.geometry.manifold import Euclidean
from dmri_dcnn.models.dcnn import ManifoldDCNN

SUBJECTS, SMALL_GROUP, BUNDLES, NODES, STEPS = 196, 29, 18, 40, 500


class _Averages(Euclidean):
    """Each layer as one matrix product."""

    def weighted_mean(self, packed, weights):
        return (weights[..., 0, 0].T @ packed.flatten(2)).unflatten(2, packed.shape[2:])


def baseline_seconds(tensors: Tensor) -> float:
    """One permutation of one bundle: 500 steps for each group, on all cores."""
    sequences = (1000 * tensors).float().flatten(-2)
    networks = [ManifoldDCNN(_Averages()) for _ in range(2)]
    optimisers = [torch.optim.SGD(network.parameters(), lr=0.005) for network in networks]
    groups = sequences.tensor_split([SMALL_GROUP])
    began = time.perf_counter()
    for network, optimiser, group in zip(networks, optimisers, groups, strict=True):
        for _ in range(STEPS):
            optimiser.zero_grad()
            (network(group[:, :-1]) - group[:, 1:]).square().mean().backward()
            optimiser.step()
    return time.perf_counter() - began


def main() -> None:
    rng = np.random.default_rng(0)
    bundles = {f"bundle{k}": tensor_sequences(rng, SUBJECTS, NODES) for k in range(BUNDLES)}
    table = as_table(
        {
            "group": rng.permutation(SUBJECTS) < SMALL_GROUP,
            "age": rng.normal(65, 7, SUBJECTS),
            "sex": rng.choice(["F", "M"], SUBJECTS),
            "site": rng.choice(["A", "B", "C"], SUBJECTS),
        }
    )
    baseline = baseline_seconds(torch.from_numpy(bundles["bundle0"]))
    print(f"Baseline: {baseline:.1f} s per permutation and bundle", flush=True)
    refit = "--method refit --geometry log-euclidean"
    covariates = "--covariates age,sex,site"
    cases = [("", 5000), (covariates, 5000), (refit, 511), (f"{refit} {covariates}", 511)]
    with tempfile.TemporaryDirectory() as scratch:
        inputs = write_tables(Path(scratch), bundles, table)
        for index, (options, permutations) in enumerate([*cases, ("", 100_000)]):
            study = Path(scratch) / str(index)
            timed("init", study, *inputs)
            arguments = f"--group group --permutations {permutations} {options}".split()
            seconds, gigabytes = timed("permtest", "--study", study, *arguments)
            ratio = baseline * BUNDLES * permutations / seconds
            print(
                f"| {options or 'defaults'} | {permutations} | {seconds:.1f} s | "
                f"{gigabytes:.1f} GB | {ratio:,.0f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()

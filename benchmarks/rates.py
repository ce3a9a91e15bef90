"""Rejection rates over many simulated data sets."""

import argparse
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from zlib import crc32

import numpy as np
import pandas as pd

from dmri_dcnn.pipelines.execution.workers import run_all

Trial = Callable[[np.random.Generator], Mapping[str, float] | Sequence[Mapping[str, float]]]


def arguments(description: str, sets: int, *, profiles: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if profiles:
        parser.add_argument("nodes", help="the ALS cohort's nodes.csv; see examples/als.sh")
    parser.add_argument("--sets", type=int, default=sets, help="data sets per row")
    parser.add_argument("--seed", type=int, default=2027, help="defaults were tuned on seed 1")
    parser.add_argument("--only", nargs="*", help="the rows to run")
    parser.add_argument("--jobs", type=int)
    return parser.parse_args()


def _run(trial: Trial, stream: tuple[int, int], index: int) -> Sequence[Mapping[str, float]]:
    logging.getLogger("dmri_dcnn").setLevel(logging.ERROR)  # Trials would repeat their warnings.
    rows = trial(np.random.default_rng((*stream, index)))
    return [rows] if isinstance(rows, Mapping) else rows


def repeat(name: str, trial: Trial, options: argparse.Namespace) -> pd.DataFrame:
    """The results of independent trials; the stream depends on the seed and the row's name."""
    work = partial(_run, trial, (options.seed, crc32(name.encode())))
    batches = run_all(work, range(options.sets), options.jobs, name)
    return pd.DataFrame([row for batch in batches for row in batch])


def rejections(p_values: pd.DataFrame) -> pd.Series:
    return (p_values <= 0.05).sum() / p_values.notna().sum()


def show(name: str, values: pd.Series) -> None:
    cells = ", ".join(f"{key} {value:.3f}" for key, value in values.dropna().items())
    print(f"{name}: {cells}", flush=True)


def show_rejections(scenarios: Mapping[str, Callable], options: argparse.Namespace) -> None:
    """Each scenario takes the path of the real profiles, and a generator."""
    for name in options.only or scenarios:
        show(name, rejections(repeat(name, partial(scenarios[name], options.nodes), options)))

"""One bundle's test as jobs, which any process or host can run, and whose results are kept."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.bundle import BundleTest
from dmri_dcnn.inference.effect_tables import effect_columns
from dmri_dcnn.inference.features import describe
from dmri_dcnn.inference.refits import Range, RefitPlan, plan_refits
from dmri_dcnn.io.formats.arrays import open_arrays, write_arrays
from dmri_dcnn.io.store.content import content_key, program_key
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import file_name
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import BundleDesign, Design
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.permutations import Enumeration, Permutations, RandomDraws
from dmri_dcnn.stats.pvalues import exceedance, monte_carlo_interval, p_value
from dmri_dcnn.training.devices import resolve_device

SEQUENCES_CHANGED = "The study's sequences changed during the test. Run it again."

_STATISTICS = "statistics.safetensors"
_LONGEST_STEM = 60


@dataclass(frozen=True)
class Tested:
    """``row`` and ``nodes`` are parts of the tables; the rest is as in `Statistics`."""

    row: dict[str, object]
    nodes: pd.DataFrame
    nulls: dict[str, Array]
    at_nodes: Array


@dataclass(frozen=True)
class BundleWork:
    """Small enough to be sent with every job: the bundle itself is loaded where it is used.

    Attributes
    ----------
    present
        Which of the design's scans have the bundle.
    enumerate_all
        The whole family shares every relabelling, in place of random draws.
    data_key
        The `content_key` of what ``load`` gives.
    """

    name: str
    design: Design
    present: NDArray[np.bool_]
    technical: Array | None
    settings: PermtestSettings
    enumerate_all: bool
    load: Callable[[str], BundleSequences]
    data_key: str

    def _part(self) -> BundleDesign:
        return self.design.restrict(self.present, self.technical)

    def _bundle(self, part: BundleDesign) -> BundleSequences:
        torch.set_num_threads(1)
        bundle = self.load(self.name)
        if content_key(bundle) != self.data_key:
            raise InputError(SEQUENCES_CHANGED)
        scans = self.design.table.index[part.scans]
        return bundle.select(pd.Index(bundle.scans).get_indexer(scans))

    def _test_of(self, bundle: BundleSequences, part: BundleDesign) -> BundleTest | str:
        """Or why the data allow none. A fault of this host is raised, lest it be kept as that."""
        resolve_device(self.settings.device)
        try:
            return BundleTest(bundle, part.model, self.settings)
        except InputError as error:
            return str(error)

    def _passes(self, part: BundleDesign) -> list[Enumeration | RandomDraws]:
        """The relabellings that the family shares come first, and those behind p last."""
        every, count = Enumeration(part.model), self.settings.permutations + 1
        if self.enumerate_all:
            return [every]
        draws = RandomDraws(self.design.blocks, part.units, count, self.settings.seed)
        return [draws, every] if every.count <= count else [draws]

    def _chunks(self, part: BundleDesign) -> Iterable[Permutations]:
        return chain.from_iterable(self._passes(part))

    def plan(self) -> RefitPlan:
        part = self._part()
        manifold = describe(self._bundle(part), self.settings.geometry).manifold
        batched = manifold.flat and self.settings.model == "dcnn"
        return plan_refits(
            part.model, self._chunks(part), steps=self.settings.steps, batched=batched
        )

    def seconds_per_refit(self) -> float:
        part = self._part()
        test = self._test_of(self._bundle(part), part)
        return 0 if isinstance(test, str) or test.dcnn is None else test.dcnn.seconds_per_refit()

    def refit(self, own: Range, _out: Path) -> Record:
        part = self._part()
        test = self._test_of(self._bundle(part), part)
        if isinstance(test, str):
            return {"statistics": [0.0] * len(own.rows)}  # Never used: `test` says why.
        assert test.dcnn is not None
        orders = next(islice(self._chunks(part), own.chunk, None))
        return {"statistics": test.dcnn(part.model.contrasts(orders)[own.rows]).tolist()}

    def test(self, refitted: Array | None, out: Path) -> Record:
        design, part = self.design, self._part()
        bundle = self._bundle(part)
        test = self._test_of(bundle, part)
        if isinstance(test, str):
            return {"note": test}
        passes = self._passes(part)
        by_pass = [None] * 2 if refitted is None else np.split(refitted, [passes[0].count])
        results = list(map(test.run, passes, by_pass))
        shared, own, exact = results[0], results[-1], isinstance(passes[-1], Enumeration)

        joint = own.nulls["joint"]
        p = p_value(joint)
        low, high = (p, p) if exact else monte_carlo_interval(p, self.settings.permutations)
        whole, nodes = effect_columns(test.description, design, part.model)
        row = {
            **{
                f"p_{key}": p_value(own.nulls[key])
                for key in ("dcnn", "profile", "fa")
                if key in own.nulls
            },
            "p": p,
            "p_low": low,
            "p_high": high,
            "p_min": exceedance(joint, joint.max(keepdims=True))[0] if exact else 1 / len(joint),
            "relabellings": len(joint),
            "exact": "yes" if exact else "no",
            "reference": design.levels[0] if design.levels else None,
            "driver": own.driver,
            "peak_node": bundle.nodes[round(own.peak)] if np.isfinite(own.peak) else np.nan,
            **whole,
        }
        place = bundle.coordinates
        place = np.full((len(nodes), 3), np.nan) if place is None else place
        located = pd.DataFrame({"node": bundle.nodes, **dict(zip("xyz", place.T, strict=True))})
        write_arrays(out / _STATISTICS, shared.nulls | {"at_nodes": shared.at_nodes})
        return {
            "row": {k: v.item() if isinstance(v, np.generic) else v for k, v in row.items()},
            "nodes": located.join(nodes).to_dict("list"),
        }

    def key(self) -> str:
        """Covers all that the result depends on; not the other bundles, nor unused columns."""
        design = self.design
        used = design.table[design.table.columns.intersection(design.spec.columns)]
        return content_key(
            replace(design, table=used, left_out={}, notes=[]),
            self.present,
            # Their last digits can differ between the hosts that work on one test.
            None if self.technical is None else self.technical.astype(np.float32),
            replace(self.settings, bundles=()),
            self.enumerate_all,
            self.data_key,
            program_key(),
        )


class BundleJobs:
    """A bundle's jobs. Their folder is named by its key, so no test ever replaces another."""

    def __init__(self, work: BundleWork, root: Path) -> None:
        key, settings = work.key(), work.settings
        self.work, self._options = work, asdict(settings) | {"bundles": None, "test_key": key}
        self._folder = root / f"{file_name(work.name)[:_LONGEST_STEM]}_{key}"
        refits = settings.method == "refit" and settings.test != "profile"
        self._plan = work.plan() if refits else None
        self.ranges = {
            f"{work.name}, range {index}": Job(
                self._folder / f"range-{index}",
                self._options | asdict(own),
                {},
                partial(work.refit, own),
            )
            for index, own in enumerate(self._plan.ranges if self._plan else [])
        }

    def test(self, ranges: dict[str, Record]) -> Job:
        """``ranges`` holds the records of at least this bundle's."""
        refitted = None
        if self._plan:
            values = np.concatenate([ranges[name]["statistics"] for name in self.ranges])
            refitted = values[self._plan.sources]
        return Job(self._folder, self._options, {}, partial(self.work.test, refitted))

    def read(self, record: Record) -> Tested | str:
        """The result of `test`, or why the bundle cannot be tested."""
        if "note" in record:
            return record["note"]
        with open_arrays(self._folder / _STATISTICS) as file:
            nulls = {name: file.get_tensor(name) for name in sorted(file.keys())}
        at_nodes = nulls.pop("at_nodes")
        nodes = pd.DataFrame({"bundle": self.work.name, **record["nodes"]})
        return Tested(record["row"], nodes, nulls, at_nodes)

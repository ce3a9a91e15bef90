"""A forward and backward pass of the scan networks, against their literal versions.

Each side runs in a new process, on one thread, with the allocator's settings that workers get.
The literal side may also keep all memory that it frees, which spares it the page faults.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.timing import program_cost
from dmri_dcnn.geometry.gauge import plain_stencil
from dmri_dcnn.geometry.healpix import PIXELS, harmonics, pixel_directions
from dmri_dcnn.models.scan_classifier import ScanClassifier
from dmri_dcnn.models.steerable import GaugeConv
from dmri_dcnn.pipelines.execution.workers import one_thread_each, variables
from tests.literal_scans import Neighbourhoods, gauge_convolution, scan_logits

_KEEP_ALL = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
_WORKER = (
    "import sys; sys.path.insert(0, '');"
    "from benchmarks.network_speed import _measure; _measure(*sys.argv[1:])"
)

Case = tuple[nn.Module, Callable[[], Tensor]]


def full_scan(literal: bool) -> Case:
    """CKN2 + GEVNet on 192 x 77 x 95 x 77."""
    scan = torch.randn(1, 28, 77, 95, 77) / 10
    scan[:, 0] += 1
    model = ScanClassifier("ckn2+gevnet", 2, order=6)
    model.initialise([torch.cat(scan[..., :32, :32, :64].split(16, -1))])
    nn.init.normal_(model.head.weight)
    for part in model.spatial.parameters():
        part.data += 0.02 * torch.randn_like(part)  # At orthogonal filters, eigh gives NaN.
    model.eval()
    if not literal:
        return model, lambda: model(scan)
    basis = torch.from_numpy(harmonics(pixel_directions(), 6)).float()
    pixels = torch.tensordot(basis, scan[0], 1)
    return model, lambda: scan_logits(model, pixels)


def second_order_layer(literal: bool) -> Case:
    """GEVNet's second layer on a scan's 150 spheres. The plain stencil has only 81 pairs."""
    layer = GaugeConv(plain_stencil(), (8, 3), (12, 3))
    field, grid = torch.randn(3, 8, 150, PIXELS, requires_grad=True), Neighbourhoods(np.zeros(192))
    return layer, lambda: gauge_convolution(grid, layer, field) if literal else layer(field)


CASES = {"scan": (full_scan, 2), "layer": (second_order_layer, 6)}


def _measure(case: str, side: str, out: str) -> None:
    torch.manual_seed(0)
    build, repeats = CASES[case]
    (module, forward), seconds = build(side == "literal"), []
    for _ in range(repeats):
        module.zero_grad()
        began = time.perf_counter()
        (loss := forward().square().mean()).backward()
        seconds.append(time.perf_counter() - began)
    gradient = torch.cat([weight.grad.flatten() for weight in module.parameters()])
    Path(out).write_text(json.dumps([min(seconds), loss.item(), gradient.tolist()]))


def main() -> None:
    print("| Case | Literal | Ours | Ratio | Loss differs by | Gradient by |\n" + "|---" * 6 + "|")
    with tempfile.NamedTemporaryFile() as out, one_thread_each():
        for case in sys.argv[1:] or CASES:
            results, cells = [], []
            for side in ("literal", "ours"):
                with variables(_KEEP_ALL if side == "literal" else {}):
                    cost = program_cost([sys.executable, "-c", _WORKER, case, side, out.name])
                results.append(json.loads(Path(out.name).read_text()))
                cells.append(f"{results[-1][0]:.3f} s, {cost.gigabytes:.1f} GB")
            (slow, *theirs), (quick, *ours) = results
            for expected, actual in zip(theirs, ours, strict=True):
                error = np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)
                cells.append(f"{error:.0e}")
            cells.insert(2, f"{slow / quick:.1f}x")
            print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

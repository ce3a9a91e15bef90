"""Points, isometries and networks that the tests of the sequence models share."""

import numpy as np
import torch

from benchmarks.cohorts import odf_sequences, tensor_sequences
from dmri_dcnn.diffusion.odfs import directions
from dmri_dcnn.geometry.manifold import Euclidean
from dmri_dcnn.geometry.matfun import expm
from dmri_dcnn.geometry.sphere import Sphere
from dmri_dcnn.models.dcnn import ManifoldDCNN


def network_on(manifold, **options):
    torch.manual_seed(0)
    return ManifoldDCNN(manifold, **options).double()


def points_on(manifold, size, batch=2, nodes=6):
    noise = torch.tensor(np.random.default_rng(0).normal(size=(batch, nodes, size)))
    if isinstance(manifold, Sphere):
        return noise.abs() / noise.norm(dim=-1, keepdim=True)
    if type(manifold) is Euclidean:
        return noise
    noise = torch.tensor(np.random.default_rng(0).normal(size=(batch, nodes, size, size)))
    return expm(0.2 * (noise + noise.mT))


def sequences_on(manifold, subjects=2, nodes=10):
    tensors = tensor_sequences(np.random.default_rng(0), subjects, nodes)
    if not isinstance(manifold, Sphere):
        return torch.tensor(1000 * tensors)
    points = torch.tensor(np.tile(odf_sequences(tensors, directions()), 2)).double()
    return points / points.norm(dim=-1, keepdim=True)


def orthogonal(size):
    return torch.linalg.qr(torch.tensor(np.random.default_rng(1).normal(size=(size, size)))).Q


def congruence(matrix):
    return lambda points: matrix @ points @ matrix.T

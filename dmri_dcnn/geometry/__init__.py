"""Manifolds and matrix functions, in torch."""

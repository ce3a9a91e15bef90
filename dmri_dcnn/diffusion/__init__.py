"""Diffusion models and bundle sampling: arrays in, arrays out."""

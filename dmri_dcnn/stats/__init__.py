"""Designs, relabellings, test statistics and p-values, in NumPy."""

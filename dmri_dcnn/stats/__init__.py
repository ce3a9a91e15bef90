"""Designs, permutations, test statistics and p-values, in NumPy."""

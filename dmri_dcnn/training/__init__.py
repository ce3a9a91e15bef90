"""Fitting networks to groups of subjects."""

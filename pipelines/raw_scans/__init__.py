"""Resample and harmonise raw scans for the classifiers."""

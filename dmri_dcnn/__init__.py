"""Group differences in white-matter bundles, from whole tensors and ODFs."""

__version__ = "0.1.0"

"""Start, open and check a study."""

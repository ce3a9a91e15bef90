"""Read the along-tract profiles that other programs have made."""

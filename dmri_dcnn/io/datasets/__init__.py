"""Find a study's scans in each layout of folders, and join them to the participants table."""

"""Run jobs on cores, in shards or through Slurm, and keep their results."""

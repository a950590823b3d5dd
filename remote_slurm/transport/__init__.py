"""A script goes in and verdicts come out. Knows nothing of Slurm."""

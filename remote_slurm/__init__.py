"""Follow, submit and recover Slurm jobs over pinned SSH."""

"""From Slurm's bytes to values: whole, or an error that names the place. Pure."""

"""The adapter: what we ask of Slurm, through its commands or its REST API."""

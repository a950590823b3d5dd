"""A real Slurm cluster in a container, and the tests, demo and benchmarks that use it."""

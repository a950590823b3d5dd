from remote_slurm.cli.main import main

main()

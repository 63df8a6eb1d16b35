#!/bin/bash
# Runs any command of dali-prefilter as a small SLURM job, which submits the workers' jobs itself:
#
#     sbatch driver.sbatch createdb afdb_rep_v4 -o db --config slurm.toml
#     sbatch driver.sbatch search queries/ --db db -o run --config slurm.toml
#
# Submit from an environment in which dali-prefilter is on PATH. Options of sbatch itself, such as --account or
# --partition, go before the script's name. The time must cover the workers' wait in the queue. If it runs out, submit
# the same again: only what is missing is done. Where compute nodes may not submit jobs, use search.sbatch.
#
#SBATCH --job-name=dali-driver
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=24:00:00
#SBATCH --output=dali-prefilter-%j.log

exec dali-prefilter "$@"

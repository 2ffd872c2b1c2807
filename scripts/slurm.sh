#!/bin/bash
# sbatch scripts/slurm.sh: sixteen runs on the eight GPUs of two nodes, safe to pre-empt.
#SBATCH --job-name=maqac
#SBATCH --nodes=2
# A node's tasks share its GPUs evenly. One task for each node, or --gpus-per-task, works too.
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, SIGTERM makes the run save and stop.
#SBATCH --signal=TERM@120

# The same command starts the run and resumes it. All nodes must see the folder.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" maqac train --distributed --resume --out runs/ant-sweep \
  --env mamujoco-ant-4x2 --steps 3e7 --seeds 8 --sweep tau=0.01,0.05

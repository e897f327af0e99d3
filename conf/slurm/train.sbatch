#!/usr/bin/env bash
# One server and one trainer on each node:   sbatch --nodes=4 train.sbatch job.yaml
# The job file, its data and the working directory must be on a shared disk. Submit it again to
# resume. Ask for well over ten minutes, since the last ten are for the save.
# With cluster.replicas: 2 in the job file, a server that dies costs no step; submit it with
# --no-kill to ride out the loss of any node but the first. In sync mode the other trainers take
# over from one that dies. Slurm then gives the job that one's exit status, though it has finished.
#SBATCH --job-name=sherd
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=B:USR1@600
set -euo pipefail
job=${1:?name the job file}
port=${2:-6164}
servers=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed "s/\$/:$port/" | paste -sd,)
on_each_node=(srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES"
    --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE"
    --no-kill --kill-on-bad-exit=0 --wait=0)

secret=$(mktemp "$PWD/.sherd-key.XXXXXX")
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$secret"

# Interrupts the step of that name, and fails if there is none. Slurm logs SIGTERM as an error.
interrupt() {
    step=$(squeue --noheader --steps --jobs="$SLURM_JOB_ID" --format='%i %j' |
        awk -v name="$1" '$2 == name { print $1 }')
    [[ -n $step ]] && scancel --signal=INT "$step"
}
trap 'rm -f "$secret"; while interrupt pserver; do sleep 1; done' EXIT

"${on_each_node[@]}" --job-name=pserver pserver --listen "0.0.0.0:$port" --secret-file "$secret" &
"${on_each_node[@]}" --job-name=trainer trainer --conf "$job" \
    --set "cluster.pservers=[$servers]" --set "cluster.secret_file=$secret" &
trainers=$!

# Ten minutes before the time limit, the trainers alone are stopped: their save needs the servers.
trap 'interrupt trainer || true; wait "$trainers"; exit $?' USR1
wait "$trainers"

#!/usr/bin/env bash
# Runs one job on a Slurm cluster. It fetches and checks the model here, since compute nodes are
# often offline. Then it submits `prepare` for a CPU node, an array of GPU tasks that may be
# pre-empted and requeued, and `finish` and `verify`. Prints the three job ids.
#
#   configs/slurm.sh CONFIG ARCHIVE SHARDS [TASKS]
#
# ARCHIVE overrides the file's output.path. TASKS, such as 3,7, submits only those shards again.
# Every node must see CONFIG, ARCHIVE, the input and the model (HF_HOME) at the same paths.
#
#   INFER        the program                    default: infer
#   CPU_OPTIONS  sbatch options, first and last default: none
#   GPU_OPTIONS  sbatch options for the array   default: --gres=gpu:1 --cpus-per-task=4
#   DEVICE       the array's --device           default: cuda
#   TIME_LIMIT   sbatch --time for each job     default: the partition's
#   FETCH        no: leave the model to prepare default: yes
set -euo pipefail

if (($# < 3 || $# > 4)) || ! [[ $3 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 CONFIG ARCHIVE SHARDS [TASKS]" >&2
    exit 2
fi
config=$1 archive=$2 shards=$3
tasks=${4:-0-$((shards - 1))}
infer=${INFER:-infer}
# Not `auto`, which would take the CPU if the task were given no GPU.
device=${DEVICE:-cuda}
read -ra cpu_options <<<"${CPU_OPTIONS:-}"
read -ra gpu_options <<<"${GPU_OPTIONS---gres=gpu:1 --cpus-per-task=4}"

if [[ ${FETCH:-yes} != no ]]; then
    "$infer" validate --config "$config" --no-canary >&2
fi

# Submits the script on standard input. Paths reach it as arguments, so they need no quoting.
submit() {
    local id
    id=$(sbatch --parsable --kill-on-invalid-dep=yes ${TIME_LIMIT:+"--time=$TIME_LIMIT"} "$@") || return
    echo "${id%%;*}"
}

prepare=$(submit --job-name=infer-prepare "${cpu_options[@]}" \
    /dev/stdin "$infer" "$config" "$archive" <<'SCRIPT'
#!/bin/sh
exec "$1" prepare --config "$2" --output "$3"
SCRIPT
)
echo "prepare $prepare"

# The count is the job's, not the array's, which is smaller when tasks are submitted again.
# `exec` lets the SIGTERM of a pre-emption reach the program.
embed=$(submit --job-name=infer-embed --dependency="afterok:$prepare" --array="$tasks" \
    --requeue --open-mode=append "${gpu_options[@]}" \
    /dev/stdin "$infer" "$config" "$archive" "$device" "$shards" <<'SCRIPT'
#!/bin/sh
exec "$1" --config "$2" --output "$3" --device "$4" --shard "$SLURM_ARRAY_TASK_ID/$5"
SCRIPT
)
echo "embed $embed"

# After a failed task too: `finish` then lists the blocks that are missing.
finish=$(submit --job-name=infer-finish --dependency="afterany:$embed" "${cpu_options[@]}" \
    /dev/stdin "$infer" "$archive" <<'SCRIPT'
#!/bin/sh
"$1" finish -- "$2" && exec "$1" verify -- "$2"
SCRIPT
)
echo "finish $finish"

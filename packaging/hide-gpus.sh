# shellcheck shell=sh
# Copied to /etc/profile.d, this hides the GPUs from commands that skip gpurun.
# CUDA finds no GPU of this name, and gpurun takes it for no setting at all.
# A value that is there already, even an empty one, is a job's, and stays.
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-use-gpurun}"

#!/bin/sh
# Checks a built gpurun against real GPUs: check.sh BINARY [CHECK...]. See README.md.
exec "${PYTHON:-python3}" -B "$(dirname "$0")/check.py" "$@"

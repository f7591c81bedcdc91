#!/bin/sh
# Usage: . <(use.sh DIR MACHINE)
# Builds the fake driver in DIR, copies a scenario of machines/ there, and prints
# the shell commands that turn them on.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: use.sh DIR MACHINE}"
dir=$(cd "$1" && pwd)
install -m 666 "$here/machines/${2:?usage: use.sh DIR MACHINE}" "$dir/gpus"
cp -R "$here/../bin" "$dir"
cd "$here"
go mod download github.com/NVIDIA/go-nvml
gcc -shared -fPIC -O1 -Wl,-z,lazy -o "$dir/libnvidia-ml.so.1" \
	-isystem "$(go list -m -f '{{.Dir}}' github.com/NVIDIA/go-nvml)/pkg/nvml" nvml.c scenario.c
echo "export FAKE_GPUS='$dir/gpus' LD_LIBRARY_PATH='$dir' PATH='$dir/bin':\"\$PATH\""

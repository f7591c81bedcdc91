#!/usr/bin/env bash
# Checks that pip, uv and pipx install HEAD from a git URL, outside the checkout.
#
#     packaging/test-source.sh [WHEEL]
#
# uv and pipx are those of $GPURUN_TEST_PYTHON. WHEEL is one from build.sh, to compare with.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
released=${1:+$(realpath "$1")}

fail() { echo "FAIL: $*" >&2 && exit 1; }
step() { echo "-- $*"; }
expect() { [[ $2 == *"$1"* ]] || fail "expected $(printf %q "$1") in $(printf %q "$2")"; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone -q "$repo" origin
git -C origin tag v99.1.0-rc1
url=git+file://$work/origin
export GPURUN_DIR=$work/pool XDG_STATE_HOME=$work/state PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# only PROGRAM... prints a PATH that has nothing else.
only() {
	local dir
	dir=$(mktemp -d "$work/path.XXXX")
	for program; do ln -s "$(command -v "$program")" "$dir/"; done
	echo "$dir"
}

# shellcheck disable=SC2016 # for the task to expand
runs_a_job() {
	[[ $(head -c 4 "$1") == $'\x7fELF' ]] || fail "$1 is not the binary itself"
	expect "gpurun 99.1.0~rc1 (" "$("$1" --version)"
	expect "reads $2)" "$("$1" --version)"
	expect "job ran" "$("$1" -q -n 0 sh -c '[ "$GPURUN_JOB_ID" ] && echo job ran')"
}

# What a wheel has installed, without what differs from build to build.
contents() { sed -E 's/,.*//; s/gpurun-[^/]*\.(data|dist-info)/\1/' | grep -E '^(gpurun|hydra_plugins)/' | grep -v '\.pyc$' | sort; }

step "pip, from git"
python3 -m venv with-c
with-c/bin/pip install --quiet "$url"
runs_a_job with-c/bin/gpurun NVML
expect "99.1.0rc1 32" "$(with-c/bin/python -c 'import gpurun, importlib.metadata as m
print(m.version("gpurun"), gpurun.Executor(0).submit(pow, 2, 5).result())')"
man -M with-c/share/man -w gpurun >/dev/null
if [[ $released ]]; then
	python3 -m zipfile -e "$released" released
	diff <(contents <released/*.dist-info/RECORD) <(contents <with-c/lib/*/site-packages/gpurun-*.dist-info/RECORD)
fi

step "with no Go, and then with no C compiler"
"${GPURUN_TEST_OLD_PYTHON:-/usr}/bin/python3" -m venv without-c
said=$(PATH=$(only git) without-c/bin/pip install "$url" 2>&1) && fail "it was built with no Go"
expect "Install Go 1." "$said"
PATH=$(only git go) without-c/bin/pip install --quiet "$url"
runs_a_job without-c/bin/gpurun nvidia-smi

if [[ ! ${GPURUN_TEST_PYTHON:-} ]]; then
	echo "skipped uv and pipx: GPURUN_TEST_PYTHON is not set"
	exit
fi
export UV_CACHE_DIR=$work/uv-cache UV_PYTHON=$GPURUN_TEST_PYTHON/bin/python UV_PYTHON_DOWNLOADS=never UV_NO_INDEX=1

step "uv tool install"
UV_TOOL_DIR=$work/uv UV_TOOL_BIN_DIR=$work/uv-bin "$GPURUN_TEST_PYTHON/bin/uv" tool install --quiet --no-index "$url"
runs_a_job uv-bin/gpurun NVML

step "pipx"
# pipx would fetch a newer pip for itself.
export PIPX_HOME=$work/pipx PIPX_BIN_DIR=$work/pipx-bin PIPX_MAN_DIR=$work/pipx-man PIPX_SHARED_LIBS=$work/pipx-shared
"$GPURUN_TEST_PYTHON/bin/python" -m venv pipx-shared
# It takes no URL without a host.
said=$("$GPURUN_TEST_PYTHON/bin/pipx" install "git+file://localhost$work/origin" 2>&1) || fail "$said"
runs_a_job pipx-bin/gpurun NVML

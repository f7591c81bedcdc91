#!/usr/bin/env bash
# Checks each way to install gpurun: the .deb, the wheel, the tarballs, pip from git and go install.
#
# It needs root, for dpkg and a second user. dpkg installs under a scratch root
# and every job has its own GPURUN_DIR, so an installed gpurun and the machine's
# queue are never touched. go install is tried on a clone of HEAD.
set -euo pipefail
umask 022
repo=$(cd "$(dirname "$0")/.." && pwd)

fail() { echo "FAIL: $*" >&2 && exit 1; }
step() { echo "-- $*"; }
expect() { [[ $2 == *"$1"* ]] || fail "expected $(printf %q "$1") in $(printf %q "$2")"; }
((EUID == 0)) || fail "run this as root"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
install -d -m 777 "$work/elsewhere" "$work/pools"
arch=$(dpkg --print-architecture)
stranger=65534

# Runs a command with nothing of ours: not the directory, the home or the queue.
as_user() {
	local pool=$1
	shift
	(cd "$work/elsewhere" && setpriv --reuid=$stranger --regid=$stranger --clear-groups \
		env -i PATH=/usr/bin:/bin HOME="$work/home" GPURUN_DIR="$work/pools/$pool" "$@")
}
install -d -o $stranger "$work/home"

# shellcheck disable=SC2016 # for the task to expand
main_job() {
	local gpurun=$1 pool=$2 code=0
	as_user "$pool" "$gpurun" -q --init 2
	# A machine with real GPUs may have them in use, and this is no test of that.
	if command -v nvidia-smi >/dev/null; then
		expect "job 1" "$(as_user "$pool" "$gpurun" -q -n 0 sh -c 'echo "job $GPURUN_JOB_ID"')"
	else
		expect "GPUs 0,1" "$(as_user "$pool" "$gpurun" -q -n 2 --max-wait 1m sh -c 'echo "GPUs $CUDA_VISIBLE_DEVICES"')"
	fi
	as_user "$pool" "$gpurun" -q -n 0 sh -c 'exit 7' || code=$?
	((code == 7)) || fail "$gpurun returned $code for a task that exited with 7"
	expect succeeded "$(as_user "$pool" "$gpurun" --history --json)"
}

# shellcheck disable=SC2016
on_the_fake_driver() {
	local gpurun=$1 pool=$2 reads=$3 path=/usr/bin:/bin
	expect "reads $reads)" "$("$gpurun" --version)"
	[[ $reads == NVML ]] || path=$work/driver:$path
	expect "on GPU-fa4e0001" "$(as_user "$pool" PATH="$path" "${fake_driver[@]}" \
		"$gpurun" -q --max-wait 1m sh -c 'echo "on $GPURUN_UUIDS"')"
}

# The link lets any symbol stay undefined, for go-nvml's sake, so one that the
# old glibc lacks would be there with no version.
runs_on_old_glibc() {
	local binary=$1 dynamic strays newest
	dynamic=$(readelf -dW "$binary")
	[[ $dynamic != *RPATH* && $dynamic != *RUNPATH* ]] || fail "$binary has an RPATH"
	[[ $dynamic != *NOW* ]] || fail "$binary binds at once, so it cannot start without a driver"
	strays=$(awk '/NEEDED/ && $NF !~ /^\[(lib(c|dl|pthread|resolv)|ld-linux.*)\.so/ { print $NF }' <<<"$dynamic"
		readelf --dyn-syms -W "$binary" | awk '$5 == "GLOBAL" && $7 == "UND" && $8 !~ /^nvml|@GLIBC_2/ { print $8 }')
	[[ -z $strays ]] || fail "$binary needs more than glibc: $strays"
	newest=$(newest_glibc "$binary")
	sort -VC <<<"$newest"$'\n'GLIBC_2.17 || fail "$binary needs $newest"
}
newest_glibc() { readelf -VW "$1" | grep -oE 'GLIBC_[0-9.]+' | sort -V | tail -n 1; }

unpack() { mkdir "$work/$1" && tar -C "$work/$1" --strip-components=1 -xf "$2"; }

new_root() {
	root=$work/$1
	mkdir -p "$root"/{etc,var/lib/dpkg/{info,updates}}
	install -d -m 1777 "$root/tmp" "$root/var/tmp"
	printf '%s\n' 'Package: libc6' 'Status: install ok installed' 'Version: 2.17' "Architecture: $arch" \
		'Maintainer: none' 'Description: the oldest that will do' >"$root/var/lib/dpkg/status"
	touch "$root/var/lib/dpkg/info/libc6.list"
}
# A container's dpkg is often told to leave out man pages.
dpkg_there() { dpkg --root="$root" --log=/dev/null --force-script-chrootless --path-include='*' "$@" >/dev/null; }

step "build"
DIST=$work/dist "$repo/packaging/build.sh" >/dev/null
deb=$(echo "$work"/dist/*_"$arch".deb)
version=$(dpkg-deb -f "$deb" Version)
for names in amd64:x86_64:X86-64 arm64:aarch64:AArch64; do
	IFS=: read -r debian machine elf <<<"$names"
	unpack "$debian" "$work"/dist/*_"$debian".tar.gz
	unpack "$debian-static" "$work"/dist/*_"$debian"_static.tar.gz
	binary=$work/$debian/bin/gpurun
	expect "$elf" "$(readelf -hW "$binary")"
	runs_on_old_glibc "$binary"
	dpkg-deb --fsys-tarfile "$work"/dist/*_"$debian".deb | tar -xO ./usr/bin/gpurun | cmp - "$binary"
	python3 -m zipfile -e "$work"/dist/*.manylinux_2_17_"$machine".whl "$work/$debian-wheel"
	cmp "$work/$debian-wheel"/*.data/scripts/gpurun "$binary"
	headers=$(readelf -hlW "$work/$debian-static/bin/gpurun")
	expect "$elf" "$headers"
	[[ $headers != *INTERP* && $headers != *DYNAMIC* ]] || fail "the static $debian binary is not static"
done

install -D "$repo/testdata/bin/nvidia-smi" -t "$work/driver"
gcc -shared -fPIC -Wl,-z,lazy -o "$work/driver/libnvidia-ml.so.1" "$repo"/testdata/fakenvml/*.c \
	-isystem "$(go -C "$repo" list -m -f '{{.Dir}}' github.com/NVIDIA/go-nvml)/pkg/nvml"
printf '%s\n' 'cards 2' 'card 0 used=40000' >"$work/driver/machine"
fake_driver=(LD_LIBRARY_PATH="$work/driver" FAKE_GPUS="$work/driver/machine")

step "install the .deb"
new_root clean
dpkg_there --install "$deb"
gpurun=$root/usr/bin/gpurun
expect "gpurun $version (" "$("$gpurun" --version)"
for dir in tmp var/tmp; do
	[[ $(stat -c '%a %u' "$root/$dir/gpurun") == "777 0" ]] || fail "/$dir/gpurun is not root's with mode 777"
done
main_job "$gpurun" deb
on_the_fake_driver "$gpurun" deb-driver NVML
expect main_job "$(as_user deb "$root/usr/share/doc/gpurun/testdata/hardware/check.sh" --help)"

step "man page"
page=$(MANWIDTH=200 man --warnings -M "$root/usr/share/man" gpurun 2>"$work/man.err")
[[ ! -s $work/man.err ]] || fail "man complains: $(cat "$work/man.err")"
for flag in $("$gpurun" --help all | grep -oE -- '--[a-z][a-z-]+' | sort -u); do expect "$flag" "$page"; done

step "completions, found by each shell on its own"
# shellcheck disable=SC2016
expect --status "$(as_user deb XDG_DATA_DIRS="$root/usr/share" bash -c '. /usr/share/bash-completion/bash_completion; _completion_loader gpurun
	COMP_LINE="gpurun --stat" COMP_POINT=13 COMP_WORDS=(gpurun --stat) COMP_CWORD=1; _gpurun; echo "$COMPREPLY"')"
expect _gpurun "$(as_user deb zsh -fc "fpath+=($root/usr/share/zsh/vendor-completions); autoload compinit; compinit -u -D; echo \$_comps[gpurun]")"
expect --status "$(as_user deb PATH="$root/usr/bin:/usr/bin:/bin" XDG_DATA_DIRS="$root/usr/share" fish -c 'complete -C "gpurun --stat"')"

step "the cleaner spares the queue"
echo 'd /tmp 1777 root root 0' >"$root/usr/lib/tmpfiles.d/tmp.conf"
touch "$root/tmp/gpurun/state.json" "$root/tmp/litter"
systemd-tmpfiles --root="$root" --clean
[[ -e $root/tmp/gpurun/state.json && ! -e $root/tmp/litter ]] || fail "the cleaner removed the wrong files"
rm "$root/usr/lib/tmpfiles.d/tmp.conf"

step "remove it under a running job"
mkfifo -m 666 "$work/elsewhere/gate"
id=$(as_user deb "$gpurun" -d -n 0 -t 1m cat gate)
dpkg_there --purge gpurun
left=$(find "$root" -path "$root/usr/*" ! -type d)
[[ -z $left ]] || fail "the package left $left"
[[ -d $root/var/tmp/gpurun ]] || fail "the history went with the package"
timeout 60 tee "$work/elsewhere/gate" <<<open >/dev/null

step "tarballs"
as_user deb "$work/$arch/bin/gpurun" -q --wait "$id" || fail "the job did not survive the removal"
for pair in "$arch:NVML" "$arch-static:nvidia-smi"; do
	prefix=$work/${pair%:*}
	main_job "$prefix/bin/gpurun" "tarball-$pair"
	on_the_fake_driver "$prefix/bin/gpurun" "driver-$pair" "${pair#*:}"
	man -M "$prefix/share/man" -w gpurun >/dev/null
done

# install_wheel NAME PYTHON [VENV OPTION...] makes a virtualenv, and sets venv.
install_wheel() {
	venv=$work/home/$1
	as_user "$1" "$2" -m venv "${@:3}" "$venv"
	as_user "$1" "$venv/bin/pip" install --quiet --no-index --disable-pip-version-check --find-links "$work/dist" gpurun
}

for python in /usr/bin/python3 ${GPURUN_TEST_OLD_PYTHON:+"$GPURUN_TEST_OLD_PYTHON/bin/python"}; do
	name=wheel-$("$python" -c 'import platform; print(platform.python_version())')
	step "$name"
	install_wheel "$name" "$python"
	cmp "$venv/bin/gpurun" "$work/$arch/bin/gpurun"
	on_the_fake_driver "$venv/bin/gpurun" "$name" NVML
	# The virtualenv is not activated, as under a notebook's kernel.
	# shellcheck disable=SC2016
	expect "7 True" "$(as_user "$name" "${fake_driver[@]}" "$venv/bin/python" -c '
import gpurun, pathlib
assert pathlib.Path(gpurun.__file__).with_name("py.typed").exists()
job = gpurun.submit(["sh", "-c", "echo on $GPURUN_UUIDS; exit 7"], num=1)
print(job.wait(timeout=60), "on GPU-fa4e0001" in job.logs())')"
done

step "Hydra finds the wheel's launcher"
if [[ ${GPURUN_TEST_PYTHON:-} ]]; then
	install_wheel hydra "$GPURUN_TEST_PYTHON/bin/python" --system-site-packages
	cat >"$work/elsewhere/app.py" <<-'PYTHON'
		import os, hydra
		@hydra.main(version_base=None)
		def main(config):
		    open(f"ran-{config.x}", "w").write("on GPU " + os.environ["CUDA_VISIBLE_DEVICES"])
		main()
	PYTHON
	as_user hydra "${fake_driver[@]}" timeout 120 "$venv/bin/python" app.py -m hydra/launcher=gpurun +x=1,2 >/dev/null
	for x in 1 2; do expect "on GPU 1" "$(cat "$work/elsewhere/ran-$x")"; done
else
	echo "skipped: GPURUN_TEST_PYTHON is not set"
fi

"$repo/packaging/test-source.sh" "$work"/dist/*.manylinux_2_17_"$(uname -m)".whl

step "a stranger's link, and a directory closed to a group"
new_root taken
install -d -m 700 "$root/secret"
ln -s ../secret "$root/tmp/gpurun"
chown -h $stranger "$root/tmp/gpurun"
install -d -m 2770 -g $stranger "$root/var/tmp/gpurun"
said=$(dpkg_there --install "$deb" 2>&1)
expect "/tmp/gpurun is not a directory" "$said"
expect "/var/tmp/gpurun has mode 2770" "$said"
[[ $(stat -c %a "$root/var/tmp/gpurun") == 2770 ]] || fail "installing opened the group's directory"
systemd-tmpfiles --root="$root" --create --boot 2>/dev/null || true
[[ $(stat -c %a "$root/secret") == 700 ]] || fail "the stranger's link was followed"

step "go install from a fresh clone"
git clone -q "$repo" "$work/clone"
for pair in 1:NVML 0:nvidia-smi; do
	(cd "$work/clone" && CGO_ENABLED=${pair%:*} GOBIN=$work/bin-$pair go install -buildvcs=auto .) # Go's default, whatever GOFLAGS says
done
commit=$(git -C "$work/clone" describe --tags --exact-match 2>/dev/null || git -C "$work/clone" rev-parse --short=12 HEAD)
rm -rf "$work/clone"
for pair in 1:NVML 0:nvidia-smi; do
	built=$("$work/bin-$pair/gpurun" --version)
	expect "${commit#v} (" "$built"
	expect "reads ${pair#*:})" "$built"
	main_job "$work/bin-$pair/gpurun" "go-$pair"
done
echo "the packages need $(newest_glibc "$work/$arch/bin/gpurun"), and go install here $(newest_glibc "$work/bin-1:NVML/gpurun")"
echo PASS

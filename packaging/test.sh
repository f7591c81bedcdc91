#!/usr/bin/env bash
# Checks each way to install gpurun: the .deb, the tarball and go install.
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

new_root() {
	root=$work/$1
	mkdir -p "$root"/{etc,var/lib/dpkg/{info,updates}}
	install -d -m 1777 "$root/tmp" "$root/var/tmp"
	touch "$root/var/lib/dpkg/status"
}
# A container's dpkg is often told to leave out man pages.
dpkg_there() { dpkg --root="$root" --log=/dev/null --force-script-chrootless --path-include='*' "$@" >/dev/null; }

step "build"
DIST=$work/dist "$repo/packaging/build.sh" >/dev/null
deb=$(echo "$work"/dist/*_"$arch".deb)
version=$(dpkg-deb -f "$deb" Version)
for pair in amd64:X86-64 arm64:AArch64; do
	dpkg-deb -x "$work"/dist/*_"${pair%:*}".deb "$work/$pair"
	headers=$(readelf -hlW "$work/$pair/usr/bin/gpurun")
	expect "${pair#*:}" "$headers"
	[[ $headers != *INTERP* && $headers != *DYNAMIC* ]] || fail "the ${pair%:*} binary is not static, so it needs this machine's glibc"
done

step "install the .deb"
new_root clean
dpkg_there --install "$deb"
gpurun=$root/usr/bin/gpurun
expect "gpurun $version (" "$("$gpurun" --version)"
for dir in tmp var/tmp; do
	[[ $(stat -c '%a %u' "$root/$dir/gpurun") == "777 0" ]] || fail "/$dir/gpurun is not root's with mode 777"
done
main_job "$gpurun" deb

step "man page"
page=$(MANWIDTH=200 man --warnings -M "$root/usr/share/man" gpurun 2>"$work/man.err")
[[ ! -s $work/man.err ]] || fail "man complains: $(cat "$work/man.err")"
for flag in $("$gpurun" --help | grep -oE -- '--[a-z][a-z-]+' | sort -u); do expect "$flag" "$page"; done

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

step "tarball"
mkdir "$work/prefix"
tar -C "$work/prefix" --strip-components=1 -xf "$work"/dist/*_"$arch".tar.gz
as_user deb "$work/prefix/bin/gpurun" -q --wait "$id" || fail "the job did not survive the removal"
main_job "$work/prefix/bin/gpurun" tarball
man -M "$work/prefix/share/man" -w gpurun >/dev/null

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
echo "with cgo it needs $(readelf -VW "$work/bin-1:NVML/gpurun" | grep -oE 'GLIBC_[0-9.]+' | sort -V | tail -n 1); without, no libc"
echo PASS

#!/usr/bin/env bash
# Builds a .deb, a wheel, a tarball and a static tarball for each architecture,
# into dist/ or $DIST.
#
#     packaging/build.sh [amd64] [arm64]
#
# The version is $VERSION, or else comes from git.
set -euo pipefail
umask 022
repo=$(cd "$(dirname "$0")/.." && pwd)
dist=$(realpath -m "${DIST:-$repo/dist}")
cd "$repo"

nfpm=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.45.2
declare -A machine=([amd64]=x86_64 [arm64]=aarch64)
(($#)) || set -- amd64 arm64
for arch; do
	[[ $arch == amd64 || $arch == arm64 ]] || { echo "build.sh: $arch is not amd64 or arm64" >&2 && exit 2; }
done

tools=$(packaging/toolchain)
# What pip builds with too.
builder() { "$tools/bin/python" -IB packaging/gpurun_build.py "$@"; }

version=${VERSION:-$(builder version)} || exit 2
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
GOBIN=$stage go install "$nfpm"

export CGO_ENABLED=0 SOURCE_DATE_EPOCH

share=$stage/root/share
mkdir -p "$dist" "$share"/{man/man1,doc/gpurun,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
builder binary "$version" "$stage"
builder binary "$version" "$stage" ./packaging/manpage
"$stage/manpage" "$version" "$(date -u -d "@$SOURCE_DATE_EPOCH" +%F)" | gzip -9n >"$share/man/man1/gpurun.1.gz"
"$stage/gpurun" --completion bash >"$share/bash-completion/completions/gpurun"
"$stage/gpurun" --completion zsh >"$share/zsh/site-functions/_gpurun"
"$stage/gpurun" --completion fish >"$share/fish/vendor_completions.d/gpurun.fish"
shopt -s nullglob
cp -R --no-preserve=mode LICENSE README* CHANGELOG.md docs "$share/doc/gpurun/"
cp --parents --no-preserve=mode testdata/hardware/*.{py,sh,md} "$share/doc/gpurun/"
cp --no-preserve=mode packaging/hide-gpus.sh "$share/doc/gpurun/docs/examples/"
chmod +x "$share/doc/gpurun/testdata/hardware/check.sh"
cp --no-preserve=mode packaging/{nfpm.yaml,tmpfiles.conf,postinst} "$stage/"

tarball() {
	tar -C "$stage" --transform "s/^root/$1/" --sort=name --owner=0 --group=0 --numeric-owner \
		--mtime="@$SOURCE_DATE_EPOCH" -cf - root | gzip -9n >"$dist/$1.tar.gz"
	echo "$dist/$1.tar.gz"
}

for arch; do
	name=gpurun_${version}_$arch
	# Without cgo the binary needs no glibc at all, and asks nvidia-smi.
	GOOS=linux GOARCH=$arch builder binary "$version" "$stage/root/bin/gpurun"
	tarball "${name}_static"

	# conda-forge's own specs would add an RPATH into the compiler's prefix.
	CC="'$tools/bin/${machine[$arch]}-conda-linux-gnu-gcc' -specs=builtin.specs" \
		CGO_ENABLED=1 GOOS=linux GOARCH=$arch builder binary "$version" "$stage/root/bin/gpurun"
	tarball "$name"
	(cd "$stage" && ARCH=$arch VERSION=$version ./nfpm package --packager deb --target "$dist/$name.deb" >/dev/null)
	echo "$dist/$name.deb"
	builder wheel "$version" "$dist" "$stage/root/bin/gpurun" "$share/man/man1/gpurun.1.gz" \
		{manylinux2014,manylinux_2_17}"_${machine[$arch]}"
done

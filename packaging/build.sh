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

# Each form sorts after the versions before it, for dpkg too.
git_version() {
	local version
	if version=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
		version=$(sed -E 's/^v//; s/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/; s/-/~/g' <<<"$version")
	else
		version=0.0.0+$(git rev-list --count HEAD).g$(git rev-parse --short HEAD) || return
	fi
	git diff --quiet HEAD || version+=.dirty
	echo "$version"
}
version=${VERSION:-$(git_version 2>/dev/null)} || { echo "build.sh: this is no git checkout; set VERSION" >&2 && exit 2; }
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

tools=$(packaging/toolchain)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
GOBIN=$stage go install "$nfpm"

export CGO_ENABLED=0 SOURCE_DATE_EPOCH
flags=(-trimpath -buildvcs=false -tags urfave_cli_no_docs -ldflags "-s -w -X gpurun/internal/cli.linkedVersion=$version")

share=$stage/root/share
mkdir -p "$dist" "$share"/{man/man1,doc/gpurun,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
go build "${flags[@]}" -o "$stage/" . ./packaging/manpage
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

# Python writes 1.2~rc1 as 1.2rc1, and takes other words only after a plus.
python_version=$(sed -E 's/^v?([0-9]+(\.[0-9]+)*)([~-](a|b|rc|alpha|beta)\.?([0-9]+))?/\1\4\5+/; t local; s/^/0+/
	:local; s/[^[:alnum:]+]+/./g; s/\+[.+]*/+/; s/\+/./2g; s/[.+]+$//' <<<"$version")
python_version=$("$tools/bin/python" -Ic 'import sys, packaging.version as v; print(v.parse(sys.argv[1]))' "$python_version")

wheel() {
	local tree=$stage/wheel-$1 name=gpurun-$python_version platform=manylinux2014_$1.manylinux_2_17_$1
	# pip puts a script that is not Python on PATH as it is.
	install -D "$stage/root/bin/gpurun" "$tree/$name.data/scripts/gpurun"
	install -D -m 644 "$share/man/man1/gpurun.1.gz" -t "$tree/$name.data/data/share/man/man1"
	install -D -m 644 LICENSE -t "$tree/$name.dist-info/licenses"
	(cd internal/user/pyhelper && find gpurun hydra_plugins \( -name '*.py' -o -name py.typed \) \
		-exec install -D -m 644 {} "$tree/{}" \;)
	sed "s/@VERSION@/$python_version/" packaging/METADATA >"$tree/$name.dist-info/METADATA"
	printf '%s\n' 'Wheel-Version: 1.0' 'Generator: gpurun' 'Root-Is-Purelib: false' \
		"Tag: py3-none-"{manylinux2014,manylinux_2_17}"_$1" >"$tree/$name.dist-info/WHEEL"
	"$tools/bin/python" -Im wheel pack --dest-dir "$dist" "$tree" >/dev/null
	echo "$dist/$name-py3-none-$platform.whl"
}

for arch; do
	name=gpurun_${version}_$arch
	# Without cgo the binary needs no glibc at all, and asks nvidia-smi.
	GOOS=linux GOARCH=$arch go build "${flags[@]}" -o "$stage/root/bin/gpurun" .
	tarball "${name}_static"

	# conda-forge's own specs would add an RPATH into the compiler's prefix.
	CC="'$tools/bin/${machine[$arch]}-conda-linux-gnu-gcc' -specs=builtin.specs" \
		CGO_ENABLED=1 GOOS=linux GOARCH=$arch go build "${flags[@]}" -o "$stage/root/bin/gpurun" .
	tarball "$name"
	(cd "$stage" && ARCH=$arch VERSION=$version ./nfpm package --packager deb --target "$dist/$name.deb" >/dev/null)
	echo "$dist/$name.deb"
	wheel "${machine[$arch]}"
done

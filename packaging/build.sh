#!/usr/bin/env bash
# Builds a tarball and a .deb for each architecture, into dist/ or $DIST.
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

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
GOBIN=$stage go install "$nfpm"

# Without cgo the binary is static, and needs no glibc at all.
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
cp -R --no-preserve=mode LICENSE README* docs "$share/doc/gpurun/"
cp --no-preserve=mode packaging/{nfpm.yaml,tmpfiles.conf,postinst} "$stage/"

for arch; do
	GOOS=linux GOARCH=$arch go build "${flags[@]}" -o "$stage/root/bin/gpurun" .
	name=gpurun_${version}_$arch
	tar -C "$stage" --transform "s/^root/$name/" --sort=name --owner=0 --group=0 --numeric-owner \
		--mtime="@$SOURCE_DATE_EPOCH" -cf - root | gzip -9n >"$dist/$name.tar.gz"
	(cd "$stage" && ARCH=$arch VERSION=$version ./nfpm package --packager deb --target "$dist/$name.deb" >/dev/null)
	printf '%s\n' "$dist/$name".{tar.gz,deb}
done

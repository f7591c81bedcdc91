# build.sh runs nfpm on this, in the directory that it has laid out.
name: gpurun
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: utils
priority: optional
maintainer: The gpurun authors
license: MIT
description: |
  share a machine's GPUs between people, scripts and coding agents
  gpurun waits its turn for GPUs, runs a command with CUDA_VISIBLE_DEVICES set,
  and gives the GPUs back. It needs no daemon and no root.
depends: [libc6 (>= 2.17)]
suggests: [bash-completion]
umask: 0o022
contents:
  - {src: root/bin/gpurun, dst: /usr/bin/gpurun}
  - {src: root/share/man/man1/gpurun.1.gz, dst: /usr/share/man/man1/gpurun.1.gz}
  - {src: root/share/bash-completion/completions/gpurun, dst: /usr/share/bash-completion/completions/gpurun}
  - {src: root/share/zsh/site-functions/_gpurun, dst: /usr/share/zsh/vendor-completions/_gpurun}
  - {src: root/share/fish/vendor_completions.d/gpurun.fish, dst: /usr/share/fish/vendor_completions.d/gpurun.fish}
  - {src: root/share/doc/gpurun, dst: /usr/share/doc/gpurun, type: tree}
  - {src: root/share/doc/gpurun/LICENSE, dst: /usr/share/doc/gpurun/copyright}
  - {src: tmpfiles.conf, dst: /usr/lib/tmpfiles.d/gpurun.conf}
scripts:
  postinstall: postinst
deb:
  compression: gzip # old dpkg reads no zstd

#!/usr/bin/env bash
# Prints the directory of the guest's image, which it builds first unless this very recipe has built one.
# The image is Debian 12 with systemd 254, sshd, Podman and Docker. Nothing of gpurun's is in it: at each
# boot the tar archive on the second disk is unpacked over it. It needs root, mmdebstrap and a mirror of
# Debian 12. Without them it prints no directory, and the test is skipped.
set -euo pipefail

image=${XDG_CACHE_HOME:-$HOME/.cache}/gpurun-ci/guest-$(sha256sum <"$0" | cut -c1-12)
if [[ -d $image ]]; then
	echo "$image"
	exit
fi
# shellcheck disable=SC2016 # the variable is apt's
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n '/debian/{p;q}' || true)
if ((EUID != 0)) || [[ -z $mirror || -z $(command -v mmdebstrap) ]]; then
	echo "image.sh: no image is built, since that needs root, mmdebstrap, and Debian 12 among apt's sources" >&2
	exit
fi
mkdir -p "${image%/*}"
work=$(mktemp -d "$image.XXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

install_packages() {
	# From version 253 on, systemd stops a whole scope when the OOM killer strikes in it.
	local newer=(systemd systemd-sysv libpam-systemd libsystemd0 libsystemd-shared udev libudev1)
	INITRD=No mmdebstrap --quiet --variant=minbase \
		--aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Check-Date "false"' \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt=force-unsafe-io \
		--include=linux-image-cloud-amd64,busybox-static,kmod,cpio,dbus,dbus-user-session,polkitd,openssh-server \
		--include=sudo,python3,tmux,procps,podman,crun,uidmap,catatonit,docker.io \
		--include="$(printf '%s/bookworm-backports,' "${newer[@]}")" \
		bookworm "$root" "deb $mirror bookworm main" "deb $mirror bookworm-backports main"
	rm -f "$root/etc/resolv.conf"
}

# Debian's own initramfs starts udev, which takes long on an emulated processor.
make_initramfs() {
	chroot "$root" bash -e <<'SCRIPT'
mkdir -p /tmp/ram/{bin,dev,modules,root}
cd /tmp/ram
cp /bin/busybox bin/
modprobe -S "$(ls /lib/modules)" -a --show-depends virtio_pci virtio_blk virtio_console virtio_rng ext4 |
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
	cp "$module" modules/
	echo "/modules/${module##*/}" >>modules/order
done
cat >init <<'INIT'
#!/bin/busybox sh
busybox mount -t devtmpfs dev /dev
for module in $(busybox cat /modules/order); do busybox insmod "$module"; done
busybox mount -t ext4 /dev/vda /root
busybox tar -xf /dev/vdb -C /root
exec busybox switch_root /root /sbin/init
INIT
chmod +x init
find . | cpio --quiet -o -H newc >/initramfs
rm -r /tmp/ram
SCRIPT
	mv "$root/initramfs" "$work/image/initramfs"
}

add_users() {
	chroot "$root" bash -e <<'SCRIPT'
ssh-keygen -q -t ed25519 -N '' -f /root/key
for user in alice bob carol dave; do
	useradd --create-home --shell /bin/bash --password '*' "$user"
	install -D -m 644 /root/key.pub "/home/$user/.ssh/authorized_keys"
	chown -R "$user:" "/home/$user"
done
SCRIPT
}

mkdir "$work/image"
{
	install_packages
	make_initramfs
	add_users
	cp "$root"/boot/vmlinuz-* "$work/image/kernel"
	mke2fs -q -t ext4 -d "$root" "$work/image/disk" 1600M
} >&2
mv -T "$work/image" "$image"
echo "$image"

// Package guest tests gpurun on a whole machine: Debian with real systemd, sshd, Podman and
// Docker, under QEMU with no network. The machine is rebooted three times.
//
//	GPURUN_TEST_GUEST=$(internal/test/guest/image.sh) go test -timeout 40m ./internal/test/guest
//
// The files of testdata/root are put into the guest at each boot, with the gpurun under test
// and the fake driver. The checks are the shell functions of testdata/root/srv/checks.
package guest

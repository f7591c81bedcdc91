package container

import (
	"slices"
	"strings"
)

// options lists a program's options by whether they take a value.
type options struct {
	shortPlain, shortValued string // letters
	longPlain, longValued   string // names, with white space between
}

// width is how many words the option at the start of args takes up. It is 0
// where the options end, or where we cannot tell.
func (o options) width(args []string) int {
	if len(args) == 0 || len(args[0]) < 2 || args[0][0] != '-' || args[0] == "--" {
		return 0
	}
	if name, long := strings.CutPrefix(args[0], "--"); long {
		switch {
		case strings.Contains(name, "="), slices.Contains(strings.Fields(o.longPlain), name):
			return 1
		case slices.Contains(strings.Fields(o.longValued), name):
			return min(2, len(args))
		case len(args) > 1 && strings.HasPrefix(args[1], "--"):
			return 1 // newer than our list, and plainly has no value
		}
		return 0
	}
	letters := args[0][1:]
	for i, letter := range letters {
		switch {
		case strings.ContainsRune(o.shortValued, letter) && i == len(letters)-1:
			return min(2, len(args))
		case strings.ContainsRune(o.shortValued, letter), letter == '=':
			return 1
		case !strings.ContainsRune(o.shortPlain, letter):
			return 0
		}
	}
	return 1
}

// wrapperOptions knows the programs that run the rest of their command line.
func wrapperOptions(program string) (known options, wraps bool) {
	known, wraps = map[string]options{
		"sudo": {
			"ABbEHikNnPSs", "aCcDghpRrTtu",
			`askpass background bell login no-update non-interactive preserve-env preserve-groups reset-timestamp set-home shell stdin`,
			"chdir chroot close-from command-timeout group host prompt role type user",
		},
		"env":     {"iv", "Cu", "debug ignore-environment", "chdir unset"},
		"timeout": {"fpv", "ks", "foreground preserve-status verbose", "kill-after signal"},
		"nice":    {"0123456789", "n", "", "adjustment"},
		"time":    {"apqv", "fo", "append portability quiet verbose", "format output"},
		"stdbuf":  {"", "eio", "", "error input output"},
		"nohup":   {},
	}[program]
	return known, wraps
}

func globalOptions() options {
	return options{
		shortPlain:  "Dr",
		shortValued: "acHln",
		longPlain:   "debug tls tlsverify remote syslog noout transient-store debug-full insecure-registry",
		longValued: `config context host log-level tlscacert tlscert tlskey
			cgroup-manager conmon connection events-backend hooks-dir identity imagestore module root runroot runtime
			runtime-flag ssh storage-driver storage-opt tmpdir url volumepath
			address data-root namespace snapshotter`,
	}
}

func runOptions() options {
	return options{
		shortPlain:  "diPqt",
		shortValued: "acehlmpuvw",
		longPlain: `detach disable-content-trust help init interactive no-healthcheck oom-kill-disable
			privileged publish-all quiet read-only rm sig-proxy tty use-api-socket replace rmi
			env-host http-proxy no-hosts passwd read-only-tmpfs rootfs tls-verify unsetenv-all`,
		longValued: `add-host annotation attach blkio-weight blkio-weight-device cap-add cap-drop
			cgroup-parent cgroupns cidfile cpu-count cpu-percent cpu-period cpu-quota cpu-rt-period
			cpu-rt-runtime cpu-shares cpus cpuset-cpus cpuset-mems detach-keys device
			device-cgroup-rule device-read-bps device-read-iops device-write-bps device-write-iops
			dns dns-opt dns-option dns-search domainname entrypoint env env-file expose gpus
			group-add health-cmd health-interval health-retries health-start-interval
			health-start-period health-timeout hostname io-maxbandwidth io-maxiops ip ip6 ipc
			isolation kernel-memory label label-file link link-local-ip log-driver log-opt
			mac-address memory memory-reservation memory-swap memory-swappiness mount name net
			net-alias network network-alias oom-score-adj pid pids-limit platform publish pull
			restart runtime security-opt shm-size stop-signal stop-timeout storage-opt sysctl tmpfs
			ulimit user userns uts volume volume-driver volumes-from workdir
			arch authfile cgroup-conf cgroups conmon-pidfile gidmap hostuser image-volume os pidfile pod
			preserve-fds requires sdnotify secret subgidname subuidname systemd timeout tz uidmap umask unsetenv`,
	}
}

#!/bin/bash
# Dave runs containers with rootless Podman, with Podman's daemon as root, and with Docker. An engine
# takes seconds over each call here, so they are tried side by side, and the grace period is long.

declare -A clients=([rootless]=podman [remote]='podman --remote --url unix:///run/podman.sock' [docker]=docker)

# The image is empty, and gets the guest's own programs.
options='--network none -v /usr:/usr:ro -v /srv/out:/srv/out'

# dave COMMAND... runs outside any login, where no scope is made. Podman needs the manager all the same.
dave() { as dave env "XDG_RUNTIME_DIR=/run/user/$(id -u dave)" "$@"; }

# each FUNCTION ENGINE... calls it for each engine, with $run set to the start of a command that runs a container.
each() {
	local pids=() pid engine client run
	for engine in "${@:2}"; do
		client=${clients[$engine]}
		run="$client run $options"
		"$1" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do wait "$pid"; done
}

# submit NAME FLAGS... COMMAND queues a job, and splits the command into words.
submit() {
	local words
	read -ra words <<<"${*: -1}"
	dave gpurun -d --name "$1" --grace 5m "${@:2:$#-2}" "${words[@]}"
}

loop_of() { pgrep -of "^/usr/bin/python3 -IS /usr/bin/train $1 "; }
logged() { dave gpurun --logs "$1" | grep "$2"; }
status_has() { [[ $(dave gpurun --status "$1" --json | json "$2") == "$3" ]]; }

start_engines() {
	mkdir -p /srv/image/{usr,tmp}
	ln -s usr/{bin,lib,lib64} /srv/image
	tar -cf /srv/image.tar -C /srv/image .
	usermod -aG docker dave
	loginctl enable-linger dave
	systemctl start "user@$(id -u dave).service" docker.service
	systemd-run --quiet --unit podman-daemon podman system service --time 0 unix:///run/podman.sock
	await chmod 666 /run/podman.sock
	docker import /srv/image.tar image
	podman import /srv/image.tar image
}

the_first_rootless_run_frees_its_gpu_at_once() {
	dave gpurun -c "podman import /srv/image.tar image && podman run --rm $options --gpus all image true" 2>&1 | tee /tmp/first
	same "${PIPESTATUS[0]}" 0
	not grep -E 'stopping|waiting' /tmp/first
	pgrep -u dave -f 'catatonit -P'
}

a_detached_container_is_the_job() { each detached rootless docker; }
detached() {
	echo "until [ -e /srv/out/$engine.go ]; do sleep 1; done; exit 7" >"/srv/out/$engine.sh"
	submit "detached-$engine" "$run -d --rm image sh /srv/out/$engine.sh"
	await logged "detached-$engine" 'goes on while container'
	status_has "detached-$engine" state running
	touch "/srv/out/$engine.go"
	await has_ended dave "detached-$engine" 'failed 7 .*container'
	same "$(dave sh -c "$client ps -aq")" ''
}

python_in_a_container_saves() { each saves rootless remote docker; }
saves() {
	local name=saves-$engine
	echo "$run --rm image sh -c 'train $name interrupt; echo went on >>/srv/out/$name'; echo went on >>/srv/out/$name" >"/srv/$name.sh"
	submit "$name" -m 20G "sh /srv/$name.sh"
	await told "$name" started

	echo "process $(dave gpurun --status "$name" --json | json gpus | tr -d '[]') $(loop_of "$name") $((1000 + ${#engine}))" >>/srv/gpus
	await status_has "$name" memory_used_mib $((1000 + ${#engine}))

	dave gpurun --pause "$name"
	await grep -q 'frozen 1' "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(loop_of "$name")/cgroup")/cgroup.events"
	dave gpurun --cancel "$name"
	await has_ended dave "$name" cancelled
	told "$name" started saved
	logged "$name" '^saved$'
}

a_deaf_container_is_killed_before_the_retry() { each retried remote; }
retried() {
	local name=deaf-$engine first
	# shellcheck disable=SC2086 # it is several words
	dave gpurun -d --name "$name" --retry 1 --grace 3s $run --rm image train "$name" deaf
	await told "$name" started
	first=$(loop_of "$name")
	dave gpurun --amend "$name" -t 1s
	await logged "$name" 'retry 1 of 1'
	not test -e "/proc/$first/cwd"
	await has_ended dave "$name" 'time.* 124'
	not loop_of "$name"
}

a_container_outlives_its_gpurun() { each orphaned docker; }
orphaned() {
	local name=orphan-$engine supervisor
	submit "$name" "sudo $run -d --init image train $name interrupt"
	await told "$name" started
	await logged "$name" 'goes on while container'
	supervisor=$(dave ps -o ppid= -p "$(pgrep -of "wait $(grep -oE '[0-9a-f]{64}' "/proc/$(loop_of "$name")/cgroup")")")
	kill -KILL "$supervisor"
	await not test -e "/proc/${supervisor// /}"
	status_has "$name" state running
	dave gpurun --cancel "$name"
	await has_ended dave "$name" cancelled
	told "$name" started saved
}

start_containers_for_a_reboot() {
	login dave "gpurun -d --grace 5m --preemptible podman run --rm $options image train boot-rootless interrupt
		gpurun -d --grace 5m --preemptible docker run -d $options image train boot-docker slow"
	await told boot-rootless started
	await told boot-docker started
}

# Docker's daemon stops its container itself, with SIGTERM, and takes no more orders by then.
containers_are_restored() {
	told boot-rootless started saved
	told boot-docker started saved
	same "$(dave gpurun --restore 2>&1 | grep -c 'queued again')" 2
}

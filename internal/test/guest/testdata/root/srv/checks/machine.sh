#!/bin/bash
# Alice lingers, Bob does not, and a logout kills Carol's processes. Every flag but --preemptible, which
# has a job restored, is the default.

# enclosed PATTERN... waits until each process whose command matches is in a scope of gpurun's.
enclosed() {
	local pattern pids pid
	for pattern; do
		await pgrep -f "$pattern"
		pids=$(pgrep -f "$pattern")
		for pid in $pids; do
			await grep -q '/gpurun-[0-9-]*\.scope$' "/proc/$pid/cgroup"
		done
	done
}

# running WORDS NAME... waits until these programs have told so much, and are in their scopes.
running() {
	local name
	for name in "${@:2}"; do
		await told "$name" "$1"
		enclosed "^/usr/bin/python3 -IS /usr/bin/train $name "
	done
}

all_told() {
	local name
	for name in "${@:2}"; do
		await told "$name" "$1"
	done
}

no_false_verdict() { not grep -E 'succeeded|failed' <(as "$1" gpurun --history | grep -vE 'starter|victim|cgroup'); }

restored=(interrupt term loop run1 run2 nested)

start_jobs() {
	loginctl enable-linger alice
	login alice bash -e <<'SCRIPT'
gpurun --autostart on
cp /srv/released.service .config/systemd/user/gpurun-restore.service
gpurun -d --preemptible train interrupt interrupt
gpurun -d --preemptible train term term
gpurun -d --preemptible -c 'train loop interrupt; echo went on >>/srv/out/loop'
gpurun -d --each n=1,2 train 'run{n}' interrupt
gpurun -d --preemptible -c 'sleep 3; [ "$GPURUN_RESUME" ] || gpurun -d --preemptible train nested interrupt; sleep 7777'
gpurun -d --name trap -c 'trap "exit 0" TERM; sleep 8888 & wait'
SCRIPT
	login alice 'gpurun --name piped train piped interrupt' >/dev/null 2>&1 &
	login alice -tt 'gpurun --name terminal train terminal term' >/dev/null 2>&1 &
	login bob bash -e <<'SCRIPT'
gpurun --autostart on
gpurun -d --name starter -c 'until grep -q gpurun- /proc/self/cgroup; do sleep 1; done
	gpurun -d --preemptible train left interrupt'
SCRIPT
	running started "${restored[@]}" piped terminal left
	enclosed '^sleep 8888'
}

# The manager's socket has a race, which one task in ten or so would meet.
every_task_is_moved() {
	login alice "gpurun --name cgroup --each n=$(seq -s , 40) -n 0 timeout 60 sh -c \
		'until grep -q gpurun- /proc/self/cgroup; do sleep 1; done # {n}'"
}

a_logout_that_kills_lets_jobs_save() {
	login carol 'gpurun -d --preemptible --name logout train logout interrupt; gpurun --doctor >doctor
		until [ -e leave ]; do sleep 1; done' &
	running started logout
	touch /home/carol/leave
	await told logout started saved
	await not pgrep -u carol gpurun
	no_false_verdict carol
	grep 'KillUserProcesses is on' /home/carol/doctor
	as carol gpurun --restore
	await told logout started saved started
	as carol gpurun --cancel logout
}

an_oom_kill_ends_one_job() {
	login alice systemd-run --quiet --user --scope bash -e <<'SCRIPT'
gpurun -d --name victim train victim term
gpurun -d --name bystander train bystander term
SCRIPT
	running started victim bystander
	choom -n 1000 -p "$(pgrep -of '^/usr/bin/python3 .*train victim')"
	echo f >/proc/sysrq-trigger # the kernel's own OOM killer
	await not test "$(pgrep -cf '^/usr/bin/python3 .*train victim')" = 2
	kill "$(pgrep -f '^/usr/bin/python3 .*train victim')" # its worker, for which the job would wait
	await has_ended alice victim 'failed 137 .*OOM killer'
	told bystander started
	as alice gpurun --cancel bystander
	await has_ended alice bystander 'cancelled 143 by alice'
}

a_task_stays_under_its_limits() {
	local task='gpurun -q -c "sleep 5; cat /proc/self/cgroup"' limit
	for limit in MemoryMax=1G TasksMax=500; do
		login alice "systemd-run --quiet --user --scope -p $limit $task" >"/tmp/$limit" &
	done
	systemd-run --quiet --pipe --unit confined -p User=alice -E FAKE_GPUS -E "XDG_RUNTIME_DIR=/run/user/$(id -u alice)" \
		sh -c "$task" >/tmp/service
	wait
	grep '/run-.*\.scope$' /tmp/MemoryMax=1G
	grep '/run-.*\.scope$' /tmp/TasksMax=500
	grep '/confined.service$' /tmp/service
}

what_a_task_has_detached_outlives_a_logout() {
	await has_ended bob starter 'succeeded 0'
	sleep 12 # logind ends a user's manager 10 s after the last login
	systemctl is-active "user@$(id -u bob).service"
	told left started
}

jobs_have_saved_and_are_restored() {
	all_told 'started saved' piped terminal left
	running 'started saved started' "${restored[@]}"
	has_ended alice trap lost
	has_ended alice piped cancelled
	has_ended alice terminal cancelled
	no_false_verdict alice
}

restored_jobs_save_at_a_logout_without_linger() {
	login bob 'gpurun --doctor >doctor; until [ -e leave ]; do sleep 1; done' &
	running 'started saved started' left
	touch /home/bob/leave
	await told left started saved started saved
	no_false_verdict bob
	grep 'enable-linger bob' /home/bob/doctor
	not grep 'run on after you log out' /home/bob/doctor
}

restored_jobs_have_saved_again() {
	running 'started saved started saved started' "${restored[@]}"
	no_false_verdict alice
}

cancel_jobs() {
	as alice gpurun --cancel '*'
	await not pgrep -u alice gpurun
}

# shellcheck shell=bash disable=SC2154,SC2317
# Runs one task on a compute node, where there may be no gpurun. The settings
# come before this text. Names begin with gr_, clear of the task's variables.
#
# TERM, from Slurm or from gpurun --cancel: the stop signal, grace, SIGKILL.
# INT, from Ctrl-C by way of srun: the stop signal, with no deadline.

gr_say() { printf 'gpurun: %s\n' "$1" >&2; }

# gr_record CAUSE CODE replaces the result. The node may not have the directory.
gr_record() {
	[[ ! $gr_node ]] || gr_speaks "$@" || return
	{
		printf '%s %s %s %(%s)T %s\n' "$1" "$2" "$gr_began" -1 "$gr_attempt" >"$gr_home/result$gr_run.new" &&
			command -p mv -f "$gr_home/result$gr_run.new" "$gr_home/result$gr_run"
	} 2>/dev/null
}

# gr_stat PID sets gr_name, gr_state, gr_parent and gr_group.
gr_stat() {
	local line=''
	read -rd '' line <"/proc/$1/stat"
	[[ $line =~ \((.*)\)\ (.)\ ([0-9]+)\ ([0-9]+) ]] || return
	gr_name=${BASH_REMATCH[1]} gr_state=${BASH_REMATCH[2]} gr_parent=${BASH_REMATCH[3]} gr_group=${BASH_REMATCH[4]}
}

# gr_scan lists the processes of each group, and the children of each process.
gr_scan() {
	local pid
	gr_members=() gr_children=()
	for pid in /proc/[1-9]*; do
		pid=${pid##*/}
		if gr_stat "$pid"; then gr_members[gr_group]+=" $pid" gr_children[gr_parent]+=" $pid"; fi
	done
}

gr_alive() { gr_stat "$1" && [[ $gr_state != Z ]]; }
gr_python() { [[ $(command -p readlink "/proc/$1/exe") =~ /python[^/]*$ ]]; }
gr_runs() { command -p grep -qaF -e "$2" "/proc/$1/cmdline"; }

# gr_interrupts PID: it is an innermost Python that handles INT and not TERM. A
# wrapper must not get INT: subprocess.run answers by killing its child.
gr_interrupts() {
	local child wraps=''
	[[ ! $gr_exact && $gr_signal == 15 && $(<"/proc/$1/status") =~ SigCgt:.[0-9a-f]*([0-9a-f]{4}) ]] &&
		(((16#${BASH_REMATCH[1]} & 0x4002) == 2)) && gr_python "$1" || return
	for child in ${gr_children[$1]}; do
		gr_alive "$child" || continue
		[[ $gr_name == pt_data_worker ]] && return
		gr_runs "$child" 'from multiprocessing.' || [[ /proc/$child/exe -ef /proc/$1/exe && $(command -p cksum <"/proc/$child/cmdline") == $(command -p cksum <"/proc/$1/cmdline") ]] || wraps=1
	done
	[[ ! $wraps ]]
}

# gr_filters PID WRITER...: it reads what one of them writes, as tee does.
gr_filters() {
	local writer
	for writer in "${@:2}"; do
		[[ -p /proc/$1/fd/0 && /proc/$1/fd/0 -ef /proc/$writer/fd/1 ]] && return
	done
	false
}

# gr_ask GROUP signals a group so that training code can save, and adds to gr_asked.
# One signal to all of it would kill the DataLoader's workers under the loop.
gr_ask() {
	local pid child whole=1 plain=() interrupted=() writers=() groups=() launchers=() wrappers=()
	gr_groups[$1]=-$1
	for pid in ${gr_members[$1]}; do
		gr_python "$pid" && writers+=("$pid")
		for child in ${gr_children[pid]}; do
			gr_stat "$child" && [[ $gr_name == timeout && $gr_group != "$1" ]] && groups+=("$gr_group") writers+=("$child")
		done
	done
	for pid in ${gr_members[$1]}; do
		gr_alive "$pid" || continue
		if [[ $gr_name == pt_elastic && ${gr_children[pid]} ]]; then
			launchers+=("$pid") whole=''
		elif [[ $gr_name == @(pt_data_worker|torch_shm_manag) || $gr_name == timeout && ${gr_children[pid]} ]] ||
			gr_runs "$pid" 'from multiprocessing.resource_tracker '; then
			whole='' # it ends with its parent, or its child
		elif gr_interrupts "$pid"; then
			interrupted+=("$pid") whole=''
		elif ! gr_python "$pid" && gr_filters "$pid" "${writers[@]}"; then
			writers+=("$pid") whole=''
		else
			plain+=("$pid")
			[[ ${gr_children[pid]} ]] && wrappers+=("$pid")
		fi
	done
	gr_asked+=("${plain[@]}" "${interrupted[@]}")
	# Only a signal to the group also reaches a child that is being forked.
	[[ $whole ]] && plain=("-$1")
	kill -n "$gr_signal" -- "${plain[@]}"
	kill -s INT "${interrupted[@]}"
	kill -s CONT -- "-$1"
	((${#launchers[@]} + ${#groups[@]})) && gr_outwait "${wrappers[@]}"
	for pid in "${launchers[@]}"; do gr_hold "$pid"; done
	for child in "${groups[@]}"; do gr_ask "$child"; done
}

# gr_outwait PID... gives signalled wrappers a moment to die. If one did so while
# torchrun was stopped, the kernel would hang up the orphaned group.
gr_outwait() {
	local pid tick=0
	for pid; do
		while gr_alive "$pid" && ((++tick < 50)); do command -p sleep 0.02; done
	done
}

# gr_hold PID asks torchrun's ranks, and keeps it stopped until they are gone. It
# would signal their whole groups, and kill or restart all when one has failed.
gr_hold() {
	local rank gr_asked=() alive tick=0
	kill -s STOP "$1"
	for rank in ${gr_children[$1]}; do
		gr_stat "$rank" && ((gr_group == rank)) && gr_ask "$rank"
	done
	(
		trap '' HUP INT QUIT TERM USR1 USR2
		while command -p sleep 0.1; do
			alive=0
			for rank in "${gr_asked[@]}"; do gr_alive "$rank" && ((++alive)); done
			((alive)) || break
			# It also serves the ranks' store, which a save may need.
			if ((++tick % 10 == 0 && alive == ${#gr_asked[@]})); then
				kill -s CONT "$1" && command -p sleep 0.05
			fi
			kill -s STOP "$1"
		done
		kill -s TERM "$1"
		kill -s CONT "$1"
	) >/dev/null &
}

# gr_kill GROUP also reaches the groups that it has started, as torchrun's ranks are.
gr_kill() {
	local pid child
	for pid in ${gr_members[$1]}; do
		for child in ${gr_children[pid]}; do
			gr_stat "$child" && ((gr_group == child && child != $1)) && gr_kill "$child"
		done
	done
	kill -s KILL -- "-$1"
}

# gr_now sets gr_time, in milliseconds.
gr_now() { read -r gr_time _ </proc/uptime && gr_time=$((10#${gr_time/./} * 10)); }

# gr_await MILLISECONDS FILE fails once that time has passed with no end of input, nor, for
# the limit, a line. 0 is for ever. A number in FILE, or in the run's own, overrules it.
gr_await() {
	local since span number left
	gr_now && since=$gr_time
	while span=$1; do
		for number in "$gr_home/$2" "$gr_home/$2$gr_run"; do
			read -r number <"$number" && span=$number
		done
		gr_now
		left=$((span ? since + span - gr_time : 2000))
		((left > 0)) || return 1
		printf -v left %04d $((left < 2000 ? left : 2000))
		read -r -t "${left:0:1}.${left:1}"
		case $?$2 in 0limit | 1limit | 1grace) return 0 ;; esac
	done
}

# gr_guard keeps the time. A line starts the grace period, and the end of its
# input means that the launcher is gone.
gr_guard() {
	trap '' HUP INT QUIT TERM USR1 USR2
	gr_await "$gr_limit" limit || { kill -s ALRM $$ && read -r; }
	gr_await "$gr_grace" grace
	kill -0 -- "-$gr_task" && gr_scan && gr_kill "$gr_task"
}

# gr_hurry sends several lines, since read drops one that comes just as it times out.
gr_hurry() {
	[[ $gr_hurried ]] || { printf '\n\n\n\n' >&"${gr_clock[1]}"; } 2>/dev/null
	gr_hurried=1
}

# gr_heed acts on the signals so far. The task is asked only once, since a second
# signal would re-enter its checkpoint handler.
gr_heed() {
	[[ $gr_cause ]] || return
	if [[ ! $gr_heeded ]]; then
		gr_heeded=1
		{ : >"$GPURUN_STOP_FILE"; } 2>/dev/null
		gr_record "$gr_cause" 0
		{ gr_scan && gr_ask "$gr_task"; } 2>/dev/null
	fi
	[[ $gr_cause == interrupt ]] || gr_hurry
}

# gr_pass SIGNAL may run before gr_task is set, or there is a task at all.
gr_pass() {
	gr_woken=1
	kill -s "$1" "${gr_task:-$!}" 2>/dev/null
}

gr_supervise() {
	# These come first: a launcher that died of one would leave the task with no guard.
	gr_task=''
	trap 'gr_pass QUIT' QUIT
	trap 'gr_pass USR1' USR1
	trap 'gr_pass USR2' USR2
	# A group of its own gets each signal once, however Slurm tracks processes.
	set -m
	(exec -- "$@") &
	gr_task=$!
	gr_groups[gr_task]=-$gr_task
	umask 077
	coproc gr_clock { exec >/dev/null 2>&1 && gr_guard; }
	gr_guardian=$!
	set +m
	trap '' PIPE
	gr_woken=1
	while [[ $gr_woken ]]; do
		gr_woken=
		gr_heed
		wait "$gr_task" 2>/dev/null
		gr_code=$?
	done
	gr_ending=${gr_cause:-exit}
	[[ $gr_node ]] && gr_tell_others
	# A shell dies at once, while its child may still be saving.
	[[ $gr_cause ]] || gr_hurry
	while kill -0 -- "${gr_groups[@]}" && kill -0 "$gr_guardian"; do
		gr_heed
		command -p sleep 0.1
	done 2>/dev/null
	kill -s KILL -- "${gr_groups[@]}" 2>/dev/null
}

gr_retry() {
	local gr_used=0
	[[ -e $gr_home/retried$gr_run ]] && read -r gr_used <"$gr_home/retried$gr_run"
	((gr_used < gr_retries)) && [[ " ${gr_retry_on-exit time} " == *" ${gr_cause:-exit} "* ]] && ! gr_cancelled || return
	echo $((++gr_used)) >"$gr_home/retried$gr_run" || return
	gr_say "job $GPURUN_JOB_ID failed with exit code $gr_code; retry $gr_used of $gr_retries"
	scontrol requeue "$gr_slurm_id"
}

# gr_relay stands between the task and its log, which `>/dev/stderr` would empty.
# It outlasts a full disk, or the task would die of SIGPIPE.
gr_relay() {
	trap '' HUP INT QUIT TERM USR1 USR2
	[[ $gr_copy ]] && command -p mkdir -p -- "${gr_copy%/*}/"
	[[ $gr_copy ]] && command -p tee -a -- "$gr_copy"
	until command -p cat; do read -r || break; done
}

gr_cancelled() { [[ -e $gr_home/cancelled || -e $gr_home/cancelled$gr_run ]]; }

gr_refuse() {
	gr_say "$1"
	gr_record exit 125
	[[ $gr_node ]] && gr_signal_nodes TERM
	exit 125
}

# gr_port prints a port that is free on this node. It starts from the job's id, since
# another job may have chosen a port that it has yet to open. The range is below
# those of torchrun's default and of the kernel's own choice.
gr_port() {
	local number=$SLURM_JOB_ID port
	while printf -v port %04X $((10000 + number % 19000)) && command -p grep -qsE "^ *[0-9]+: [0-9A-F]+:$port " /proc/net/tcp{,6}; do
		((number += 997))
	done
	echo $((16#$port))
}

# gr_fill WORD... fills in the port and the GPUs, exports the settings, and leaves the command in gr_words.
gr_fill() {
	local gpus i
	gr_words=("$gr_settings" "$gr_summary" "$@")
	IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
	for i in "${!gpus[@]}"; do gr_words=("${gr_words[@]//<JOB_GPU_$i>/${gpus[i]}}"); done
	i=$(gr_port) && gr_words=("${gr_words[@]//<JOB_PORT>/$i}")
	gr_summary=${gr_words[1]}
	# shellcheck disable=SC2086,SC2163 # it is a list
	[[ ${gr_words[0]} ]] && export ${gr_words[0]} _GPURUN_ADDED="${gr_words[0]}"
	gr_words=("${gr_words[@]:2}")
}

gr_main() {
	gr_cause='' gr_heeded='' gr_hurried='' gr_slurm_id=$SLURM_JOB_ID gr_node=''
	[[ $gr_nodes && ! $gr_conducts ]] && gr_node=$SLURM_PROCID
	trap 'gr_woken=1 gr_cause=stop' TERM
	trap 'gr_woken=1 gr_cause=${gr_cause:-interrupt}' INT
	trap 'gr_woken=1 gr_cause=${gr_cause:-time}' ALRM
	[[ $gr_run ]] && gr_slurm_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
	printf -v gr_began '%(%s)T' -1
	[[ $gr_node ]] || ((gr_attempt += ${SLURM_RESTART_COUNT:-0}))
	((gr_attempt > 1)) && export GPURUN_RESUME=1
	export GPURUN_JOB_ID=$gr_id$gr_run GPURUN_JOB_DIR=$gr_home GPURUN_STOP_FILE=$gr_home/stop$gr_run
	export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-} CUDA_DEVICE_ORDER=PCI_BUS_ID
	unset SLURM_NTASKS # with it, Lightning takes srun to have started its ranks
	((gr_node)) || command -p rm -f "$GPURUN_STOP_FILE"
	umask 077
	[[ $gr_log ]] && exec >>"$gr_log" 2>&1
	gr_record running 0
	if gr_cancelled; then
		gr_record stop 0
		exit 143
	fi
	[[ $gr_node ]] && gr_meet
	[[ $gr_conducts ]] || { gr_fill "$@" && set -- "${gr_words[@]}"; }

	# Slurm would run it in /tmp.
	cd -- "$gr_dir" 2>/dev/null || gr_refuse "cannot enter $gr_dir on $SLURMD_NODENAME; work in a directory that the nodes share"
	[[ $gr_quiet || $gr_conducts ]] || gr_say "job $GPURUN_JOB_ID started on $SLURMD_NODENAME, GPU ${CUDA_VISIBLE_DEVICES:-none}, as Slurm job $gr_slurm_id$gr_summary"
	umask "$gr_umask"
	if [[ $gr_terminal ]]; then
		trap - TERM INT ALRM
		exec -- "$@"
	fi
	gr_tee=''
	if [[ $gr_copy || -f /dev/stdout ]]; then
		exec > >(gr_relay) 2>&1
		gr_tee=$!
	fi

	if [[ $gr_conducts ]]; then gr_conduct "$@"; else gr_supervise "$@"; fi
	gr_record "$gr_ending" "$gr_code"
	if [[ $gr_ending == stop && ! $gr_node && $(squeue -h -t all -j "$gr_slurm_id" -o '%T %r' 2>/dev/null) == *@(TIMEOUT|TimeLimit)* ]]; then
		gr_ending='time'
		gr_record time "$gr_code"
	fi
	# Slurm judges dependencies by this code, so a task that was stopped must not pass.
	case $gr_ending in
	time) gr_code=124 ;;
	stop | interrupt) gr_code=143 ;;
	esac
	((gr_code)) && gr_retry
	# srun returns the highest code, which is to be that of the node that ended the job.
	[[ $gr_node ]] && gr_overtaken && gr_code=0
	if [[ $gr_tee ]]; then
		exec >/dev/null 2>&1
		# Not for ever: a daemon that the task has left may hold the pipe.
		for _ in {1..50}; do
			kill -0 "$gr_tee" || break
			command -p sleep 0.1
		done
	fi
	exit "$gr_code"
}

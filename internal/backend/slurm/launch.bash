# shellcheck shell=bash disable=SC2154,SC2317
# Runs one task on a compute node, where there may be no gpurun. The settings
# come before this text. Names begin with gr_, clear of the task's variables.
#
# TERM, from Slurm or from gpurun --cancel: the stop signal, grace, SIGKILL.
# INT, from Ctrl-C by way of srun: the stop signal, with no deadline.

gr_say() { printf 'gpurun: %s\n' "$1" >&2; }

# gr_record CAUSE CODE replaces the result. The node may not have the directory.
gr_record() {
	{
		printf '%s %s %s %(%s)T %s\n' "$1" "$2" "$gr_began" -1 "$gr_attempt" >"$gr_home/result$gr_run.new" &&
			command -p mv -f "$gr_home/result$gr_run.new" "$gr_home/result$gr_run"
	} 2>/dev/null
}

# gr_guard keeps the time. A line starts the grace period, and the end of its
# input means that the launcher is gone.
gr_guard() {
	trap '' HUP INT QUIT TERM USR1 USR2
	if [[ $gr_limit ]]; then
		read -r -t "$gr_limit" || { (($? > 128)) && kill -s ALRM $$ && read -r; }
	else
		read -r
	fi
	read -r -t "$gr_grace"
	kill -s KILL -- "-$gr_task"
}

gr_hurry() {
	[[ $gr_hurried ]] || { echo >&"${gr_clock[1]}"; } 2>/dev/null
	gr_hurried=1
}

# gr_heed acts on the signals so far. The task is asked only once, since a second
# signal would re-enter its checkpoint handler.
gr_heed() {
	[[ $gr_cause ]] || return
	if [[ ! $gr_asked ]]; then
		gr_asked=1
		{ : >"$GPURUN_STOP_FILE"; } 2>/dev/null
		gr_record "$gr_cause" 0
		kill -n "$gr_signal" -- "-$gr_task" 2>/dev/null
		kill -s CONT -- "-$gr_task" 2>/dev/null
	fi
	[[ $gr_cause == interrupt ]] || gr_hurry
}

gr_supervise() {
	# A group of its own gets each signal once, however Slurm tracks processes.
	set -m
	(exec -- "$@") &
	gr_task=$!
	umask 077
	coproc gr_clock { gr_guard >/dev/null 2>&1; }
	gr_guardian=$!
	set +m
	trap 'gr_woken=1; kill -s QUIT $gr_task' QUIT
	trap 'gr_woken=1; kill -s USR1 $gr_task' USR1
	trap 'gr_woken=1; kill -s USR2 $gr_task' USR2
	trap '' PIPE
	gr_woken=1
	while [[ $gr_woken ]]; do
		gr_woken=
		gr_heed
		wait "$gr_task" 2>/dev/null
		gr_code=$?
	done
	gr_ending=${gr_cause:-exit}
	# A shell dies at once, while its child may still be saving.
	[[ $gr_cause ]] || gr_hurry
	while kill -0 -- "-$gr_task" && kill -0 "$gr_guardian"; do
		gr_heed
		command -p sleep 0.1
	done 2>/dev/null
}

gr_retry() {
	local gr_used=0
	[[ -e $gr_home/retried$gr_run ]] && read -r gr_used <"$gr_home/retried$gr_run"
	((gr_used < gr_retries)) && [[ $gr_cause != stop ]] && ! gr_cancelled || return
	echo $((++gr_used)) >"$gr_home/retried$gr_run" || return
	gr_say "job $GPURUN_JOB_ID failed with exit code $gr_code; retry $gr_used of $gr_retries"
	scontrol requeue "$gr_slurm_id"
}

gr_cancelled() { [[ -e $gr_home/cancelled || -e $gr_home/cancelled$gr_run ]]; }

gr_main() {
	gr_cause='' gr_asked='' gr_hurried='' gr_slurm_id=$SLURM_JOB_ID
	trap 'gr_woken=1 gr_cause=stop' TERM
	trap 'gr_woken=1 gr_cause=${gr_cause:-interrupt}' INT
	trap 'gr_woken=1 gr_cause=${gr_cause:-time}' ALRM
	[[ $gr_run ]] && gr_slurm_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
	printf -v gr_began '%(%s)T' -1
	((gr_attempt += ${SLURM_RESTART_COUNT:-0}, gr_attempt > 1)) && export GPURUN_RESUME=1
	export GPURUN_JOB_ID=$gr_id$gr_run GPURUN_JOB_DIR=$gr_home GPURUN_STOP_FILE=$gr_home/stop$gr_run
	export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-} CUDA_DEVICE_ORDER=PCI_BUS_ID
	command -p rm -f "$GPURUN_STOP_FILE"
	umask 077
	[[ $gr_log ]] && exec >>"$gr_log" 2>&1
	gr_record running 0
	gr_cancelled && gr_record stop 0 && exit 143

	# Slurm would run it in /tmp.
	if ! cd -- "$gr_dir" 2>/dev/null; then
		gr_say "cannot enter $gr_dir on $SLURMD_NODENAME; work in a directory that the nodes share"
		gr_record exit 125
		exit 125
	fi
	[[ $gr_quiet ]] || gr_say "job $GPURUN_JOB_ID started on $SLURMD_NODENAME, GPU ${CUDA_VISIBLE_DEVICES:-none}, as Slurm job $gr_slurm_id"
	umask "$gr_umask"
	if [[ $gr_terminal ]]; then
		trap - TERM INT ALRM
		exec -- "$@"
	fi
	if [[ $gr_copy ]]; then
		exec > >(trap '' INT TERM; command -p tee -a -- "$gr_copy") 2>&1
		gr_tee=$!
	fi

	gr_supervise "$@"
	gr_record "$gr_ending" "$gr_code"
	if [[ $gr_ending == stop && $(squeue -h -t all -j "$gr_slurm_id" -o '%T %r' 2>/dev/null) == *@(TIMEOUT|TimeLimit)* ]]; then
		gr_ending='time'
		gr_record time "$gr_code"
	fi
	# Slurm judges dependencies by this code, so a task that was stopped must not pass.
	case $gr_ending in
	time) gr_code=124 ;;
	stop | interrupt) gr_code=143 ;;
	esac
	((gr_code)) && gr_retry
	if [[ $gr_copy ]]; then
		exec >/dev/null 2>&1
		# Not for ever: a daemon that the task has left may hold the pipe.
		for _ in {1..50}; do
			kill -0 "$gr_tee" || break
			command -p sleep 0.1
		done
	fi
	exit "$gr_code"
}

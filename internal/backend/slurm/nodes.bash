# shellcheck shell=bash disable=SC2154,SC2317,SC2034
# What launch.bash needs for --nodes. Each node has a launcher, with its rank in
# gr_node. A batch job has one more, which conducts: it runs srun, and no task.
#
# The first node whose task fails or is stopped decides how the attempt ends.

gr_overtaken() {
	local first
	first=$(command -p readlink "$gr_home/first$gr_run.$gr_attempt") && [[ $first != "$gr_node" ]]
}

# gr_speaks CAUSE CODE: this node is to record that. None can record a success.
gr_speaks() {
	case "$1 $2" in
	'running 0') ((gr_node == 0)) ;;
	'exit 0') false ;;
	*) command -p ln -sT "$gr_node" "$gr_home/first$gr_run.$gr_attempt" 2>/dev/null || ! gr_overtaken ;;
	esac
}

gr_signal_nodes() (
	unset "${!SCANCEL_@}"
	scancel --quiet --signal="$1" "$gr_slurm_id" 2>/dev/null
)

# gr_tell_others stops them after a failure. They would wait for this node in vain.
gr_tell_others() {
	[[ $gr_ending == exit ]] && gr_speaks exit "$gr_code" || return
	gr_record exit "$gr_code"
	((gr_nodes > 1)) || return
	gr_say "job $GPURUN_JOB_ID failed on $SLURMD_NODENAME with exit code $gr_code; stopping its other nodes"
	trap '' TERM
	gr_signal_nodes TERM
}

# gr_host prints an address of this node, and a port that is free there.
gr_host() {
	local address=$HOSTNAME
	[[ $(scontrol show node "$SLURMD_NODENAME") =~ NodeAddr=([^[:space:]]+) ]] && address=${BASH_REMATCH[1]}
	echo "$address $(gr_port)"
}

# gr_meet learns from node 0 where the ranks are to find each other.
gr_meet() {
	local file=$gr_home/master$gr_run.$gr_attempt
	[[ -w $gr_home ]] || gr_refuse "cannot write $gr_home on $SLURMD_NODENAME; --nodes needs a home, or an XDG_STATE_HOME, that the nodes share"
	if ((gr_node == 0)); then
		gr_host >"$file" || gr_refuse "cannot write $file; make room there"
	fi
	until { read -r MASTER_ADDR MASTER_PORT <"$file"; } 2>/dev/null || [[ $gr_cause ]] || gr_overtaken; do
		((SECONDS < 300)) || gr_refuse "$SLURMD_NODENAME has not heard from the job's first node; check that they share $gr_home"
		command -p sleep 0.1
		command -p ls "$gr_home" >/dev/null # or NFS would remember that the file is missing
	done
	gr_overtaken && exit 0
	[[ $gr_cause ]] && gr_record "$gr_cause" 0
	[[ $gr_cause ]] && exit 143
	gr_settings+=" MASTER_ADDR=$MASTER_ADDR MASTER_PORT=$MASTER_PORT NODE_RANK=$gr_node"
	gr_settings+=" PET_MASTER_ADDR=$MASTER_ADDR PET_MASTER_PORT=$MASTER_PORT PET_NODE_RANK=$gr_node"
	gr_settings+=" PET_NNODES=$gr_nodes PET_NPROC_PER_NODE=$((GPURUN_NUM > 0 ? GPURUN_NUM : 1))"
}

gr_conduct() {
	local text told='' ending code
	text="$(declare -p "${!gr_@}" && declare -f)
gr_conducts='' gr_log='' gr_copy='' gr_retries=0; gr_main \"\$@\""
	set -m # out of reach of Slurm's TERM, at which srun would kill the tasks
	# shellcheck disable=SC2086 # gr_spread is a list. Slurm 22.05 and 23.02 do not hand down the CPUs.
	srun --quiet --export=ALL --nodes="$gr_nodes" --ntasks="$gr_nodes" $gr_spread ${SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK} \
		"$BASH" -p -c "$text" gpurun "$@" &
	gr_task=$!
	set +m
	gr_woken=1
	while [[ $gr_woken ]]; do
		gr_woken=
		if [[ $gr_cause != "$told" ]]; then
			told=$gr_cause
			if [[ $told == interrupt ]]; then gr_signal_nodes INT; else gr_signal_nodes TERM; fi
		fi
		wait "$gr_task" 2>/dev/null
		gr_code=$?
	done
	read -r ending code _ <"$gr_home/result$gr_run"
	[[ $ending == exit ]] && gr_code=$code # not that of a launcher which was stopped as it started
	[[ ! $gr_cause && $ending == @(time|stop|interrupt) ]] && gr_cause=$ending
	gr_ending=${gr_cause:-exit}
}

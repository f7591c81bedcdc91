# shellcheck shell=bash disable=SC2154
# Finds a gpurun that runs on this node, and becomes it. The settings come before
# this text. Names begin with gr_, clear of the task's variables.

# gr_runs FILE goes by the answer, since to a shell an empty file is a program that succeeds.
gr_runs() {
	gr_found=$1
	gr_said=$("$1" "$gr_flag" 2>&1 </dev/null) && [[ $gr_said == *"$gr_flag works"* ]] && return
	gr_said=${gr_said:-it gave no answer}
	gr_said=${gr_said%%$'\n'*}
	gr_tried+="gpurun: tried $1: ${gr_said##*"$1: "}"$'\n'
	false
}

# gr_copy FILE is for one on a noexec mount. The copy removes itself when it starts.
gr_copy() {
	for gr_tmp in ${TMPDIR:+"$TMPDIR"} /tmp /dev/shm; do
		gr_tmp=$(command -p mktemp "$gr_tmp/${gr_spare}XXXXXX" 2>/dev/null) || continue
		command -p cp -- "$1" "$gr_tmp" && command -p chmod 700 "$gr_tmp" && gr_runs "$gr_tmp" && return
		command -p rm -f "$gr_tmp"
	done
	false
}

# gr_fetch asks the keeper of a job in the foreground to send its own gpurun.
gr_fetch() {
	[[ $gr_plea ]] && scontrol update JobId="$SLURM_JOB_ID" Comment="$gr_plea" || return
	SECONDS=0
	while ((SECONDS < 180)) && [[ $(scontrol show job "$SLURM_JOB_ID") == *"Comment=$gr_plea"* ]]; do command -p sleep 1; done
	[[ -O $gr_parcel ]] || return
	gr_copy "$gr_parcel"
	gr_code=$?
	command -p rm -f "$gr_parcel"
	return $gr_code
}

gr_find() {
	for gr_file in "${gr_programs[@]}"; do
		gr_runs "$gr_file" && return
		[[ -r $gr_file && ! -x $gr_file ]] && gr_copy "$gr_file" && return
	done
	mapfile -t gr_programs < <(type -aP gpurun)
	for gr_file in "${gr_programs[@]}"; do gr_runs "$gr_file" && return; done
	gr_fetch
}

gr_start() {
	trap '' USR1 USR2 # they are for the task, to which gpurun gives their usual action
	shopt -s execfail
	gr_tried=''
	gr_find && exec "$gr_found" "$gr_flag" "$gr_order" "$@"
	gr_said="no gpurun runs on $SLURMD_NODENAME; put this version of it, built for $HOSTTYPE and without cgo, on your PATH there"
	printf '%sgpurun: %s\n' "$gr_tried" "$gr_said" >&2
	umask 077
	((!$1)) || gr_refused+=.$1
	{ echo "$gr_said" >"$gr_refused"; } 2>/dev/null
	exit 125
}

#!/usr/bin/env bash
# Checks a built gpurun against real GPUs, and prints PASS, FAIL or SKIP for each check.
#
#   testdata/hardware/check.sh BINARY [CHECK...]
#
# It needs nvidia-smi, and PyTorch in $PYTHON (default python3). It has a pool and
# a home of its own, changes no GPU setting, and uses only GPUs that are idle. It
# cannot see the machine's own queue, so on a shared machine run it as a job:
#
#   gpurun testdata/hardware/check.sh ./gpurun
#
# It exits with 1 if a check failed, and then keeps its files.

# shellcheck disable=SC2016,SC2317 # tasks expand their own variables; checks are called by name
set -u

checks=(detection right_card outside_use memory_freed usage_figures shares mps mig
	cuda_checkpoint resumable_example pausable_example borrower_example timing)
readonly patience=${PATIENCE:-180} skipped=77

die() {
	echo "check.sh: $*" >&2
	exit 2
}

# What a check can call. Its last line of output is its result.

fail() {
	echo "$*"
	exit 1
}

skip() {
	echo "$*"
	exit "$skipped"
}

# await WHAT COMMAND... repeats the command until it succeeds.
await() {
	local what=$1 deadline=$((SECONDS + patience))
	shift
	until "$@"; do
		((SECONDS < deadline)) || fail "waited $patience s for $what"
		sleep 0.2
	done
}

# pick EXPRESSION evaluates Python over gpurun's JSON: gpus, jobs, gpu("0") and job(3).
pick() {
	"$python" -I -c '
import json, sys
report = json.load(sys.stdin)
gpus, jobs = report.get("gpus"), report["jobs"]
name = lambda g: str(g["index"]) + ("" if g["mig"] is None else ":%d" % g["mig"])
gpu = lambda wanted: next(g for g in gpus if name(g) == wanted)
job = lambda wanted: next((j for j in jobs if j["id"] == wanted), {})
value = eval(sys.argv[1])
print(*value if isinstance(value, list) else [value])' "$1"
}

status() { gpurun --status --json | pick "$1"; }
ended() { gpurun --history --json | pick "$1"; }
status_shows() { [[ $(status "$1") == True ]]; }
bounded() { timeout -k 10 "$patience" "$@"; }
on_card() { bounded gpurun -f "$card" "$@"; }
need_card() { [[ $card ]] || skip "no whole GPU is idle"; }

# smi FIELD asks nvidia-smi about the card. gpurun's own figures can be 2 s old.
smi() { nvidia-smi --query-gpu=index,"$1" --format=csv,noheader,nounits | sed -n "s/^$card, //p"; }

# lend MIB borrows job $id's card, and fails unless the loan frees that much of it.
lend() {
	local before during
	before=$(smi memory.used)
	[[ $before =~ ^[0-9]+$ ]] || skip "the card does not tell its memory"
	bounded gpurun --borrow "$id" nvidia-smi --query-gpu=index,memory.used --format=csv,noheader,nounits >loan ||
		fail "the GPU was not lent"
	during=$(sed -n "s/^$card, //p" loan)
	((during + $1 <= before)) || fail "$before MiB were in use before, and still $during during the loan"
	freed="$before MiB fell to $during"
}

# submit ARG... queues a job on the card, and sets id.
submit() { id=$(gpurun -d -f "$card" "$@") || fail "gpurun refused: $*"; }

# await_job WHAT COMMAND... is await, but gives up when job $id ends.
await_job() { await "$1" unless_ended "$@"; }

unless_ended() {
	"${@:2}" && return
	status_shows "job($id) != {}" || "${@:2}" || fail "job $id ended before $1: $(gpurun --logs "$id" | tail -n 3 | tr '\n' ' ')"
	return 1
}

logged() { (($(gpurun --logs "$id" | grep -c "$1") >= ${2:-1})); }

# hold NAME MIB [OPTION...] starts a job that holds that much, and sets id.
hold() {
	submit "${@:3}" "$python" "$task" hold "$2" "$1"
	await_job "$1 to allocate" test -e "$1.ready"
}

let_go() {
	touch "$1.end"
	bounded gpurun --wait "$2" || fail "job $2 did not succeed: $(gpurun --logs "$2" | tail -n 3 | tr '\n' ' ')"
}

check_detection() {
	local index uuid total seen count=0
	while IFS=', ' read -r index uuid total; do
		seen=$(status "[w for g in gpus if g['index'] == $index for w in (g['mig'], g['uuid'], g['memory_total_mib'], g['state'])][:4]")
		case $seen in
		"None $uuid $total bad") fail "GPU $index is marked bad: $(status "gpu('$index')['reason']")" ;;
		"None $uuid $total "*) ;;
		"None $uuid None "*) [[ $total == *N/A* ]] || fail "GPU $index has $total MiB, and gpurun does not know" ;;
		[0-9]*" MIG-"*) ;;
		*) fail "nvidia-smi has GPU $index as $uuid with $total MiB, and gpurun has: $seen" ;;
		esac
		count=$((count + 1))
	done < <(nvidia-smi --query-gpu=index,uuid,memory.total --format=csv,noheader,nounits)
	((count > 0)) || fail "nvidia-smi lists no GPU"
	status_shows "len({g['index'] for g in gpus}) == $count" || fail "gpurun has more cards than nvidia-smi's $count"
	echo "$count cards, as nvidia-smi has them"
}

check_right_card() {
	need_card
	local card seen count uuid
	for card in $idle_cards; do
		seen=$(on_card "$python" "$task" describe) || fail "the task failed on GPU $card"
		read -r count uuid _ <<<"$seen"
		[[ $count == 1 ]] || fail "the task on GPU $card sees $count devices"
		[[ $uuid != - ]] || skip "this PyTorch does not tell a device's UUID"
		[[ $(status "gpu('$card')['uuid']") == "GPU-${uuid#GPU-}" ]] || fail "the task on GPU $card got $uuid"
	done
	echo "CUDA agrees with gpurun on GPU ${idle_cards// /,}"
}

check_outside_use() {
	need_card
	CUDA_VISIBLE_DEVICES=$(status "gpu('$card')['uuid']") "$python" "$task" hold 2048 outsider &
	local outsider=$! named
	# shellcheck disable=SC2064 # the variable is gone by then
	trap "kill $outsider 2>/dev/null" EXIT
	await "the outsider to allocate" test -e outsider.ready
	await "GPU $card to show as outside" status_shows "gpu('$card')['state'] == 'outside'"
	named=$(status "$outsider in [p['pid'] for p in gpu('$card')['processes']]")
	on_card --no-wait true
	(($? == 75)) || fail "a job did not wait for the outsider"
	submit true
	touch outsider.end
	wait "$outsider"
	trap - EXIT
	bounded gpurun --wait "$id" || fail "the waiting job did not start when the outsider had gone"
	echo "a job waited for it; the status named its pid: $named"
}

check_memory_freed() {
	need_card
	local before after large how first next
	before=$(on_card "$python" "$task" free) || fail "cannot read the free memory"
	# Unified memory is the host's too, so take little of it.
	large=$(status "$before // 2 if gpu('$card')['memory_total_mib'] else 4096")
	for how in exit kill; do
		hold "$how" "$large"
		first=$id
		submit -c 'nvidia-smi --query-compute-apps=pid --format=csv,noheader >apps; "$python" "$task" free >free'
		next=$id
		if [[ $how == exit ]]; then let_go exit "$first"; else kill -KILL "$(<kill.pid)"; fi
		bounded gpurun --wait "$next" || fail "the next job failed after the first one's $how"
		! grep -qx "$(<"$how.pid")" apps || fail "the next job started while the driver still listed the first"
		after=$(<free)
		((after > before - large / 4)) || fail "after the first job's $how, the next had $after MiB free, not $before"
	done
	echo "$large MiB were back at the next start, after an exit and after SIGKILL"
}

check_usage_figures() {
	need_card
	hold busy 2048
	await_job "the card to show as used" status_shows "(gpu('$card')['utilization'] or 0) > 0"
	sleep "${USAGE_SECONDS:-65}" # two of the samples that running jobs take
	local live
	live=$(status "job($id)['memory_used_mib']")
	let_go busy "$id"
	[[ $(ended "(job($id)['peak_memory_mib'] or 0) >= 2048 and (job($id)['mean_utilization'] or 0) > 0") == True ]] ||
		fail "the history has: $(ended "[job($id)[k] for k in ('peak_memory_mib', 'mean_utilization')]")"
	echo "$live MiB in the status; peak MiB, mean % and joules in the history:" \
		"$(ended "[job($id)[k] for k in ('peak_memory_mib', 'mean_utilization', 'energy_joules')]")"
}

check_shares() {
	need_card
	[[ $(smi compute_mode) == Default ]] ||
		skip "GPU $card is not in the default compute mode"
	local first
	hold one 512 -m 40%
	first=$id
	hold two 512 -m 40%
	status_shows "gpu('$card')['state'] == 'shared'" || fail "the card does not show as shared"
	on_card --no-wait -m 40% true
	(($? == 75)) || fail "a third share of 40% did not wait"
	on_card --no-wait true
	(($? == 75)) || fail "a job without -m did not wait"
	let_go one "$first"
	let_go two "$id"
	status_shows "gpu('$card')['memory_total_mib'] is not None" || skip "percentages work, but the card does not tell its memory"
	hold greedy 2048 -m 1G
	await_job "the flag on a job over its promise (the driver must show its pid)" status_shows "'over its promise' in job($id)['flags']"
	let_go greedy "$id"
	echo "two ran at once, a third waited, and one over its promise was flagged"
}

check_mps() {
	need_card
	command -v nvidia-cuda-mps-control >/dev/null || skip "nvidia-cuda-mps-control is not on PATH"
	local first pipe daemon server clients
	hold one 256 --mps -m 2G
	first=$id
	hold two 256 --mps -m 2G
	pipe=$(on_card --mps -m 1G printenv CUDA_MPS_PIPE_DIRECTORY) || fail "a third job did not run"
	daemon=$(<"$pipe/nvidia-cuda-mps-control.pid") || fail "the daemon has no pid file in $pipe"
	server=$(CUDA_MPS_PIPE_DIRECTORY=$pipe bounded nvidia-cuda-mps-control <<<get_server_list)
	clients=$(CUDA_MPS_PIPE_DIRECTORY=$pipe bounded nvidia-cuda-mps-control <<<"get_client_list $server")
	(($(wc -w <<<"$clients") == 2)) || fail "server '$server' should have both jobs as clients, and has: $clients"
	status_shows "gpu('$card')['processes'] == []" || fail "the MPS server is taken for an outsider"
	on_card --mps -m 1G "$python" "$task" allocate 2048
	(($? == 3)) || fail "2G under -m 1G did not fail as out of memory"
	gpurun --cancel "$first"
	bounded gpurun --wait "$first"
	let_go two "$id" # its results show that the other's end did it no harm
	await "the daemon to go" test ! -e "$pipe"
	await "the daemon's process to go" is_gone "$daemon"
	await "the card to be free" status_shows "gpu('$card')['state'] == 'free'"
	echo "two clients on one server, -m enforced, one cancelled, nothing left behind"
}

is_gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }

check_mig() {
	local card seen count total want instances
	instances=$(idle "[name(g) for g in gpus if g['mig'] is not None]")
	[[ $instances ]] || skip "no MIG instance is idle"
	for card in $instances; do
		[[ $(on_card printenv CUDA_VISIBLE_DEVICES) == "$(status "gpu('$card')['uuid']")" ]] || fail "$card is not given by its UUID"
		seen=$(on_card "$python" "$task" describe) || fail "the task failed on $card"
		read -r count _ total <<<"$seen"
		want=$(status "gpu('$card')['memory_total_mib']")
		((count == 1 && total * 10 > want * 9 && total * 10 < want * 11)) ||
			fail "the task on $card sees $count devices, the first of $total MiB and not $want"
		hold "mig$card" 1024
		await_job "the memory to show on $card" status_shows "(gpu('$card')['memory_used_mib'] or 0) >= 1024"
		let_go "mig$card" "$id"
	done
	echo "each task ran on its own instance: $instances"
}

check_cuda_checkpoint() {
	need_card
	command -v cuda-checkpoint >/dev/null || skip "cuda-checkpoint is not on PATH"
	hold lender 4096 --cuda-checkpoint
	lend 4096
	await_job "the lender to resume" status_shows "job($id).get('state') == 'running'"
	let_go lender "$id"
	echo "$freed, and came back intact"
}

check_resumable_example() {
	need_card
	local saved
	submit --preemptible "$python" "$examples/resumable.py" 1000000000
	await_job "a first checkpoint" logged '^saved step'
	on_card true || fail "the ordinary job did not get the GPU"
	await_job "the second start" logged '^starting at step' 2
	saved=$(gpurun --logs "$id" | awk '/^saved step/ { saved = $3 } /^starting at/ && n++ { print saved, $4; exit }')
	! logged Traceback || fail "it stopped with a traceback; see its log"
	[[ ${saved% *} == "${saved#* }" ]] || fail "the steps at which it saved and resumed differ: $saved"
	echo "it gave way, and resumed at step ${saved% *}"
}

check_pausable_example() {
	need_card
	local steps
	submit "$python" "$examples/pausable.py" 1000000000
	await_job "training" logged '^step'
	lend 512
	await_job "the reload" logged '^moved to cuda'
	steps=$(gpurun --logs "$id" | grep -c '^step')
	await_job "more training" logged '^step' $((steps + 1))
	echo "$freed, and training went on"
}

check_borrower_example() {
	need_card
	submit "$python" "$examples/pausable.py" 1000000000
	await_job "training" logged '^step'
	bounded gpurun -n 0 env CUDA_VISIBLE_DEVICES="$card" "$python" "$examples/borrower.py" || fail "borrower.py failed"
	logged '^moved to cpu' || fail "the owner was not paused"
	await_job "the reload" logged '^moved to cuda'
	echo "it paused the owner, and resumed it"
}

check_timing() {
	[[ $card ]] || card=$(idle "[name(g) for g in gpus]")
	[[ $card ]] || skip "no GPU is idle"
	"$python" "$here/timing.py" "${card%% *}" >"$work/figures" || fail "a timed command failed"
	echo "measured, with no limit to meet"
}

# idle EXPRESSION prints those of the named GPUs that a job could have now.
idle() {
	local name names=()
	for name in $(status "$1"); do
		if gpurun -q --no-wait -f "$name" true 2>/dev/null; then names+=("$name"); fi
	done
	echo "${names[*]}"
}

cancel_jobs() {
	local id
	for id in $(status "[j['id'] for j in jobs]"); do
		gpurun --logs "$id" >"job-$id.log" 2>&1
		gpurun -q --cancel "$id"
	done
	bounded gpurun -q --wait
}

# run_check fails if the check does.
run_check() {
	local code verdict=FAIL
	mkdir -p "$work/$1" && cd "$work/$1" || return
	("check_$1") >output 2>errors </dev/null
	code=$?
	cancel_jobs >>errors 2>&1
	case $code in
	0) verdict=PASS ;;
	"$skipped") verdict=SKIP ;;
	esac
	printf '%s %-18s %s\n' "$verdict" "$1" "$(tail -n 1 output)"
	[[ $verdict != FAIL ]] || tail -n 5 errors | sed 's/^/       /'
	[[ $verdict != FAIL ]]
}

finish() {
	cd "$work" && cancel_jobs >/dev/null 2>&1
	if ((failed)); then echo "The files are in $work"; else rm -rf "$work"; fi
}

[[ -f ${1:-} && -x $1 ]] || die "usage: check.sh BINARY [CHECK...]; the checks are: ${checks[*]}"
binary=$(realpath "$1")
shift
for name; do
	[[ " ${checks[*]} " == *" $name "* ]] || die "there is no check $name; choose from: ${checks[*]}"
done
(($# == 0)) || checks=("$@")
command -v nvidia-smi >/dev/null || die "nvidia-smi is not on PATH"
python=$("${PYTHON:-python3}" -c 'import sys, torch; assert torch.cuda.is_available(); print(sys.executable)') ||
	die "set PYTHON to a Python whose PyTorch can use CUDA"
here=$(dirname "$(realpath "$0")")
task=$here/task.py examples=$here/../../docs/examples failed=0

# Packages that pip put in the real home must still be found.
PYTHONUSERBASE=$("$python" -c 'import site; print(site.getuserbase())')
work=$(mktemp -d) && mkdir "$work/bin" "$work/home" && ln -s "$binary" "$work/bin/gpurun" || exit 2
unset "${!GPURUN_@}" "${!CUDA_MPS_@}" "${!SLURM_@}"
export PYTHONUSERBASE python task PATH=$work/bin:$PATH GPURUN_DIR=$work/pool HOME=$work/home \
	XDG_STATE_HOME=$work/home/state XDG_CONFIG_HOME=$work/home/config
trap finish EXIT

gpurun --version
nvidia-smi --query-gpu=index,name,driver_version,persistence_mode,compute_mode --format=csv
"$python" -c 'import torch; print("PyTorch", torch.__version__, "for CUDA", torch.version.cuda)'
idle_cards=$(idle "[name(g) for g in gpus if g['mig'] is None]")
card=${idle_cards%% *}
echo

for name in "${checks[@]}"; do
	run_check "$name" || failed=1
done
[[ ! -e $work/figures ]] || sed 's/^/       /' "$work/figures"
exit "$failed"

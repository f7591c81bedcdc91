#compdef gpurun
# Completion for gpurun, from `gpurun --completion zsh`.

# LONG:SHORT:what it takes:candidates:description
typeset -ga _gpurun_flags=(
	FLAGS
)

# Sets takes and values for a flag, or for the last of a bundle such as -dn.
_gpurun_lookup() {
	local row fields
	for row in $_gpurun_flags; do
		fields=("${(@s.:.)row}")
		takes=$fields[3] values=$fields[4]
		[[ $1 == "$fields[1]" || $1 == "$fields[2]" ]] && return
		if [[ -n $fields[2] && $1 == "$fields[2]"* ]]; then
			[[ $takes == none ]] && _gpurun_lookup "-${1:2}" && return
			break
		fi
	done
	takes=none values=
}

_gpurun_offer() {
	local -a live
	case $1 in
	@files) _files ;;
	@users) _users ;;
	@*)
		compset -P '*,'
		live=(${(f)"$(${${(Q)words[1]}/#\~/$HOME} --completion ${1#@} 2>/dev/null)"})
		live=(${live/$'\t'/:})
		_describe -t jobs job live
		;;
	*) compadd -- ${=1} ;;
	esac
}

# The task's command begins at this word.
_gpurun_hand_over() {
	shift $(($1 - 1)) words
	((CURRENT -= $1 - 1))
	_normal
}

_gpurun() {
	local i takes values listening listed row
	local -a described
	for ((i = 2; i < CURRENT; i++)); do
		case $words[i] in
		--)
			_gpurun_hand_over $((i + 1))
			return
			;;
		-?*)
			_gpurun_lookup "${words[i]%%=*}"
			if [[ $takes == words ]]; then
				listening=yes listed=$values
			elif [[ $takes == value && $words[i] != *=* ]] && ((++i == CURRENT)); then
				_gpurun_offer "$values"
				return
			fi
			;;
		*) [[ -n $listening ]] || break ;;
		esac
	done

	if ((i < CURRENT)); then
		_gpurun_hand_over $i
	elif [[ $PREFIX == --*=* ]]; then
		_gpurun_lookup "${PREFIX%%=*}"
		compset -P 1 '*='
		_gpurun_offer "$values"
	elif [[ $PREFIX == -* ]]; then
		for row in $_gpurun_flags; do described+=("${row%%:*}:${row#*:*:*:*:}"); done
		_describe -t flags option described
	elif [[ -n $listening ]]; then
		_gpurun_offer "$listed"
	else
		_gpurun_hand_over $CURRENT
	fi
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
	_gpurun "$@"
else
	compdef _gpurun gpurun
fi

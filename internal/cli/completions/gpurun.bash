# Completion for gpurun, from `gpurun --completion bash`.
# shellcheck shell=bash

# LONG:SHORT:what it takes:candidates:description
_gpurun_flags=(
	FLAGS
)

# Sets takes and values for a flag, or for the last of a bundle such as -dn.
_gpurun_lookup() {
	local row long short
	for row in "${_gpurun_flags[@]}"; do
		long=${row%%:*} row=${row#*:}
		short=${row%%:*} row=${row#*:}
		takes=${row%%:*} row=${row#*:}
		values=${row%%:*}
		[[ $1 == "$long" || $1 == "$short" ]] && return
		if [[ $short && $1 == "$short"* ]]; then
			[[ $takes == none ]] && _gpurun_lookup "-${1:2}" && return
			break
		fi
	done
	takes=none values=
}

_gpurun_offer() {
	local cur=$2 head='' candidates candidate
	case $1 in
	@files)
		compopt -o filenames 2>/dev/null
		mapfile -t COMPREPLY < <(compgen -f -- "$cur")
		return
		;;
	@users) mapfile -t candidates < <(compgen -u) ;;
	@*)
		[[ $cur == *,* ]] && head=${cur%,*},
		mapfile -t candidates < <("${COMP_WORDS[0]/#\~/$HOME}" --completion "${1#@}" 2>/dev/null)
		;;
	*) IFS=' ' read -ra candidates <<<"$1" ;;
	esac
	for candidate in "${candidates[@]%%$'\t'*}"; do
		[[ $head$candidate == "$cur"* ]] && COMPREPLY+=("$head$candidate")
	done
	return 0
}

# The task's command begins at this index of COMP_WORDS.
_gpurun_hand_over() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif (($1 == COMP_CWORD)); then
		compopt -o filenames 2>/dev/null
		mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[COMP_CWORD]}")
	else
		# Without bash-completion, only what is already loaded can be called.
		compopt -o default 2>/dev/null
		[[ $(complete -p -- "${COMP_WORDS[$1]##*/}" 2>/dev/null) =~ \ -F\ ([^ ]+) ]] || return 0
		local completer=${BASH_REMATCH[1]} word rest=$COMP_LINE
		for word in "${COMP_WORDS[@]:0:$1}"; do rest=${rest#*"$word"}; done
		rest=${rest#"${rest%%[![:space:]]*}"}
		COMP_POINT=$((COMP_POINT - ${#COMP_LINE} + ${#rest})) COMP_LINE=$rest
		COMP_WORDS=("${COMP_WORDS[@]:$1}") COMP_CWORD=$((COMP_CWORD - $1))
		"$completer" "${COMP_WORDS[0]}" "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
	fi
}

_gpurun() {
	COMPREPLY=()
	# Bash has split --each lr=1,2 and -t 1:30:00 at = and :, so join them again.
	local words=() starts=() rest=${COMP_LINE:0:COMP_POINT} i
	for ((i = 0; i <= COMP_CWORD; i++)); do
		if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then
			words+=('') starts+=("$i")
			rest=${rest#"${rest%%[![:space:]]*}"}
		fi
		words[-1]+=${rest:0:${#COMP_WORDS[i]}}
		rest=${rest:${#COMP_WORDS[i]}}
	done

	local last=$((${#words[@]} - 1)) takes values listening='' listed=''
	local cur=${words[last]}
	for ((i = 1; i < last; i++)); do
		case ${words[i]} in
		--)
			_gpurun_hand_over "${starts[i + 1]}"
			return
			;;
		-?*)
			_gpurun_lookup "${words[i]%%=*}"
			if [[ $takes == words ]]; then
				listening=yes listed=$values
			elif [[ $takes == value && ${words[i]} != *=* ]] && ((++i == last)); then
				_gpurun_offer "$values" "$cur"
				return
			fi
			;;
		*) [[ $listening ]] || break ;;
		esac
	done

	if ((i < last)); then
		_gpurun_hand_over "${starts[i]}"
	elif [[ $cur == --*=* ]]; then
		_gpurun_lookup "${cur%%=*}"
		_gpurun_offer "$values" "${cur#*=}"
	elif [[ $cur == -* ]]; then
		_gpurun_offer "$(printf '%s ' "${_gpurun_flags[@]%%:*}")" "$cur"
	elif [[ $listening ]]; then
		_gpurun_offer "$listed" "$cur"
	else
		_gpurun_hand_over "${starts[last]}"
	fi
}

complete -F _gpurun gpurun

# Completion for gpurun, from `gpurun --completion fish`.

# LONG:SHORT:what it takes:candidates:description
set -g __gpurun_flags \
	FLAGS

# Prints what a flag takes, and its candidates. Of a bundle such as -dn, the last counts.
function __gpurun_lookup -a flag
	for row in $__gpurun_flags
		set -l fields (string split -m 4 : -- $row)
		if contains -- $flag $fields[1 2]
			printf '%s\n' $fields[3 4]
			return
		else if test "$fields[3]" = none -a "x$fields[2]" = x(string sub -l 2 -- $flag)
			__gpurun_lookup -(string sub -s 3 -- $flag)
			return
		end
	end
	printf 'none\n\n'
end

function __gpurun_offer -a values head current program
	switch $values
		case @files
			__fish_complete_path $current
		case @users
			__fish_complete_users
		case '@*'
			set head "$head"(string replace -r '[^,]*$' '' -- $current)
			set program (string replace -r '^~' $HOME -- $program)
			$program --completion (string sub -s 2 -- $values) 2>/dev/null
		case '*'
			string split -n ' ' -- $values
	end | while read -l candidate
		printf '%s%s\n' "$head" $candidate
	end
end

function __gpurun_complete
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	set -l program $words[1]
	set -l listed
	set -e words[1]
	while set -q words[1]
		switch $words[1]
			case --
				set -e words[1]
				complete -C (string join ' ' -- (string escape -- $words) "$current")
				return
			case '-*'
				set -l found (__gpurun_lookup (string split -m 1 = -- $words[1])[1])
				if test $found[1] = words
					set listed "$found[2]"
				else if test $found[1] = value; and not string match -q -- '*=*' $words[1]
					set -e words[1]
					if not set -q words[1]
						__gpurun_offer "$found[2]" '' "$current" $program
						return
					end
				end
			case '*'
				set -q listed[1]; or break
		end
		set -e words[1]
	end

	if set -q words[1]
		complete -C (string join ' ' -- (string escape -- $words) "$current")
	else if string match -q -- '--*=*' "$current"
		set -l parts (string split -m 1 = -- $current)
		__gpurun_offer (__gpurun_lookup $parts[1])[2] $parts[1]= "$parts[2]" $program
	else if string match -q -- '-*' "$current"
		string replace -r '^([^:]*):[^:]*:[^:]*:[^:]*:' '$1'\t -- $__gpurun_flags
	else if set -q listed[1]
		__gpurun_offer "$listed" '' "$current" $program
	else
		complete --do-complete="$current"
	end
end

complete -c gpurun -e
complete -c gpurun -f -a '(__gpurun_complete)'

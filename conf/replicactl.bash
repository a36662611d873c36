# Bash completion for replicactl. Commands and options come from its own help.
# shellcheck shell=bash

_replicactl() {
	local program=$1 current=$2 previous=$3 command='' words='' i
	local -a socket=()
	for ((i = 1; i < COMP_CWORD; i++)); do
		case ${COMP_WORDS[i]} in
		-s | --socket) socket=(-s "${COMP_WORDS[++i]}") ;;
		--timeout) ((++i)) ;;
		-* | help) ;;
		*) command=${command:-${COMP_WORDS[i]}} ;;
		esac
	done

	local help
	help=$("$program" ${command:+"$command"} --help 2>/dev/null)
	COMPREPLY=()
	if [[ $previous == --data ]]; then
		words='random text'
	elif [[ $previous == -s || $previous == --socket ]]; then
		return
	elif [[ $previous == --* && $help == *"  $previous "[A-Za-z]* ]]; then
		compopt +o default 2>/dev/null
		return
	elif [[ $current == -* ]]; then
		words=$(sed -n 's/^  \(-., \)\?\(--[a-z-]*\).*/\2/p' <<<"$help")
	elif [[ ! $command ]]; then
		words=$(sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p' <<<"$help")
	elif [[ $previous == "$command" && ${help%%$'\n'*} == *'] ID'* ]]; then
		words=$("$program" "${socket[@]}" --timeout 1 ls 2>/dev/null | head -n 1000 | cut -c -32)
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _replicactl replicactl

# Bash completion for trainer and pserver. The commands and flags come from the program's own
# --help. Where it offers nothing, bash offers file names.

# _sherd_listed HEADING PROGRAM [COMMAND]: the first word of each entry under that heading.
_sherd_listed() {
    "${@:2}" --help 2>/dev/null | sed -n "/^$1:/,/^\$/s/^  \([-a-z][-a-z]*\).*/\1/p"
}

_sherd() {
    local words='' program=${1/#\~\//$HOME/}
    if [[ $3 == --format ]]; then
        words='onnx safetensors text checkpoint'
    elif [[ $3 == --checkpoint ]]; then
        words='best latest previous'
    elif [[ $2 == -* ]]; then
        words="$(_sherd_listed Options "$program" "${COMP_WORDS[1]}") --help --version"
    elif ((COMP_CWORD == 1)); then
        words=$(_sherd_listed Commands "$program")
    elif [[ $3 == checkpoints ]] && ((COMP_CWORD == 2)); then
        words='list verify prune'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}

complete -o default -F _sherd trainer pserver

# Bash completion for trainer and pserver. Where it offers nothing, bash offers file names.

_sherd_trainer_flags() {
    case $1 in
    launch) echo --conf --set --pservers --trainers --fresh --resume ;;
    check) echo --conf --set --graph ;;
    eval) echo --conf --set --input --checkpoint --by --importance ;;
    predict) echo --conf --set --input --output --keep --checkpoint ;;
    serve)
        echo --conf --set --checkpoint --listen --metrics --secret-file --tls-cert --tls-key \
            --insecure --remote-rows --row-cache --threads --max-connections --max-rows \
            --max-body --client-timeout
        ;;
    embed) echo --conf --set --layer --input --output --keep --checkpoint ;;
    export) echo --conf --set --format --layer --output --checkpoint ;;
    checkpoints) echo --conf --set --checkpoint ;;
    resize) echo --conf --set ;;
    inspect) ;;
    *) echo --conf --set --rank --fresh --resume --version ;;
    esac
}

_sherd_trainer() {
    local words=''
    if [[ $3 == --format ]]; then
        words='onnx safetensors text checkpoint'
    elif [[ $3 == --checkpoint ]]; then
        words='best latest previous'
    elif [[ $2 == -* ]]; then
        words="$(_sherd_trainer_flags "${COMP_WORDS[1]}") --json --help"
    elif ((COMP_CWORD == 1)); then
        words='launch check eval predict embed serve export inspect checkpoints resize'
    elif [[ $3 == checkpoints ]] && ((COMP_CWORD == 2)); then
        words='list verify prune'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}

_sherd_pserver() {
    local words=''
    if [[ $2 == -* ]]; then
        case ${COMP_WORDS[1]} in
        status) words='--secret-file --json --help' ;;
        drop) words='--secret-file --help' ;;
        *) words='--conf --listen --root --threads --memory --secret-file --insecure --metrics
            --exit-when-done --version --help' ;;
        esac
    elif ((COMP_CWORD == 1)); then
        words='status drop'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}

complete -o default -F _sherd_trainer trainer
complete -o default -F _sherd_pserver pserver

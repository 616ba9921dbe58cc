# bash completion for weft. The command itself knows its words: see tools/cli/command/complete_command.cpp.
# shellcheck shell=bash

_weft() {
    # shellcheck disable=SC2034  # _init_completion sets all four.
    local cur prev words cword kind text
    _init_completion -n =: || return
    # Readline replaces only what follows the last "=".
    local kept=${cur%"${cur##*=}"}
    while read -r kind text; do
        case $kind in
            word) COMPREPLY+=("${text#"$kept"}") ;;
            files) cur=${cur#"$kept"} _filedir ;;
            command)
                # COMP_WORDS has more words than $words, because bash also splits at "=" and ":".
                local offset=0 joined='' wanted
                printf -v wanted %s "${words[@]:0:text}"
                while ((${#joined} < ${#wanted} && offset < COMP_CWORD)); do joined+=${COMP_WORDS[offset++]}; done
                _command_offset "$offset"
                return
                ;;
        esac
    done < <("${1/#\~/$HOME}" complete -- "${words[@]:1:cword}" 2>/dev/null)
    if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace; fi
}

complete -F _weft weft

# shellcheck shell=bash
# Prepares this shell for the course, and enters a directory with copies of the lessons' programs:
#
#     source docs/course/setup.sh [DIRECTORY]     ~/weft-course by default; copies that you changed are kept

start_weft_course() {
    local source build file
    source=$(realpath "$(dirname "${BASH_SOURCE[0]:-$2}")/../..")
    build=$(realpath -m "${BUILD_DIR:-$source/build}")
    if [[ ! -x $build/tools/weft ]]; then
        echo "setup.sh: $build/tools/weft is missing; run tools/dev course first" >&2
        return 1
    fi
    mkdir -p -- "$1" && cd -- "$1" || return
    for file in "$source"/examples/*.[ch] "$source"/examples/course/*; do
        [[ -e ${file##*/} ]] || cp "$file" . || return
    done

    export PATH=$build/tools:$PATH
    # The compiler and the linker find weftdv, the library for fast registration, through these.
    export CPATH=$source/provider/include LIBRARY_PATH=$build/provider LD_RUN_PATH=$build/provider
    # The lessons are about the wire, which two ends on one host would otherwise leave for shared memory.
    export WEFT_TRANSPORT=sockets
    # FPDUs as on Ethernet, not as on loopback. And no ready-to-receive message, which lesson 2 explains.
    export WEFT_MPA_MAX_FPDU=1460 WEFT_MPA_RTR=none
}

# zsh gives a sourced file's name in $0.
start_weft_course "${1:-$HOME/weft-course}" "$0"

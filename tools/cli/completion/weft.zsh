#compdef weft
# zsh completion for weft. The command itself knows its words: see tools/cli/command/complete_command.cpp.

local line text
local -a lines=(${(f)"$(${~words[1]} complete -- "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
for line in $lines; do
    text=${line#* }
    case $line in
        word\ *=) compadd -S '' -- $text ;;
        word\ *) compadd -- $text ;;
        files) compset -P '--*='; _files ;;
        command\ *) shift $text words; ((CURRENT -= text)); _normal ;;
    esac
done

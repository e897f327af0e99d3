#!/usr/bin/env bash
# man.sh PROGRAM PREFIX: prints the man page of a built program. It is packaging/NAME.1, with the
# --help of each command in place of the line @COMMANDS@.
set -euo pipefail
program=$1 prefix=$2
version=$("$program" --version)
name=$(basename "$program")

help_as_roff() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" | awk '
        function line(text) { sub(/^ +/, "", text); print "\\&" text }
        NR == 1 { sub(/^usage:/, ""); print ".nf"; part = "synopsis" }
        /^$/ { print part == "synopsis" ? ".fi\n.PP" : ".PP"; part = "text"; next }
        /^Options:/ { print "Options:"; part = "options"; next }
        /^Examples:/ { print "Examples:\n.RS\n.nf"; part = "examples"; next }
        part == "options" && /^  [^ ]/ {
            split($0, columns, /  +/)
            print ".TP\n.B " columns[2]
            if (columns[3] != "") line(columns[3])
            next
        }
        { line($0) }
        END { print ".fi\n.RE" }'
}

commands=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z][-a-z]*\).*/\1/p')
for command in $commands; do
    echo ".SS $name $command"
    "$program" "$command" --help | help_as_roff
done | sed -e "s|@PREFIX@|$prefix|" -e "s|@VERSION@|${version##* }|" \
    -e '/^@COMMANDS@$/{r /dev/stdin' -e 'd;}' "$(dirname "$0")/$name.1"

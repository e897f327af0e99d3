#!/bin/sh
# Trains on each folder DATA/YYYY-MM-DD that it has not finished, earliest first, and starts each
# from the model that was finished last. Rename a day's folder into place once it is whole.
#
#   daily.sh NAME DATA TRAINER_FLAG...
#
# A day's checkpoints go to NAME/YYYY-MM-DD. The file NAME.last has the day of the newest model.
# NAME.done lists the finished days in the order of their training, and NAME.begun lists each
# attempt: its day, and the day that it started from.
set -eu
name=$1 data=$2
shift 2
ls "$data" >/dev/null || exit 2

# replace FILE: with standard input, in one step.
replace() {
    cat >"$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
}

# append FILE LINE
append() {
    { cat "$1" && echo "$2"; } | replace "$1"
}

# The day that was interrupted comes first, so that its work is not lost.
next_day() {
    begun=$(tail -n 1 "$name.begun" | cut -d ' ' -f 1)
    for folder in ${begun:+"$data/$begun"} "$data"/????-??-??; do
        if [ -d "$folder" ] && ! grep -qxF "${folder##*/}" "$name.done"; then
            echo "${folder##*/}"
            return
        fi
    done
}

# An interrupted day is never a success: the status is the trainer's own, or 1.
stop() {
    kill $! || true
    wait $! || exit $?
    exit 1
}

# With no list yet, the days up to NAME.last count as finished.
if [ ! -e "$name.done" ]; then
    last=$([ ! -e "$name.last" ] || cat "$name.last")
    for folder in "$data"/????-??-?? $last; do
        [ -z "$last" ] || expr "${folder##*/}" \> "$last" >/dev/null || echo "${folder##*/}"
    done | grep -vF '?' | sort -u | replace "$name.done"
fi
touch "$name.begun"

while :; do
    last=$(tail -n 1 "$name.done")
    [ -z "$last" ] || echo "$last" | replace "$name.last"
    day=$(next_day)
    [ -n "$day" ] || break
    echo "training on $day${last:+, from the model of $last}"
    grep -qxF "$day $last" "$name.begun" || append "$name.begun" "$day $last"
    # A checkpoint of an attempt from another model lacks the days that were trained since.
    fresh=$([ "$(grep -c "^$day " "$name.begun")" = 1 ] || echo yes)
    trainer "$@" --set "data.train=$data/$day" --set "checkpoint.dir=$name/$day" \
        ${last:+--set "checkpoint.init_from=$name/$last"} ${fresh:+--fresh} &
    trap stop TERM INT
    wait $!
    trap - TERM INT
    append "$name.done" "$day"
done

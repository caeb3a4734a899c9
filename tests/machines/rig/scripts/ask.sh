#!/bin/sh
# Leaves its arguments as a request to the test, and waits for the answer: a status, and then what to print.
set -eu
file=$(mktemp /run/rig/requests/XXXXXXXX)
echo "$@" >"$file"
mv "$file" "$file.request"
until [ -e "$file.answer" ]; do
    sleep 0.05
done
status=$(head -n 1 "$file.answer")
[ "$status" = 0 ] || exec >&2
tail -n +2 "$file.answer"
exit "$status"

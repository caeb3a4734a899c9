#!/bin/sh
# sweep.sh SCRATCH CGROUP...: once its input closes, however the test has ended, removes all that the test made.
scratch=$1
shift
read -r _
for _ in $(seq 600); do
    left=
    for group in "$@"; do
        [ -d "$group" ] || continue
        left=$group
        find "$group" -name cgroup.procs -exec cat {} + | while read -r pid; do kill -KILL "$pid"; done
        find "$group" -depth -type d -exec rmdir {} +
    done 2>/dev/null
    [ -n "$left" ] || exec rm -rf --one-file-system "$scratch"
    sleep 0.1
done
echo "cannot remove $left" >&2
exit 1

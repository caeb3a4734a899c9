#!/bin/sh
# enter.sh MACHINE CGROUP COMMAND...: becomes the command, on that machine and in that cgroup of it.
set -eu
machine=$(dirname "$0")/machines/$1
while read -r dir; do
    echo $$ >"$dir/cgroup.procs"
done <"$machine/$2.cgroup"
shift 2
exec nsenter --net="$machine/net" --mount="$machine/mnt" --uts="$machine/uts" "$@"

#!/bin/sh
# A machine's management controller is named MACHINE-bmc.
set -eu
while getopts I:H:U:f: option; do
    case $option in
    H) controller=$OPTARG ;;
    f) cat "$OPTARG" >/dev/null ;;
    I | U) ;;
    *) exit 1 ;;
    esac
done
shift $((OPTIND - 1))
[ "$controller" != "${controller%-bmc}" ]
exec /run/rig/ask.sh "${controller%-bmc}" "$@"

#!/bin/sh
exec /run/rig/ask.sh "$(hostname)" systemctl "$@"

#!/bin/sh
machine=$1
shift
exec /run/rig/enter.sh "$machine" login env -i PATH="$PATH" HOME=/root sh -c "cd && $*"

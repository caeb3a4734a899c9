#!/bin/sh
# prepare.sh SCRATCH PROGRAM CONFIG: what every machine sees as /run/rig, and the hosts' shared storage.
set -eu
umask 022
cd "$1"
mkdir logs storage machines rig rig/machines rig/config
mkdir -m 1777 rig/requests
install "$(dirname "$0")"/*.sh rig/
install "$2" rig/tidepool
install -m 644 "$3"/*.service rig/config/
truncate -s 4G storage.img
# With no blocks kept for root, so that it is full for agents too.
mkfs.ext4 -q -m 0 -E lazy_journal_init=1 storage.img
mount -n -o loop,noinit_itable storage.img storage

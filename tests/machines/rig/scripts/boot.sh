#!/bin/sh
# boot.sh SCRATCH NAME: gives this mount namespace the files of a new machine, and makes the real ones read-only.
set -eu
umask 022
scratch=$1 name=$2 own=$1/machines/$2
if [ "$(readlink /proc/self/ns/mnt)" = "$(readlink "/proc/$PPID/ns/mnt")" ]; then
    echo "this needs a mount namespace of its own" >&2
    exit 1
fi

mkdir -p "$own/lib" "$own/log" "$own/home" "$own/local/bin" "$own/local/sbin" "$own/layers"
for program in systemctl ssh ipmitool; do
    ln -s "/run/rig/$program.sh" "$own/local/sbin/$program"
done
ln -s /run/rig/tidepool /run/rig/config "$own/home/"

mount -n -t tmpfs tmpfs "$own/layers"
mkdir "$own/layers/upper" "$own/layers/work"
mount -n -t overlay overlay -o "lowerdir=/etc,upperdir=$own/layers/upper,workdir=$own/layers/work" /etc
mkdir -p /etc/postgresql /etc/systemd/system
for dir in /run /srv /etc/postgresql /etc/systemd/system; do
    mount -n -t tmpfs -o mode=755 tmpfs "$dir"
done
mount -n -t tmpfs tmpfs /tmp
mount -n -t tmpfs tmpfs /dev/shm
mkdir /run/rig /srv/tidepool
mount -n --bind "$scratch/rig" /run/rig
mount -n --bind "$scratch/storage" /srv/tidepool
mount -n --bind "$own/lib" /var/lib
mount -n --bind "$own/log" /var/log
mount -n --bind "$own/home" /root
mount -n --bind "$own/local" /usr/local
mount -n -o remount,bind,ro /

hostname "$name"
echo "127.0.0.1 localhost $name" >/etc/hosts
printf '%s: files\n' passwd group shadow hosts >/etc/nsswitch.conf

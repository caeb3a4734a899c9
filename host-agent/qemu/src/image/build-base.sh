#!/usr/bin/env bash
# Run in an empty directory, as root. Leaves vmlinuz, initrd, root.img and mariadb.version there.
set -euo pipefail
export PATH="$PATH:/usr/sbin:/sbin"
umask 022
readonly suite="$1" init_script="$2"
shift 2

echo "[1/4] Installing Debian $suite, its kernel and MariaDB"
# The kernel's package would spend longer on a RAM disk of its own than the rest takes.
INITRD=No mmdebstrap --variant=essential --architectures=amd64 \
    --include=linux-image-cloud-amd64,busybox-static,iproute2,mariadb-server-core,mariadb-client-core \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    "$suite" root "$@"
echo '127.0.0.1 localhost' >root/etc/hosts
# shellcheck disable=SC2016 # dpkg expands it.
chroot root dpkg-query --show --showformat='${source:Upstream-Version}' mariadb-server-core >mariadb.version
# Making an empty database takes twenty seconds under emulation, so guests copy this one.
chroot root mariadb-install-db --no-defaults --skip-test-db --skip-name-resolve --auth-root-socket-user=root \
    --user=root --datadir=/usr/share/tidepool-mariadb --innodb-log-file-size=4M >/dev/null

echo "[2/4] Making the RAM disk that loads the virtio drivers"
kernel="$(basename root/lib/modules/*)"
mkdir -p initrd.d/{bin,dev,modules,root}
cp root/bin/busybox initrd.d/bin/
printf '%s' "$init_script" >initrd.d/init
chmod +x initrd.d/init
chroot root modprobe --set-version "$kernel" --show-depends --all \
    virtio_pci virtio_mem virtio_balloon virtio_blk virtio_console virtio_net virtio_rng |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", ++count, $2 }' |
    while read -r place module; do
        if [[ $module == *.xz ]]; then root/bin/busybox xzcat; else cat; fi <"root$module" >"initrd.d/modules/$place.ko"
    done
(cd initrd.d && find . | bin/busybox cpio -o -H newc 2>/dev/null) >initrd
mv "root/boot/vmlinuz-$kernel" vmlinuz
chmod 644 vmlinuz

echo "[3/4] Packing the root file system"
rm -r root/lib/modules root/boot
rm -f root/etc/hostname root/etc/resolv.conf
mkdir root/volume
mkfs.ext4 -q -O ^has_journal -m 0 -b 4096 -d root root.img "$(($(du -sm root | cut -f1) + 160))M" >/dev/null
rm -r root initrd.d

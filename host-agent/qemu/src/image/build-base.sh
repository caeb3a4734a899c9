#!/usr/bin/env bash
# Run in an empty directory, as root. Leaves vmlinuz, initrd, root.img and each engine's ENGINE.version there.
set -euo pipefail
export PATH="$PATH:/usr/sbin:/sbin"
umask 022
readonly suite="$1" init_script="$2"
shift 2

echo "[1/4] Installing Debian $suite, its kernel, MariaDB and PostgreSQL"
# Without its module for LLVM, which is larger than the rest of it, PostgreSQL compiles no queries.
left_out=()
for path in '/usr/share/man/*' '/usr/share/locale/*' '/usr/share/doc/*' '/usr/lib/*/libLLVM*' '/usr/lib/*/libz3*' \
    '/usr/lib/postgresql/*/lib/llvmjit*' '/usr/lib/postgresql/*/lib/bitcode/*'; do
    left_out+=("--dpkgopt=path-exclude=$path")
done
# PostgreSQL's packages make a cluster unless told not to.
# shellcheck disable=SC2016 # The hook's shell expands it.
readonly prepare='cd "$1" && mkdir -p etc/postgresql-common/createcluster.d &&
    echo "create_main_cluster = false" >etc/postgresql-common/createcluster.d/tidepool.conf'
# The kernel's package would spend longer on a RAM disk of its own than the rest takes.
INITRD=No mmdebstrap --variant=essential --architectures=amd64 \
    --include=linux-image-cloud-amd64,busybox-static,iproute2 \
    --include=mariadb-server-core,mariadb-client-core,mariadb-backup,postgresql \
    "${left_out[@]}" --dpkgopt='path-include=/usr/share/doc/*/copyright' --essential-hook="$prepare" \
    "$suite" root "$@"
echo '127.0.0.1 localhost' >root/etc/hosts
# PostgreSQL's tools look their user up.
echo 'engine:x:1000:1000::/nonexistent:/usr/sbin/nologin' >>root/etc/passwd
echo 'engine:x:1000:' >>root/etc/group
major="$(basename root/usr/lib/postgresql/*)"
# shellcheck disable=SC2016 # dpkg expands it.
version_of() { chroot root dpkg-query --show --showformat='${source:Upstream-Version}' "$1"; }
version_of mariadb-server-core >mariadb.version
version_of "postgresql-$major" >postgres.version
# Making an empty database takes twenty seconds under emulation, so guests copy these.
chroot root mariadb-install-db --no-defaults --skip-test-db --skip-name-resolve --auth-root-socket-user=root \
    --user=root --datadir=/usr/share/tidepool-mariadb --innodb-log-file-size=4M >/dev/null
install -d -m 700 -o 1000 -g 1000 root/usr/share/tidepool-postgres
# initdb needs a /dev/null that works, which the cache's file system may not allow.
touch root/dev/null
mount --bind /dev/null root/dev/null
chroot --userspec=1000:1000 root env -i "/usr/lib/postgresql/$major/bin/initdb" --pgdata /usr/share/tidepool-postgres \
    --username=tidepool_admin --encoding=UTF8 --locale=C.UTF-8 --auth=reject --data-checksums --wal-segsize=4 \
    --no-sync >/dev/null
umount root/dev/null

echo "[2/4] Making the RAM disk that loads the drivers"
kernel="$(basename root/lib/modules/*)"
mkdir -p initrd.d/{bin,dev,modules,root}
cp root/bin/busybox initrd.d/bin/
printf '%s' "$init_script" >initrd.d/init
chmod +x initrd.d/init
chroot root modprobe --set-version "$kernel" --show-depends --all \
    virtio_pci virtio_mem virtio_balloon virtio_blk virtio_console virtio_net virtio_rng tcp_diag |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", ++count, $2 }' |
    while read -r place module; do
        if [[ $module == *.xz ]]; then root/bin/busybox xzcat; else cat; fi <"root$module" >"initrd.d/modules/$place.ko"
    done
(cd initrd.d && find . | bin/busybox cpio -o -H newc 2>/dev/null) >initrd
mv "root/boot/vmlinuz-$kernel" vmlinuz
chmod 644 vmlinuz

echo "[3/4] Packing the root file system"
rm -r root/lib/modules root/boot
rm -f root/etc/hostname root/etc/resolv.conf root/etc/ssl/{private,certs}/ssl-cert-snakeoil.*
# Only the packages' own scripts needed these.
rm -rf root/usr/share/{perl,perl5,i18n} root/usr/lib/*/{perl,libperl.so*} root/usr/share/postgresql/*/man
mkdir root/volume
mkfs.ext4 -q -O ^has_journal -m 0 -b 4096 -d root root.img "$(($(du -sm root | cut -f1) + 160))M" >/dev/null
rm -r root initrd.d

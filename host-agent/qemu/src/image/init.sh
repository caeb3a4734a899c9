#!/bin/busybox sh
# shellcheck shell=dash
# The RAM disk's only job: find the root, and run the command that ends the kernel's command line.
set -e
for module in /modules/*.ko; do
    /bin/busybox insmod "$module"
done
/bin/busybox mount -t devtmpfs devtmpfs /dev
/bin/busybox mount -t ext4 -o ro /dev/vda /root
/bin/busybox mount -o move /dev /root/dev
exec /bin/busybox switch_root /root "$@"

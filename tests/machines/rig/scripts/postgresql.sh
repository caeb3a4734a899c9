#!/bin/sh
# What installing Debian's package leaves: the cluster `main`, and a service that runs it.
set -eu
version=$(find /usr/lib/postgresql -name initdb | cut -d/ -f5 | sort -n | tail -n 1)
install -d -o postgres -g postgres /var/lib/postgresql /run/postgresql /var/log/postgresql
pg_createcluster --port 5432 "$version" main -- --no-sync
cat >/etc/systemd/system/postgresql.service <<UNIT
[Service]
Type=notify
User=postgres
ExecStart=/usr/lib/postgresql/$version/bin/postgres -c config_file=/etc/postgresql/$version/main/postgresql.conf
KillSignal=SIGINT
Restart=always
RestartSec=1
UNIT

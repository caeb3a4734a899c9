#!/bin/sh
# Makes this machine a host of a Tidepool fleet. The fleet manager fills in the values.
set -eu
# VALUES
: "${dir:?}" "${token:?}" "${host:?}" "${urls:?}" "${zone:?}" "${acu:?}" "${driver:?}"

program="$(command -v tidepool)" || { echo "error: the image has no tidepool on its PATH" >&2 && exit 1; }
addresses="$(hostname -I)"
mkdir -p "$dir"
(umask 077 && printf '%s\n' "$token" >"$dir/join.token")
# The image may bring settings of its own.
[ -e "$dir/tidepool.toml" ] || : >"$dir/tidepool.toml"

tee /etc/systemd/system/tidepool-instances.service >/dev/null <<END
[Unit]
Description=Tidepool's databases

[Service]
Type=exec
ExecStart=/bin/sleep infinity
Delegate=yes
OOMPolicy=continue
TasksMax=infinity
END

tee /etc/systemd/system/tidepool-host-agent.service >/dev/null <<END
[Unit]
Description=Tidepool host agent
Wants=network-online.target
Requires=tidepool-instances.service
After=network-online.target tidepool-instances.service
RequiresMountsFor=$dir

[Service]
ExecStart=$program host-agent --id $host --dir $dir/agent --fleet-manager $urls --join-token $dir/join.token \
  --config $dir/tidepool.toml --set host.acu=$acu --set host.driver=$driver --set host.failure_domain=$zone \
  --set host.cgroup=tidepool-instances.service --set host.address=${addresses%% *}
Restart=always
RestartSec=2
KillMode=process
Delegate=yes

[Install]
WantedBy=multi-user.target
END
# Without waiting, since this script is itself part of the boot.
systemctl enable --now --no-block tidepool-host-agent.service

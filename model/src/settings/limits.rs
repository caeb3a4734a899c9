//! The values that each setting may take.

use std::fmt::Display;
use std::time::Duration;

use super::{GUESTS_PREFIX, LEAST_STORAGE, ProviderKind, Settings, SizingMode};
use crate::{Acu, Bytes, FieldError, Span, check_name};

const MOST_HOSTS: u32 = 100_000;

fn within<T: PartialOrd + Display>(key: &str, value: T, lowest: T, highest: T) -> Result<(), FieldError> {
    if value >= lowest && value <= highest {
        Ok(())
    } else {
        Err(FieldError::new(key, format!("must be {lowest} to {highest}, not {value}")))
    }
}

fn is_plain(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn first_broken<const N: usize>(rules: [(&str, bool, &str); N]) -> Result<(), FieldError> {
    rules.into_iter().find(|(_, holds, _)| !holds).map_or(Ok(()), |(key, _, rule)| Err(FieldError::new(key, rule)))
}

impl Settings {
    pub(super) fn check(&self) -> Result<(), FieldError> {
        let (instant, second, hour) = (Span(Duration::from_millis(100)), Span::seconds(1), Span::seconds(3600));
        let (day, decade) = (Span::days(1), Span(Duration::from_secs(10 * 31_557_600)));
        let spans = [
            ("scaling.shrink_after", self.scaling.shrink_after, second, day),
            ("scaling.hot_growth_interval", self.scaling.hot_growth_interval, instant, hour),
            ("fleet.interval", self.fleet.interval, instant, hour),
            ("fleet.silent_after", self.fleet.silent_after, Span::seconds(3), hour),
            ("fleet_size.interval", self.fleet_size.interval, instant, hour),
            ("fleet_size.return_after", self.fleet_size.return_after, second, Span::days(7)),
            ("fleet_size.boot", self.fleet_size.boot, Span::default(), day),
            ("fleet_size.join_deadline", self.fleet_size.join_deadline, self.fleet_size.boot.max(second), day),
            ("fleet_size.empty_deadline", self.fleet_size.empty_deadline, second, Span::days(7)),
            ("moves.cooldown", self.moves.cooldown, Span::default(), day),
            ("moves.session_grace", self.moves.session_grace, Span::default(), Span::seconds(60)),
            ("moves.reserve_deadline", self.moves.reserve_deadline, second, hour),
            ("moves.copy_deadline", self.moves.copy_deadline, second, day),
            ("moves.longest_freeze", self.moves.longest_freeze, Span(Duration::from_millis(1)), Span::seconds(2)),
            ("moves.stop_deadline", self.moves.stop_deadline, second, hour),
            ("moves.start_deadline", self.moves.start_deadline, second, day),
            ("readers.switchover_deadline", self.readers.switchover_deadline, second, hour),
            ("readers.failover_after", self.readers.failover_after, second, day),
            ("readers.wait_for_reader", self.readers.wait_for_reader, second, decade),
            ("backups.verify_every", self.backups.verify_every, second, decade),
            ("retention.deleted_volumes", self.retention.deleted_volumes, Span::default(), decade),
            ("retention.events", self.retention.events, hour, decade),
            ("retention.usage", self.retention.usage, hour, decade),
            ("retention.demand", self.retention.demand, day, Span::days(90)),
            ("retention.audit", self.retention.audit, hour, decade),
            ("retention.jobs", self.retention.jobs, second, decade),
            ("harvest.notice", self.harvest.notice, Span::default(), Span::seconds(600)),
            ("harvest.offer_life", self.harvest.offer_life, second, Span::seconds(600)),
            ("recovery.lost_after", self.recovery.lost_after, second, Span::days(7)),
            ("recovery.fence_deadline", self.recovery.fence_deadline, second, hour),
            ("store.lease", self.store.lease, Span::seconds(2), Span::seconds(300)),
            ("network.certificate_life", self.network.certificate_life, Span::seconds(10), Span::days(400)),
            ("gateway.hold_deadline", self.gateway.hold_deadline, second, hour),
            ("gateway.drain_deadline", self.gateway.drain_deadline, Span::default(), Span::days(7)),
        ];
        spans.into_iter().try_for_each(|(key, value, lowest, highest)| within(key, value, lowest, highest))?;

        let (one_mib, one_tib) = (Bytes::mib(1), Bytes::gib(1024));
        // Half of the smallest ACU must hold an engine, and be a quota that the kernel accepts.
        within("acu.memory", self.acu.memory, Bytes::mib(256), Bytes::gib(64))?;
        within("acu.cpu", self.acu.cpu, 0.02, 16.0)?;
        within("acu.network", self.acu.network, one_mib, one_tib)?;
        within("acu.disk", self.acu.disk, one_mib, one_tib)?;
        within("host.network", self.host.network, one_mib, one_tib)?;
        within("host.disk", self.host.disk, one_mib, one_tib)?;
        within("host.move_bandwidth", self.host.move_bandwidth, one_mib, one_tib)?;
        within("scaling.target_utilization", self.scaling.target_utilization, 0.1, 1.0)?;
        within("scaling.headroom", self.scaling.headroom, 0.0, 1.0)?;
        within("fleet.hot_threshold", self.fleet.hot_threshold, 0.1, 1.0)?;
        within("fleet.critical_threshold", self.fleet.critical_threshold, self.fleet.hot_threshold, 1.0)?;
        within("moves.per_host", self.moves.per_host, 1, 100)?;
        within("moves.disruption_budget", self.moves.disruption_budget, 1, 100_000)?;
        within("gateway.max_held", self.gateway.max_held, 1, 100_000)?;
        if let Some(acu) = self.host.acu {
            Acu::on_step("host.acu", acu.as_f64(), Acu::whole(1), Acu::whole(100_000))?;
        }
        if let Some(uid) = self.host.first_uid {
            within("host.first_uid", uid, 1000, 2_000_000_000)?;
        }
        if self.host.cgroup.as_ref().is_some_and(|name| name.starts_with('.') || !is_plain(name, "-_.@")) {
            return Err(FieldError::new("host.cgroup", "must be a name, such as tidepool-instances.service"));
        }
        if self.host.address.is_unspecified() {
            return Err(FieldError::new("host.address", "must be an address that gateways can connect to"));
        }
        within("harvest.step", self.harvest.step, 0.0, 1.0)?;
        within("harvest.margin", self.harvest.margin, 0.0, 10.0)?;
        if !self.harvest.paths.iter().all(|path| path.is_absolute() && path.parent().is_some()) {
            return Err(FieldError::new("harvest.paths", "must be absolute paths, other than /"));
        }
        self.check_control()?;
        self.check_storage()?;
        self.check_fleet_size()?;
        self.check_guests()?;
        self.check_endpoints()
    }

    fn check_control(&self) -> Result<(), FieldError> {
        let Self { recovery, api, store, billing, .. } = self;
        within("billing.acu_hour_price", billing.acu_hour_price, 0.0, 1e9)?;
        within("recovery.instances_per_minute", recovery.instances_per_minute, 1, 1_000_000)?;
        within("recovery.most_silent", recovery.most_silent, 0.0, 1.0)?;
        within("recovery.failures_per_pairing", recovery.failures_per_pairing, 1, 1000)?;
        within("api.requests_per_second", api.requests_per_second, 1, 1_000_000)?;
        within("api.instance_series", api.instance_series, 0, 100_000)?;
        let names_a_program = |words: &Vec<String>| words.first().is_some_and(|program| !program.is_empty());
        let is_postgres = |url: &String| url.starts_with("postgres://") || url.starts_with("postgresql://");
        let has_password = |url: &String| {
            let login = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
            login.is_some_and(|(login, _)| login.contains(':')) || url.contains("password=")
        };
        let rules = [
            (
                "recovery.fence_command",
                recovery.fence_command.as_ref().is_none_or(names_a_program),
                "must be a list of a program and its arguments",
            ),
            (
                "billing.currency",
                billing.currency.len() == 3 && billing.currency.bytes().all(|it| it.is_ascii_uppercase()),
                "must be three capital letters, such as EUR",
            ),
            ("api.names", api.names.iter().all(|it| is_plain(it, ".-:")), "must be host names or IP addresses"),
            ("api.key", api.key.is_some() == api.certificate.is_some(), "must be set together with api.certificate"),
            ("store.url", store.url.as_ref().is_none_or(is_postgres), "must begin with postgres://"),
            (
                "store.url",
                !store.url.as_ref().is_some_and(has_password),
                "must hold no password; put that in a file, and name it in store.password_file",
            ),
        ];
        first_broken(rules)
    }

    fn check_storage(&self) -> Result<(), FieldError> {
        let Self { storage, backups, .. } = self;
        within("readers.kept_log", self.readers.kept_log, Bytes::mib(32), Bytes::gib(128))?;
        within("storage.largest_limit", storage.largest_limit, LEAST_STORAGE, Bytes::gib(16 * 1024))?;
        within("storage.default_limit", storage.default_limit, LEAST_STORAGE, storage.largest_limit)?;
        within("backups.at_once", backups.at_once, 1, 64)?;
        let among_volumes = backups.directory.as_ref().zip(self.host.volumes.as_ref());
        if among_volumes.is_some_and(|(directory, volumes)| directory.starts_with(volumes)) {
            return Err(FieldError::new("backups.directory", "must be outside host.volumes, or it is lost with them"));
        }
        let Some(url) = &backups.s3_url else { return Ok(()) };
        let path = url.strip_prefix("https://").or(url.strip_prefix("http://")).filter(|it| is_plain(it, "-_.:/[]"));
        let has_bucket = path.and_then(|it| it.split('/').nth(1)).is_some_and(|bucket| !bucket.is_empty());
        let rules = [
            ("backups.s3_url", has_bucket, "must name a bucket, as https://s3.example/bucket/prefix does"),
            ("backups.s3_url", backups.directory.is_none(), "cannot be set together with backups.directory"),
            ("backups.s3_region", is_plain(&backups.s3_region, "-"), "must be a region, such as eu-west-1"),
            ("backups.s3_credentials", backups.s3_credentials.is_some(), "must be set, for backups.s3_url"),
        ];
        first_broken(rules)
    }

    fn check_fleet_size(&self) -> Result<(), FieldError> {
        let (size, ec2) = (&self.fleet_size, &self.ec2);
        within("fleet_size.min_hosts", size.min_hosts, 0, MOST_HOSTS)?;
        within("fleet_size.max_hosts", size.max_hosts.unwrap_or(MOST_HOSTS), size.min_hosts.max(1), MOST_HOSTS)?;
        within("fleet_size.headroom", size.headroom, 0.0, 4.0)?;
        within("fleet_size.swing_room", size.swing_room, 0.0, 100.0)?;
        within("fleet_size.spare_hosts", size.spare_hosts, 0, MOST_HOSTS)?;
        within("fleet_size.adds_per_hour", size.adds_per_hour, 0, MOST_HOSTS)?;
        within("fleet_size.returns_per_hour", size.returns_per_hour, 0, MOST_HOSTS)?;
        if size.provider != Some(ProviderKind::Ec2) {
            return Ok(());
        }
        let is_url = |url: &str, scheme| url.strip_prefix(scheme).is_some_and(|rest| is_plain(rest, "-_.:/[]"));
        let is_name = |name: &String| is_plain(name, "-_./()");
        let rules = [
            ("ec2.region", ec2.region.as_ref().is_some_and(|it| is_plain(it, "-")), "a region, such as eu-west-1"),
            (
                "ec2.launch_template",
                ec2.launch_template.as_ref().is_some_and(is_name),
                "a launch template's name or id",
            ),
            (
                "ec2.launch_template_version",
                is_plain(&ec2.launch_template_version, "$"),
                "a number, $Default or $Latest",
            ),
            (
                "ec2.subnets",
                !ec2.subnets.is_empty() && ec2.subnets.iter().all(is_name),
                "a list of one subnet id or more",
            ),
            (
                "ec2.join_url",
                ec2.join_url.as_ref().is_some_and(|urls| urls.split(',').all(|it| is_url(it, "https://"))),
                "each fleet manager's https:// URL as new hosts reach it, with commas between",
            ),
            (
                "ec2.host_dir",
                ec2.host_dir.starts_with('/') && is_plain(&ec2.host_dir, "-_./"),
                "an absolute path of letters, digits and -_./",
            ),
            (
                "ec2.endpoint",
                ec2.endpoint.as_ref().is_none_or(|it| is_url(it, "http://") || is_url(it, "https://")),
                "a URL",
            ),
            (
                "fleet_size.max_hosts",
                size.max_hosts.is_some() || size.mode == SizingMode::Recommend,
                "set, since each host costs money",
            ),
        ];
        let broken = rules.into_iter().find(|(_, holds, _)| !holds);
        broken
            .map_or(Ok(()), |(key, _, what)| Err(FieldError::new(key, format!("must be {what}, for the provider ec2"))))
    }

    fn check_guests(&self) -> Result<(), FieldError> {
        within("qemu.volume_size", self.qemu.volume_size, Bytes::gib(1), Bytes::gib(15 * 1024))?;
        if self.qemu.cpu.as_ref().is_some_and(|cpu| !is_plain(cpu, "-_.")) {
            return Err(FieldError::new("qemu.cpu", "must be the name of one of QEMU's CPU models"));
        }
        if self.qemu.debian_mirror.as_ref().is_some_and(|url| !url.contains("://") || !is_plain(url, "-_.:/~%@")) {
            return Err(FieldError::new("qemu.debian_mirror", "must be the URL of a Debian mirror"));
        }
        let guests = self.network.guests;
        let is_unicast = (1..224).contains(&guests.octets()[0]) && !guests.is_loopback();
        if guests.to_bits() << GUESTS_PREFIX != 0 || !is_unicast {
            let rule = format!("must be the first address of a /{GUESTS_PREFIX}, such as 10.192.0.0, not {guests}");
            return Err(FieldError::new("network.guests", rule));
        }
        Ok(())
    }

    fn check_endpoints(&self) -> Result<(), FieldError> {
        if self.endpoints.is_empty() {
            return Err(FieldError::new("endpoints", "must have at least one gateway group"));
        }
        for (name, group) in &self.endpoints {
            check_name(name).map_err(|rule| FieldError::new(format!("the group name {name:?}"), rule))?;
            within(&format!("endpoints.{name}.first_port"), group.first_port, 1, u16::MAX)?;
            within(&format!("endpoints.{name}.last_port"), group.last_port, group.first_port, u16::MAX)?;
            if !is_plain(&group.host, ".-:") {
                return Err(FieldError::new(format!("endpoints.{name}.host"), "must be a host name or an IP address"));
            }
        }
        Ok(())
    }
}

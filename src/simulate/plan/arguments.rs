use std::path::PathBuf;

use tidepool_model::api::{HostShape, NewTenant, PlanRequest, WhatIf};

use crate::configuration::Sources;
use crate::simulate::TraceFlags;
use crate::wait::AlwaysWaits;

const WHAT_IFS: &str = "What-ifs, each with its own rows, and all together if each is given once";

#[derive(clap::Args)]
#[command(mut_group("TraceFlags", |flags| flags.requires("trace")), mut_group("Sources", |flags| flags.requires("trace")))]
#[group(skip)]
pub struct Arguments {
    /// A file, a folder or a compressed archive. Without one, the fleet at TIDEPOOL_URL plans from its own history.
    #[arg(long, value_name = "PATH")]
    pub trace: Option<PathBuf>,
    /// How much to replay: a trace's first days, or a fleet's last. [default: the whole trace, or 7]
    #[arg(long, value_name = "D")]
    days: Option<f64>,
    /// The size of a host. [default: 256, or the fleet's commonest]
    #[arg(long, value_name = "ACU", value_delimiter = ',')]
    host_acu: Vec<f64>,
    /// A host to compare, with its price for an hour, such as large=256@4.2. Give it once for each.
    #[arg(long, value_name = "[NAME=]ACU[@PRICE]", value_parser = shape, conflicts_with = "host_acu")]
    shape: Vec<HostShape>,
    /// The least share of scale-ups to meet in place. [default: 99.98%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    in_place: Option<f64>,
    /// The most of demand to leave unserved. [default: 0.1%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    unserved: Option<f64>,
    /// Keep room for the loss of this many hosts.
    #[arg(long, value_name = "N", default_value_t = 0)]
    lose_hosts: u32,
    /// Keep room for the loss of one of this many equal failure domains.
    #[arg(long, value_name = "N")]
    failure_domains: Option<u32>,
    /// Say when this many hosts of the first shape run out. [default: the present fleet, or the recommended one]
    #[arg(long, value_name = "N")]
    hosts: Option<u32>,
    /// How far to forecast, if the history allows. [default: 90]
    #[arg(long, value_name = "D")]
    forecast_days: Option<u32>,
    /// Write one page with charts and the assumptions.
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the table for a spreadsheet.
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    #[command(flatten)]
    pub wait: AlwaysWaits,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub load: TraceFlags,

    /// More instances like the present ones, such as 30%.
    #[arg(long, value_name = "PERCENT", value_parser = percentage, value_delimiter = ',', help_heading = WHAT_IFS)]
    growth: Vec<f64>,
    /// Instances that hold their size, such as 20x64.
    #[arg(long, value_name = "COUNTxACU", value_parser = tenant, value_delimiter = ',', help_heading = WHAT_IFS)]
    new_tenant: Vec<NewTenant>,
    /// The policy's threshold, in place of its usual one.
    #[arg(long, value_name = "SHARE", value_parser = share, value_delimiter = ',', help_heading = WHAT_IFS)]
    threshold: Vec<f64>,
}

/// JSON has no infinity, and would send null for it.
fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    // By the exponent, since 99.98 / 100 is not quite 0.9998.
    text.strip_suffix('%').and_then(|it| number(&format!("{}e-2", it.trim()))).ok_or("write it with its sign, like 30%")
}

fn share(text: &str) -> Result<f64, &'static str> {
    percentage(text).ok().or_else(|| number(text).filter(|share| *share <= 1.0)).ok_or("write it like 99.9% or 0.999")
}

fn shape(text: &str) -> Result<HostShape, &'static str> {
    const FORM: &str = "write it like 256, 256@4.2 or large=256@4.2, with a point in the price and no currency";
    let (name, rest) = text.rsplit_once('=').map_or((None, text), |(name, rest)| (Some(name.to_owned()), rest));
    let (acu, price) = rest.split_once('@').map_or((rest, None), |(acu, price)| (acu, Some(price)));
    let price_per_hour = price.map(|price| number(price).ok_or(FORM)).transpose()?;
    Ok(HostShape { name, acu: number(acu).ok_or(FORM)?, price_per_hour })
}

fn tenant(text: &str) -> Result<NewTenant, &'static str> {
    let parsed =
        |(count, acu): (&str, &str)| Some(NewTenant { instances: count.trim().parse().ok()?, acu: number(acu)? });
    text.split_once('x').and_then(parsed).ok_or("write it like 20x64, for 20 instances of 64 ACU")
}

impl Arguments {
    pub fn request(&self) -> PlanRequest {
        let (none, usual) = (WhatIf::default(), PlanRequest::default());
        let growths = self.growth.iter().map(|it| WhatIf { growth: Some(*it), ..none });
        let tenants = self.new_tenant.iter().map(|it| WhatIf { new_tenant: Some(*it), ..none });
        let thresholds = self.threshold.iter().map(|it| WhatIf { threshold: Some(*it), ..none });
        let mut what_ifs: Vec<_> = growths.chain(tenants).chain(thresholds).collect();
        if what_ifs.len() > 1 && self.growth.len().max(self.new_tenant.len()).max(self.threshold.len()) == 1 {
            let (growth, threshold) = (self.growth.first().copied(), self.threshold.first().copied());
            what_ifs.push(WhatIf { growth, new_tenant: self.new_tenant.first().copied(), threshold });
        }
        let plain = self.host_acu.iter().map(|&acu| HostShape { name: None, acu, price_per_hour: None });
        PlanRequest {
            days: self.days,
            shapes: plain.chain(self.shape.iter().cloned()).collect(),
            in_place: self.in_place.unwrap_or(usual.in_place),
            unserved: self.unserved.unwrap_or(usual.unserved),
            lose_hosts: self.lose_hosts,
            failure_domains: self.failure_domains,
            hosts: self.hosts,
            forecast_days: self.forecast_days.unwrap_or(usual.forecast_days),
            what_ifs,
        }
    }

    /// The flag behind a field of the request.
    pub fn flag_of(&self, field: &str) -> String {
        let (list, rest) = field.split_once('[').unwrap_or((field, ""));
        let inner = rest.split_once("].").map_or("", |(_, inner)| inner);
        match (list, inner.split('.').next().unwrap_or_default()) {
            ("shapes", _) if self.shape.is_empty() => "--host-acu".into(),
            ("shapes", "") => "--shape".into(),
            ("shapes", part) => format!("the {} of --shape", part.replace('_', " ")),
            ("what_ifs", "") => "what-ifs".into(),
            ("what_ifs", "growth") => "--growth, as a share,".into(),
            ("what_ifs", flag) | (flag, _) => format!("--{}", flag.replace('_', "-")),
        }
    }
}

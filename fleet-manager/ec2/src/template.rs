//! What the launch template makes, and where.

use std::collections::BTreeMap;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{InstanceType, LaunchTemplateSpecification};
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Bytes};
use tidepool_platform::provider::Failure;

use crate::Sizing;
use crate::failure::failure;

#[derive(Clone)]
pub(crate) struct Template {
    id: String,
    /// By number, so that what is launched is what `size` was worked out for.
    version: i64,
    pub size: Acu,
    /// By zone.
    pub subnets: BTreeMap<String, String>,
}

impl Template {
    pub async fn read(client: &Client, settings: &Settings, sizing: Sizing) -> Result<Self, Failure> {
        let name = settings.ec2.launch_template.clone().unwrap_or_default();
        let unusable = |why: &str| Failure::Unsure(format!("the launch template {name} {why}"));
        let request = client.describe_launch_template_versions().versions(&settings.ec2.launch_template_version);
        let request = if name.starts_with("lt-") {
            request.launch_template_id(&name)
        } else {
            request.launch_template_name(&name)
        };
        let answer = request.send().await.map_err(|error| failure("DescribeLaunchTemplateVersions", &error))?;
        let found = answer.launch_template_versions().first();
        let parts =
            found.and_then(|it| Some((it.launch_template_id()?, it.version_number()?, it.launch_template_data()?)));
        let (id, version, data) = parts.ok_or_else(|| unusable("has no such version"))?;
        if !data.network_interfaces().is_empty() {
            return Err(unusable(
                "has a network interface, which would fix the subnet; give it security groups instead",
            ));
        }
        let instance_type = data.instance_type().ok_or_else(|| unusable("names no instance type"))?;
        let (cores, memory) = resources(client, instance_type).await?;
        let size = sizing(cores.into(), memory, settings);
        if size < Acu::whole(1) {
            return Err(unusable(&format!("is for {instance_type}, which cannot hold one ACU beside host.overhead")));
        }
        Ok(Self { id: id.to_owned(), version, size, subnets: subnets(client, &settings.ec2.subnets).await? })
    }

    pub fn specification(&self) -> LaunchTemplateSpecification {
        LaunchTemplateSpecification::builder().launch_template_id(&self.id).version(self.version.to_string()).build()
    }
}

async fn resources(client: &Client, instance_type: &InstanceType) -> Result<(i32, Bytes), Failure> {
    let answer = client.describe_instance_types().instance_types(instance_type.clone()).send().await;
    let answer = answer.map_err(|error| failure("DescribeInstanceTypes", &error))?;
    let figures = answer.instance_types().first().and_then(|it| {
        Some((it.v_cpu_info()?.default_v_cpus()?, Bytes::mib(it.memory_info()?.size_in_mib()?.try_into().ok()?)))
    });
    figures.ok_or_else(|| Failure::Unsure(format!("EC2 gives no size for {instance_type}")))
}

async fn subnets(client: &Client, ids: &[String]) -> Result<BTreeMap<String, String>, Failure> {
    let answer = client.describe_subnets().set_subnet_ids(Some(ids.to_vec())).send().await;
    let answer = answer.map_err(|error| failure("DescribeSubnets", &error))?;
    let mut zones = BTreeMap::new();
    for id in ids {
        let subnet = answer.subnets().iter().find(|subnet| subnet.subnet_id() == Some(id));
        let zone = subnet.and_then(|subnet| subnet.availability_zone());
        let zone = zone.ok_or_else(|| Failure::Unsure(format!("EC2 gives no zone for {id} of ec2.subnets")))?;
        if let Some(other) = zones.insert(zone.to_owned(), id.clone()) {
            return Err(Failure::Unsure(format!(
                "ec2.subnets has both {other} and {id} in {zone}; give one for each zone"
            )));
        }
    }
    Ok(zones)
}

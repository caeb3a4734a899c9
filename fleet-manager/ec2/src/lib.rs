//! Hosts from EC2. docs/ec2.md has the set-up and the IAM policy.

mod failure;
mod template;
mod user_data;

use std::sync::Mutex;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName, ResourceType, Tag, TagSpecification};
use aws_smithy_http_client::tls;
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Bytes};
use tidepool_platform::lock;
use tidepool_platform::provider::{Failure, Launch, Machine, Offer, Provider, async_trait};

use self::failure::failure;
use self::template::Template;

const FLEET_TAG: &str = "tidepool:fleet";
const HOST_TAG: &str = "tidepool:host";
const PAGE: i32 = 500;
/// Twice the largest fleet, so that a listing that never ends is an error.
const MOST_PAGES: usize = 400;
const CALL_DEADLINE: Duration = Duration::from_secs(30);

/// What instances may reserve on a machine with these vCPUs and this memory.
pub type Sizing = fn(f64, Bytes, &Settings) -> Acu;

pub struct Ec2 {
    client: Client,
    settings: Settings,
    sizing: Sizing,
    /// As of the last offer.
    template: Mutex<Option<Template>>,
}

impl Ec2 {
    /// Credentials come from the SDK's usual chain, when they are first needed.
    pub async fn new(settings: &Settings, sizing: Sizing) -> Self {
        let https = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().tls_provider(https).build_https())
            .region(Region::new(settings.ec2.region.clone().unwrap_or_default()))
            // The sizing loop retries, and first looks whether a launch has happened after all.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_DEADLINE).build());
        if let Some(endpoint) = &settings.ec2.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        Self {
            client: Client::new(&loader.load().await),
            settings: settings.clone(),
            sizing,
            template: Mutex::default(),
        }
    }

    /// The fleet's tag is checked here too, so nothing rests on a filter alone.
    async fn describe(&self, fleet: &str, filter: Filter) -> Result<Vec<Machine>, Failure> {
        let mut pages = self.client.describe_instances().filters(filter).max_results(PAGE).into_paginator().send();
        let mut machines = Vec::new();
        for _ in 0..MOST_PAGES {
            let Some(page) = pages.next().await else { return Ok(machines) };
            let page = page.map_err(|error| failure("DescribeInstances", &error))?;
            let instances = page.reservations().iter().flat_map(|reservation| reservation.instances());
            machines.extend(instances.filter_map(|instance| machine(instance, fleet)));
        }
        Err(Failure::Unsure(format!("EC2's listing has more than {MOST_PAGES} pages")))
    }
}

fn machine(instance: &Instance, fleet: &str) -> Option<Machine> {
    let tag = |key| instance.tags().iter().find(|tag| tag.key() == Some(key))?.value();
    tag(FLEET_TAG).filter(|tagged| *tagged == fleet)?;
    let state = instance.state().and_then(|state| state.name());
    Some(Machine {
        id: instance.instance_id()?.to_owned(),
        host: tag(HOST_TAG)?.parse().ok()?,
        has_ended: matches!(state, Some(InstanceStateName::ShuttingDown | InstanceStateName::Terminated)),
        // One that is shutting down may still write.
        is_terminated: state == Some(&InstanceStateName::Terminated),
    })
}

#[async_trait]
impl Provider for Ec2 {
    async fn offer(&self) -> Result<Offer, Failure> {
        let template = Template::read(&self.client, &self.settings, self.sizing).await?;
        let offer = Offer { size: template.size, zones: template.subnets.keys().cloned().collect() };
        *lock(&self.template) = Some(template);
        Ok(offer)
    }

    async fn launch(&self, launch: Launch<'_>) -> Result<String, Failure> {
        let Launch { fleet, host, zone, .. } = launch;
        let template = lock(&self.template).clone().ok_or_else(|| Failure::Unsure("the template is unread".into()))?;
        // Not `NoCapacity`: an earlier attempt may have launched it there.
        let subnet =
            template.subnets.get(zone).ok_or_else(|| Failure::Unsure(format!("ec2.subnets has none in {zone}")))?;
        let tags = [(FLEET_TAG, fleet), (HOST_TAG, host.as_str()), ("Name", &format!("tidepool {host}"))];
        let tags = tags.map(|(key, value)| Tag::builder().key(key).value(value).build());
        let user_data = user_data::script(launch, template.size, &self.settings)?;
        let launched = self
            .client
            .run_instances()
            .launch_template(template.specification())
            .subnet_id(subnet)
            .min_count(1)
            .max_count(1)
            // EC2 launches once for a token in each zone, and a host never changes its zone.
            .client_token(format!("{fleet}-{host}"))
            // In the same call, so that no instance ever exists without them.
            .tag_specifications(
                TagSpecification::builder().resource_type(ResourceType::Instance).set_tags(Some(tags.into())).build(),
            )
            .user_data(aws_smithy_types::base64::encode(user_data))
            .send()
            .await
            .map_err(|error| failure("RunInstances", &error))?;
        let id = launched.instances().first().and_then(Instance::instance_id);
        id.map(str::to_owned).ok_or_else(|| Failure::Unsure("EC2's answer to RunInstances names no instance".into()))
    }

    async fn machines(&self, fleet: &str) -> Result<Vec<Machine>, Failure> {
        self.describe(fleet, Filter::builder().name(format!("tag:{FLEET_TAG}")).values(fleet).build()).await
    }

    async fn terminate(&self, fleet: &str, machine: &Machine) -> Result<(), Failure> {
        let now = self.describe(fleet, Filter::builder().name("instance-id").values(&machine.id).build()).await?;
        if !now.iter().any(|it| it.id == machine.id && it.host == machine.host) {
            return Err(Failure::Unsure(format!(
                "EC2 does not show {} with this fleet's tags, so it is not terminated",
                machine.id
            )));
        }
        let terminated = self.client.terminate_instances().instance_ids(&machine.id).send().await;
        terminated.map(drop).map_err(|error| failure("TerminateInstances", &error))
    }
}

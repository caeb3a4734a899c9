//! What an operator would do in moto's EC2.

use crate::support::{Api, Moto};

pub const REGION: &str = "eu-west-1";

/// The text of every element of this name.
pub fn texts<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    xml.match_indices(&open).filter_map(|(at, _)| xml[at + open.len()..].split(&close).next()).collect()
}

pub fn form(fields: &[(&str, &str)]) -> String {
    reqwest::Url::parse_with_params("http://form", fields).unwrap().query().unwrap().to_owned()
}

/// Gives the status and the body.
pub fn post(url: &str, form: String) -> (u16, String) {
    // moto tells the service and the region from this, and checks no signature.
    let scope =
        format!("AWS4-HMAC-SHA256 Credential=test/20260101/{REGION}/ec2/aws4_request, SignedHeaders=host, Signature=0");
    let request = Api::new(url, "").request("POST /").header("Authorization", scope);
    let request = request.header("Content-Type", "application/x-www-form-urlencoded");
    let reply = Api::send(request.timeout(std::time::Duration::from_secs(90)).body(form));
    (reply.status, reply.text)
}

impl Moto {
    #[track_caller]
    pub fn call(&self, action: &str, fields: &[(&str, &str)]) -> String {
        let (status, body) =
            post(&self.url, form(&[&[("Action", action), ("Version", "2016-11-15")], fields].concat()));
        assert_eq!(status, 200, "{action}: {body}");
        body
    }

    /// The template `hosts`, and a subnet in each of two zones, whose ids it gives.
    pub fn prepare(&self, instance_type: &str) -> [String; 2] {
        let data = [("LaunchTemplateData.InstanceType", instance_type), ("LaunchTemplateData.ImageId", "ami-12345678")];
        self.call("CreateLaunchTemplate", &[&[("LaunchTemplateName", "hosts")], &data[..]].concat());
        let vpc = self.call("CreateVpc", &[("CidrBlock", "10.9.0.0/16")]);
        [("a", "10.9.1.0/24"), ("b", "10.9.2.0/24")].map(|(zone, block)| {
            let fields = [
                ("VpcId", texts(&vpc, "vpcId")[0]),
                ("CidrBlock", block),
                ("AvailabilityZone", &format!("{REGION}{zone}")),
            ];
            texts(&self.call("CreateSubnet", &fields), "subnetId")[0].to_owned()
        })
    }

    /// An instance that the fleet manager did not ask for. Gives its id.
    pub fn launch_other(&self, fleet: &str, host: &str) -> String {
        let fields = [
            ("ImageId", "ami-12345678"),
            ("MinCount", "1"),
            ("MaxCount", "1"),
            ("TagSpecification.1.ResourceType", "instance"),
            ("TagSpecification.1.Tag.1.Key", "tidepool:fleet"),
            ("TagSpecification.1.Tag.1.Value", fleet),
            ("TagSpecification.1.Tag.2.Key", "tidepool:host"),
            ("TagSpecification.1.Tag.2.Value", host),
        ];
        texts(&self.call("RunInstances", &fields), "instanceId")[0].to_owned()
    }

    /// The ids of the instances in a state, in order.
    pub fn instances(&self, state: &str) -> Vec<String> {
        let listing =
            self.call("DescribeInstances", &[("Filter.1.Name", "instance-state-name"), ("Filter.1.Value.1", state)]);
        let mut ids: Vec<_> = texts(&listing, "instanceId").into_iter().map(str::to_owned).collect();
        ids.sort();
        ids.dedup();
        ids
    }
}

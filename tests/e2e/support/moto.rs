//! moto's server on loopback, which stands in for EC2 and S3.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use super::{Api, Daemon, until};

pub struct Moto {
    pub url: String,
    pub server: Daemon,
}

impl Moto {
    pub fn start(dir: &Path) -> Self {
        let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("moto/bin/python");
        assert!(python.exists(), "moto is missing; `make test` installs it");
        let (mut command, log) = (Command::new(python), dir.join("moto.log"));
        command.args(["-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]).env_clear();
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").env("HOME", dir);
        let server = Daemon::start(&mut command, &log, Signal::SIGKILL);
        let url = |log: &str| Some(log.split_once("Running on ")?.1.split_once('\n')?.0.trim().to_owned());
        let log = until("moto", || std::fs::read_to_string(&log).unwrap(), |log| url(log).is_some());
        Self { url: url(&log).unwrap(), server }
    }

    /// `route` is like `GET /bucket/key`.
    pub fn s3(&self, route: &str) -> reqwest::blocking::RequestBuilder {
        // moto tells the service and the region from this, and checks no signature.
        let scope =
            "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0";
        Api::new(&self.url, "").request(route).header("Authorization", scope).timeout(super::deadline())
    }

    /// Gives its URL.
    #[track_caller]
    pub fn create_bucket(&self, name: &str) -> String {
        let reply = Api::send(self.s3(&format!("PUT /{name}")).header("Content-Length", "0"));
        assert_eq!(reply.status, 200, "{reply:?}");
        format!("{}/{name}", self.url)
    }
}

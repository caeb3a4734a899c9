//! Headless Chromium, over WebDriver. It can reach only loopback.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;

use anyhow::{Context, Result};
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{Client, ClientBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::sys::signal::{Signal, killpg};
use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1360,1000",
];

pub struct Chromium {
    pub client: Client,
    pub runtime: Runtime,
    _driver: Driver,
}

/// With the browser, which is in its process group.
struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        killpg(nix::unistd::Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL).ok();
        self.0.wait().ok();
    }
}

/// One of ChromeDriver's own commands.
#[derive(Debug)]
struct Extension(&'static str, Value);

impl WebDriverCompatibleCommand for Extension {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, <Url as FromStr>::Err> {
        base.join(&format!("session/{}/{}", session.unwrap_or_default(), self.0))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(self.1.to_string()))
    }
}

impl Chromium {
    /// Its profile and its downloads go in `dir`.
    pub fn start(dir: &Path) -> Result<Self> {
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", dir).env("HOME", dir).stdout(Stdio::piped()).process_group(0);
        let mut driver = Driver(command.spawn().context("cannot start chromedriver")?);
        let port = |line: String| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok();
        let lines = BufReader::new(driver.0.stdout.as_mut().context("no output")?).lines();
        let port = lines.map_while(Result::ok).find_map(port).context("chromedriver ended")?;

        let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "goog:chromeOptions": {
                "args": Vec::from_iter(FLAGS.into_iter().chain(as_root)),
            },
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(wanted)?);
        let client = runtime.block_on(builder.connect(&format!("http://127.0.0.1:{port}")))?;
        let browser = Self { client, runtime, _driver: driver };
        browser.devtools("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": dir}))?;
        Ok(browser)
    }

    pub fn go_to(&self, url: &str) -> Result<()> {
        Ok(self.runtime.block_on(self.client.goto(url))?)
    }

    /// The body of a function, which may return a promise.
    pub fn run(&self, script: &str, arguments: Vec<Value>) -> Result<Value> {
        Ok(self.runtime.block_on(self.client.execute(script, arguments))?)
    }

    /// A command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        let command = Extension("goog/cdp/execute", json!({"cmd": command, "params": parameters}));
        Ok(self.runtime.block_on(self.client.issue_cmd(command))?)
    }

    /// Exceptions, and what its content policy has blocked, since this was last asked. A refused request is no fault.
    pub fn faults(&self) -> Result<Vec<Value>> {
        let log = self.runtime.block_on(self.client.issue_cmd(Extension("se/log", json!({"type": "browser"}))))?;
        Ok(log.as_array().into_iter().flatten().filter(|entry| entry["source"] != "network").cloned().collect())
    }
}

//! The alerts, the scrape configuration and the dashboard in `config/`, against promtool and a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = include_str!("../../config/prometheus-alerts.yml");
const SCRAPING: &str = include_str!("../../config/prometheus.yml");
const DASHBOARD: &str = include_str!("../../config/grafana-dashboard.json");
const RULES_TESTS: &str = include_str!("../monitoring/alerts.yml");
const GUIDE: &str = include_str!("../../docs/monitoring.md");

fn program(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prometheus").join(name);
    given(path.exists(), &format!("{name}, from scripts/test-tools.sh")).then_some(path)
}

/// The words of a text that begin so, and go on.
fn names<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(prefix) && *word != prefix).collect()
}

#[test]
fn each_alert_has_an_entry_in_the_guide_and_a_test_in_which_it_fires() {
    let rules = RULES.split("- alert: ").skip(1);
    let rules = rules.map(|rule| (rule.lines().next().unwrap(), rule.contains("severity: critical")));
    let entries = GUIDE.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    let entries = entries.map(|cell| (cell.trim_matches(['*', '`']), cell.starts_with("**")));
    assert_eq!(Vec::from_iter(rules), Vec::from_iter(entries.filter(|(name, _)| name.starts_with("Tidepool"))));
    assert_eq!(names(RULES, "Tidepool"), names(RULES_TESTS, "Tidepool"));
}

#[test]
fn each_alert_fires_when_it_should_and_is_otherwise_quiet() {
    let Some(promtool) = program("promtool") else { return };
    for words in ["check rules --lint-fatal config/prometheus-alerts.yml", "test rules tests/monitoring/alerts.yml"] {
        output_of(Command::new(&promtool).args(words.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR")));
    }
}

/// One in which something has happened for every metric that an alert or the dashboard reads.
fn busy_fleet() -> Fleet {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 4 --set harvest.enabled=true --set fleet_size.interval=1s");
    let shop = fleet.api.running_with("shop", MariaDb, json!({"readers": 1}));
    shop.connect();
    fleet.api.back_up(&shop);
    // With nowhere to go, so that it is stuck.
    fleet.api.on_host("host-1", "drain").ok();
    fleet
}

fn metrics_urls(api: &Api) -> [String; 3] {
    let url = |part: &Value| part["metrics_url"].as_str().unwrap().to_owned();
    [format!("{}/metrics", api.url), url(&api.get("/v1/hosts/host-1")), url(&api.gateways()[0])]
}

/// Does what the guide says, with the addresses of this fleet. Gives the configuration's path.
fn follow_the_guide(fleet: &Fleet) -> PathBuf {
    let dir = fleet.scratch().join("prometheus");
    fs::create_dir(&dir).unwrap();
    let [manager, _, gateway] = metrics_urls(&fleet.api).map(|url| url.split('/').nth(2).unwrap().to_owned());
    // The one fleet manager under two names stands for two that serve the same.
    let managers = format!("{manager}, {}", manager.replace("127.0.0.1", "localhost"));
    let scraping = SCRAPING
        .replace("192.0.2.11:7400, 192.0.2.12:7400, 192.0.2.13:7400", &managers)
        .replace("192.0.2.31:7401", &gateway)
        .replace("192.0.2.32:7401", "")
        .replace("15s", "1s");
    assert!(!scraping.contains("192.0.2."), "{scraping}");
    fs::write(dir.join("prometheus.yml"), scraping).unwrap();
    fs::write(dir.join("prometheus-alerts.yml"), RULES).unwrap();

    let commands = GUIDE.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let script = format!("tidepool() {{ \"$0\" \"$@\"; }}\n{commands}");
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", &script, env!("CARGO_BIN_EXE_tidepool")]).current_dir(&dir);
    shell.env("TIDEPOOL_URL", fleet.site().urls).env("TIDEPOOL_TOKEN", &fleet.api.token);
    output_of(shell.env("TIDEPOOL_CA", fleet.authority()));
    dir.join("prometheus.yml")
}

struct Prometheus {
    api: Api,
    _server: Daemon,
    _port: Port,
}

impl Prometheus {
    fn start(program: &Path, configuration: &Path) -> Self {
        let (port, dir) = (Port::claim(), configuration.parent().unwrap());
        let address = format!("127.0.0.1:{}", port.number);
        let mut command = Command::new(program);
        command.arg("--config.file").arg(configuration).arg("--storage.tsdb.path").arg(dir.join("data"));
        command.args(["--web.listen-address", &address]);
        let server = Daemon::start(&mut command, &dir.join("prometheus.log"), Signal::SIGKILL);
        let api = Api::new(&format!("http://{address}"), "");
        eventually("Prometheus to be ready", || api.fetch("/-/ready").status == 200);
        Self { api, _server: server, _port: port }
    }

    /// Waits until it has any.
    #[track_caller]
    fn values(&self, query: &str) -> Vec<String> {
        let ask = || Api::send(self.api.request("GET /api/v1/query").query(&[("query", query)])).ok();
        let answer = until(query, ask, |answer| answer["data"]["result"] != json!([]));
        let series = answer["data"]["result"].as_array().unwrap();
        series.iter().map(|series| series["value"][1].as_str().unwrap().to_owned()).collect()
    }
}

/// Each with its panel's title, and with the variables filled in as Grafana does.
fn dashboard_queries() -> Vec<(String, String)> {
    let dashboard = DASHBOARD.replace("$fleet", "main").replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let of_panel = |panel: &Value| -> Vec<_> {
        panel["targets"].as_array().into_iter().flatten().map(|it| (text(&panel["title"]), text(&it["expr"]))).collect()
    };
    dashboard["panels"].as_array().unwrap().iter().flat_map(of_panel).collect()
}

#[test]
fn prometheus_scrapes_every_part_and_has_what_the_alerts_and_the_dashboard_read() {
    let Some((promtool, server)) = program("promtool").zip(program("prometheus")) else { return };
    let fleet = busy_fleet();
    let configuration = follow_the_guide(&fleet);
    output_of(Command::new(&promtool).args(["check", "config"]).arg(&configuration));
    let prometheus = Prometheus::start(&server, &configuration);
    until("four targets to be up", || prometheus.values("up"), |up| *up == ["1"; 4]);

    for metric in &names(RULES, "tidepool_") | &names(DASHBOARD, "tidepool_") {
        prometheus.values(metric);
    }
    // Nothing has failed, and an alert sees a first failure only in a series that is there before it.
    for counted in RULES.split("increase(").skip(1).map(|rest| rest.split('[').next().unwrap()) {
        prometheus.values(counted);
    }
    let queries = dashboard_queries();
    queries.iter().for_each(|(_, query)| drop(prometheus.values(query)));
    for (title, once) in [("Hosts", "1"), ("Gateways", "1"), ("Instances", "2"), ("Capacity", "4")] {
        let (_, query) = queries.iter().find(|(its, _)| its == title).unwrap();
        until(&format!("{title} to be counted once"), || prometheus.values(query), |values| *values == [once]);
    }
    // An expression can parse, and yet fail on real series, as when two of them match one.
    let health = || prometheus.api.get("/api/v1/rules").to_string();
    let rules = until("every rule to have been evaluated", health, |rules| !rules.contains(r#""health":"unknown""#));
    assert!(!rules.contains(r#""health":"err""#), "{rules}");

    for url in metrics_urls(&fleet.api) {
        let (page, file) = (fleet.api.fetch(&url).text, fleet.scratch().join("metrics"));
        fs::write(&file, &page).unwrap();
        output_of(Command::new(&promtool).args(["check", "metrics"]).stdin(File::open(file).unwrap()));
        for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
            assert_mentions(include_str!("../../docs/operating.md"), &format!("`{name}`"));
        }
    }
}

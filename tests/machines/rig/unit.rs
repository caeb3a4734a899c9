//! As much of systemd's unit files as ours use. Anything else is refused, so that no line goes unheeded.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::Machine;

/// The order of a boot, what every group here has, and limits that no test comes near.
const WITHOUT_EFFECT: [&str; 9] = [
    "Unit.Description",
    "Unit.Wants",
    "Unit.After",
    "Unit.StartLimitIntervalSec",
    "Service.Delegate",
    "Service.OOMPolicy",
    "Service.TasksMax",
    "Service.LimitNOFILE",
    "Install.WantedBy",
];

#[derive(Clone)]
pub struct Unit {
    pub start: Vec<String>,
    /// With `$MAINPID` left in.
    pub reload: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    pub user: String,
    pub state_directory: Option<String>,
    pub needed_mount: Option<String>,
    pub restarts_after: Option<Duration>,
    pub stop_signal: Signal,
    pub spares_other_processes: bool,
    pub hears_any_process: bool,
    pub required: Option<String>,
    /// Otherwise it counts as ready once it runs.
    pub notifies: bool,
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn assignment(line: &str) -> Result<(String, String), String> {
    line.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or(format!("cannot read {line:?}"))
}

fn directives(text: &str) -> Result<BTreeMap<String, String>, String> {
    let (mut all, mut section) = (BTreeMap::new(), String::new());
    for line in lines(&text.replace("\\\n", " ")) {
        if line.starts_with('[') {
            section = line.trim_matches(['[', ']']).to_owned();
            continue;
        }
        let (key, value) = assignment(line)?;
        if all.insert(format!("{section}.{key}"), value).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }
    Ok(all)
}

impl Unit {
    pub fn read(machine: &Machine, name: &str) -> Result<Self, String> {
        let text = machine.try_run(&format!("cat /etc/systemd/system/{name}.service"))?;
        let mut all = directives(&text.replace("%H", machine.name))?;
        let needed_mount = all.remove("Unit.RequiresMountsFor");
        let required = all.remove("Unit.Requires").map(|it| it.replace(".service", ""));
        let mut take = |key: &str| all.remove(&format!("Service.{key}"));
        let notifies = match take("Type").as_deref() {
            Some("notify") => true,
            Some("exec") => false,
            _ => return Err("its Type is neither notify nor exec".into()),
        };
        let file = take("EnvironmentFile").map(|path| machine.try_run(&format!("cat {path}"))).transpose()?;
        let environment: BTreeMap<_, _> = lines(&file.unwrap_or_default()).map(assignment).collect::<Result<_, _>>()?;
        let expand = |word: &str| {
            environment.iter().fold(word.to_owned(), |word, (key, value)| word.replace(&format!("${{{key}}}"), value))
        };
        let words = |line: String| line.split_whitespace().map(expand).collect::<Vec<_>>();
        let pause = Duration::from_secs(take("RestartSec").map_or(0, |seconds| seconds.parse().unwrap()));
        let unit = Self {
            start: take("ExecStart").map(words).ok_or("it has no ExecStart")?,
            reload: take("ExecReload").map(words),
            user: take("User").unwrap_or("root".into()),
            state_directory: take("StateDirectory"),
            restarts_after: take("Restart").filter(|it| it == "always").map(|_| pause),
            stop_signal: take("KillSignal").map_or(Signal::SIGTERM, |name| name.parse().unwrap()),
            spares_other_processes: take("KillMode").is_some_and(|it| it == "process"),
            hears_any_process: take("NotifyAccess").is_some_and(|it| it == "all"),
            required,
            notifies,
            needed_mount,
            environment,
        };
        match all.keys().find(|key| !WITHOUT_EFFECT.contains(&key.as_str())) {
            Some(key) => Err(format!("the stand-in for systemd does not know {key}")),
            None => Ok(unit),
        }
    }
}

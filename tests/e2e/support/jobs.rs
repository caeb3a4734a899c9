//! Jobs, and a framework's subscription.

use std::io::{BufRead, BufReader, Lines};
use std::time::Instant;

use reqwest::blocking::Response;
use serde_json::{Value, json};

use super::{Api, Fleet, Pid, eventually, given, scratch_dir, tidepool, until};

/// A script that runs until it is stopped.
pub const STAY: &str = "sleep 9999; :";

pub fn merged(mut base: Value, fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

impl Fleet {
    /// One host of 4 ACU, each 512 MiB and 1 vCPU, unless the flags say otherwise. `None` if it cannot lend here.
    pub fn lending(flags: &str) -> Option<Self> {
        let sizes = "--set acu.memory=512MiB --set acu.cpu=1 --set host.acu=4 --set acu.disk=16GiB";
        let pace = "--set scaling.shrink_after=3s --set fleet.interval=300ms --set harvest.enabled=true";
        let hosts = if flags.contains("--hosts") { "" } else { "--hosts 1" };
        let fleet = Self::start_with(tidepool(&format!("up {hosts} {sizes} {pace} {flags}")), scratch_dir());
        let host = until("a report of lending", || fleet.api.get("/v1/hosts/host-1"), |it| it["lending"].is_object());
        let can_lend = host["lending"]["nodes"] != json!([]);
        given(can_lend, &format!("a machine that can lend: {}", host["warnings"])).then_some(fleet)
    }

    /// A small job. Its command names the fleet's directory and itself, so that its processes can be found.
    pub fn script(&self, name: &str, script: &str, fields: Value) -> Value {
        let command = json!(["sh", "-c", script, self.dir.join(format!("job {name}."))]);
        merged(json!({"name": name, "command": command, "cpu": 0.1, "memory": "32MiB"}), fields)
    }

    #[track_caller]
    pub fn submit(&self, name: &str, script: &str, fields: Value) -> Value {
        self.api.call("POST /v1/jobs", self.script(name, script, fields)).ok()
    }

    /// The shell of each of a job's tasks.
    pub fn shells(&self, name: &str) -> Vec<Pid> {
        let all = Pid::all_under(&self.dir.join(format!("job {name}."))).into_iter();
        all.filter(|(_, words)| words[0] == "sh").map(|(pid, _)| pid).collect()
    }

    /// Deletes every job, and waits until no process, cgroup, file or account of any is left.
    pub fn assert_jobs_leave_nothing(&self) {
        for job in self.api.items("/v1/jobs") {
            self.api.call(&format!("DELETE /v1/jobs/{}", job["name"].as_str().unwrap()), json!({})).ok();
        }
        until("no processes", || Pid::all_under(&self.dir.join("job ")), Vec::is_empty);
        for host in self.api.items("/v1/hosts") {
            let (id, names) = (host["id"].as_str().unwrap(), |dir| std::fs::read_dir(dir).into_iter().flatten());
            let dir = self.dir.join("hosts").join(id);
            let state: Value = serde_json::from_slice(&std::fs::read(dir.join("host.json")).unwrap()).unwrap();
            let stem = format!("tidepool-{id}-{}", state["orders"]["fleet_id"].as_str().unwrap());
            let left = || {
                let own = tidepool_cgroups::Group::own().unwrap();
                let places = own.directories().into_iter().map(Into::into).chain(["/sys/fs/cgroup/cpuset".into()]);
                let groups =
                    places.flat_map(names).flatten().filter(|it| it.file_name().to_string_lossy().starts_with(&stem));
                Vec::from_iter(groups.chain(names(dir.join("tasks")).flatten()).map(|it| it.path()))
            };
            until("no cgroups or files", left, Vec::is_empty);
            eventually("nothing lent", || self.api.get(&format!("/v1/hosts/{id}"))["lending"]["tasks"] == 0);
        }
    }
}

impl Api {
    pub fn task(&self, job: &str) -> Value {
        self.get(&format!("/v1/jobs/{job}/tasks/0"))
    }

    /// Waits until a job's tasks are in these states, in any order. Gives the tasks.
    #[track_caller]
    pub fn wait_for_tasks(&self, job: &str, states: &[&str]) -> Vec<Value> {
        let tasks = || self.get(&format!("/v1/jobs/{job}"))["task_states"].as_array().unwrap().clone();
        let count = |tasks: &[Value], state: &str| tasks.iter().filter(|task| task["state"] == state).count();
        let are_so = |tasks: &Vec<Value>| {
            let has = |state: &&str| count(tasks, state) == states.iter().filter(|it| *it == state).count();
            tasks.len() == states.len() && states.iter().all(has)
        };
        until(&format!("the tasks of {job} to be {states:?}"), tasks, are_so)
    }

    /// Waits until the `reason` of one of a job's tasks has these words.
    #[track_caller]
    pub fn wait_for_reason(&self, job: &str, words: &str) {
        let reasons = || self.get(&format!("/v1/jobs/{job}"))["task_states"].take();
        until(words, reasons, |tasks| {
            tasks.as_array().unwrap().iter().any(|it| it["reason"].to_string().contains(words))
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, job: &str, index: u32, words: &str) -> String {
        until(words, || self.fetch(&format!("/v1/jobs/{job}/tasks/{index}/log")).text, |log| log.contains(words))
    }

    #[track_caller]
    pub fn subscribe(&self, framework: &str) -> Subscription {
        let response = self.request(&format!("POST /v1/frameworks/{framework}/subscribe")).send().unwrap();
        assert_eq!(response.headers()["content-type"], "application/x-ndjson");
        Subscription(BufReader::new(response).lines())
    }
}

/// Dropping it hangs up.
pub struct Subscription(Lines<BufReader<Response>>);

impl Subscription {
    /// Skips to the next event of this type. `None` if the stream ends first.
    #[track_caller]
    pub fn try_next(&mut self, kind: &str) -> Option<Value> {
        let began = Instant::now();
        loop {
            assert!(began.elapsed() < super::deadline(), "gave up waiting for the event {kind}");
            let event: Value = serde_json::from_str(&self.0.next()?.ok()?).unwrap();
            if event["type"] == kind {
                return Some(event);
            }
        }
    }

    #[track_caller]
    pub fn next(&mut self, kind: &str) -> Value {
        self.try_next(kind).expect("the subscription has ended")
    }

    #[track_caller]
    pub fn offer(&mut self) -> Value {
        self.next("offer")["offer"].take()
    }
}

//! Both ways to install, each into a new Debian or Ubuntu that has no checkout, no Rust and at first no engine.

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use reqwest::Url;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const INSTALL: &str = "apt-get install -y --no-install-recommends";

#[test]
#[ignore = "a release build"]
fn cargo_installs_from_git_a_program_that_needs_only_an_engine() {
    if !has_root("a system of its own") {
        return;
    }
    let installed = tempfile::tempdir().unwrap();
    Builder::wait_for_turn().cargo_install(installed.path());
    let system = System::new();
    fs::copy(installed.path().join("bin/tidepool"), system.path("/usr/local/bin/tidepool")).unwrap();

    for command in ["tidepool doctor", "tidepool demo"] {
        let complaint = complaint_of(&mut system.shell(command));
        assert_mentions(complaint, "MariaDB is not installed: install the package mariadb-server-core");
    }
    system.run(&format!("{INSTALL} mariadb-server-core mariadb-client-core"));
    system.assert_demo_ends(NOBODY);
    assert_pages_are_served(&system.fleet());
}

#[test]
#[ignore = "a release build"]
fn the_package_brings_what_it_needs_and_spares_databases_when_it_goes() {
    if !has_root("a system of its own") {
        return;
    }
    let builder = Builder::wait_for_turn();
    let package = builder.make_package();
    let system = System::new();
    fs::copy(package, system.path("/tmp/tidepool.deb")).unwrap();
    drop(builder);

    let by_default = system.run("apt-get install --simulate --install-recommends /tmp/tidepool.deb");
    assert_mentions(&by_default, "Inst mariadb-backup ");
    for service in ["mariadb-server", "postgresql-common"] {
        assert!(!by_default.contains(&format!("Inst {service} ")), "{by_default}");
    }
    // It looks as if systemd ran, and what is asked of it is noted.
    system.run(
        r#"mkdir -p /run/systemd/system
           printf '#!/bin/sh\necho "$*" >>/tmp/asked\n' | install /dev/stdin /usr/bin/systemctl"#,
    );
    system.run(&format!("{INSTALL} /tmp/tidepool.deb"));
    assert_is_complete(&system);
    system.assert_demo_ends(0);
    assert_calls_ec2(&system);

    let fleet = system.fleet();
    assert_pages_are_served(&fleet);
    let mut session = fleet.api.running("shop", 0.5, 1.0).connect().begin_work();
    let kept = "/etc/tidepool/tidepool.toml /srv/tidepool/data /var/lib/tidepool-host/data";
    system.run(&format!("for file in {kept}; do install -D /dev/null $file; done"));
    // dpkg takes the same steps as for a later version.
    system.run("dpkg --install /tmp/tidepool.deb");
    fleet.api.running("blog", 0.5, 1.0).connect();
    system.run("dpkg --purge tidepool");
    session.assert_work_goes_on();

    assert_eq!(system.run("sort -u /tmp/asked"), "daemon-reload");
    let left = system.run("find /etc /srv /usr /var -path '*tidepool*' ! -path '/var/tmp/*' ! -type d | sort");
    assert_eq!(left.replace('\n', " "), kept);
    assert_eq!(system.run("find /usr -name '*tidepool*'"), "");
}

fn assert_is_complete(system: &System) {
    for file in fs::read_dir(Path::new(CHECKOUT).join("config")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".service") {
            let unit = system.run(&format!("cat /usr/lib/systemd/system/{name}"));
            let value = |key| unit.lines().find_map(|line| line.strip_prefix(key)?.split(' ').next());
            system.run(&format!("test -x {}; id {}", value("ExecStart=").unwrap(), value("User=").unwrap_or("root")));
        } else {
            // As the manual's links reach it.
            system.run(&format!("ls /usr/share/doc/tidepool/docs/../config/{name}"));
        }
    }
    assert_eq!(system.run("find /etc /usr/lib/systemd -type l -name 'tidepool*'"), "", "a unit is enabled");
    system.run("cd /usr/share; test -s zsh/vendor-completions/_tidepool -a -s fish/vendor_completions.d/tidepool.fish");
    system.run(". /usr/share/bash-completion/completions/tidepool; complete -p tidepool");
    let copyright = system.run("cat /usr/share/doc/tidepool/copyright");
    for credit in ["common-licenses/Apache-2.0", "plotly.js", "Swagger UI", "aws-sdk-ec2 1."] {
        assert_mentions(&copyright, credit);
    }
    assert_mentions(system.run("zcat /usr/share/doc/tidepool/crate-licences.gz"), "Tokio Contributors");
}

fn assert_calls_ec2(system: &System) {
    let (ec2, scratch) = (TcpListener::bind("127.0.0.1:0").unwrap(), scratch_dir());
    let settings = format!(
        "fleet_size = {{ provider = 'ec2', interval = '200ms' }}
         [ec2]
         region = 'eu-west-1'
         launch_template = 'hosts'
         subnets = ['subnet-1']
         join_url = 'https://127.0.0.1:1'
         endpoint = 'http://{}'",
        ec2.local_addr().unwrap()
    );
    fs::write(system.path("/tmp/ec2.toml"), settings).unwrap();
    let mut command = system.enter(0);
    command.args("tidepool fleet-manager --supervised --listen 127.0.0.1:0 --dir /tmp/ec2".split(' '));
    command.arg("--config=/tmp/ec2.toml").env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
    let _logs = LogsOnFailure(scratch.path());
    let mut manager = Daemon::start(&mut command, &scratch.path().join("manager.log"), Signal::SIGKILL);

    ec2.set_nonblocking(true).unwrap();
    let look = || {
        assert!(!manager.has_ended(), "the fleet manager ended");
        ec2.accept().ok()
    };
    let (mut call, _) = until("a call to EC2", look, Option::is_some).unwrap();
    call.set_nonblocking(true).unwrap();
    let mut request = Vec::new();
    let look = || {
        call.read_to_end(&mut request).ok();
        String::from_utf8_lossy(&request).into_owned()
    };
    until("its request", look, |request| request.contains("Action=Describe"));
}

/// With the scripts and styles that each names.
fn assert_pages_are_served(fleet: &Fleet) {
    let fetch = |url: &Url| {
        let reply = fleet.api.fetch(url.as_str());
        assert!(reply.status == 200 && !reply.text.is_empty(), "{url}: {reply:?}");
        reply.text
    };
    for path in ["/", "/docs"] {
        let url = Url::parse(&format!("{}{path}", fleet.api.url)).unwrap();
        let page = fetch(&url);
        let files: Vec<_> = page.split('"').filter(|it| it.ends_with(".js") || it.ends_with(".css")).collect();
        assert!(!files.is_empty(), "{page}");
        for file in files.into_iter().map(|file| url.join(file).unwrap()) {
            assert_eq!(file.origin(), url.origin());
            fetch(&file);
        }
    }
}

/// Release builds, one at a time, in a directory that both tests share and that outlasts them.
struct Builder {
    dir: PathBuf,
    /// Cargo's own lock ends before the program has been copied, and both builds give it the same name.
    _turn: File,
}

impl Builder {
    fn wait_for_turn() -> Self {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("installing");
        fs::create_dir_all(&dir).unwrap();
        let turn = File::create(dir.join("lock")).unwrap();
        turn.lock().unwrap();
        let builder = Self { dir, _turn: turn };
        builder.forget_other_sources();
        builder
    }

    /// Cargo does not look for changes in its own clones, so it would install what it had built of another commit.
    fn forget_other_sources(&self) {
        let (commit, note) = (self.commit_working_tree(), self.dir.join("commit"));
        if fs::read_to_string(&note).unwrap_or_default() != commit {
            output_of(&mut self.command("cargo clean --locked --release --workspace"));
            fs::write(note, commit).unwrap();
        }
    }

    fn repository(&self) -> PathBuf {
        self.dir.join("tidepool.git")
    }

    /// With only the CPU that other tests leave.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new("nice");
        command.args(["-n", "19"]).args(words.split(' ')).current_dir(CHECKOUT).stdin(Stdio::null());
        // Cargo's variables for this test would make build scripts run again, and a git hook's name another index.
        let is_foreign = |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "GIT_"].iter().any(|it| name.starts_with(it));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_foreign(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.env("CARGO_TARGET_DIR", self.dir.join("target"));
        command
    }

    fn make_package(&self) -> PathBuf {
        let printed = output_of(&mut self.command("make --no-print-directory package"));
        printed.lines().find_map(|line| line.strip_prefix("Made ")).unwrap().into()
    }

    fn cargo_install(&self, root: &Path) {
        // Cargo's clone is made in memory that only it sees, so none is left in the user's cache.
        let script = r#"clones="${CARGO_HOME:-$HOME/.cargo}/git"
                        mkdir -p "$clones"
                        mount -n -t tmpfs tmpfs "$clones"
                        exec cargo install --locked --git "$0" tidepool"#;
        let url = Url::from_file_path(self.repository()).unwrap();
        output_of(self.command("unshare --mount sh -ec").args([script, url.as_str()]).env("CARGO_INSTALL_ROOT", root));
    }

    /// The same files give the same id.
    fn commit_working_tree(&self) -> String {
        let git = |words: &str| {
            let mut git = self.command(&format!("git -c user.name=test -c user.email=test@localhost {words}"));
            git.env("GIT_DIR", self.repository()).env("GIT_WORK_TREE", CHECKOUT).env("GIT_CONFIG_GLOBAL", "/dev/null");
            output_of(git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2000-01-01T00:00:00Z"))))
        };
        fs::remove_dir_all(self.repository()).ok();
        git("init");
        git("add --all");
        git("commit --message=Test");
        git("rev-parse HEAD")
    }
}

/// The least that this machine's release can be with apt, in a directory. It shares the network and the processes.
struct System(TempDir);

impl System {
    fn new() -> Self {
        // Not `scratch_dir`, whose name is too awkward for apt.
        let root = tempfile::Builder::new().prefix("tidepool-system-").tempdir_in("/var/tmp").unwrap();
        let script = r#". /etc/os-release
            apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
                "Codename: $VERSION_CODENAME" 'Created-By: Packages' | sort -u |
                nice mmdebstrap --variant=apt --skip=cleanup/apt/lists "$VERSION_CODENAME" "$0" -
            chmod 755 "$0"
            cp /etc/hosts "$0/etc/""#;
        output_of(Command::new("unshare").args(["--mount", "sh", "-ec", script]).arg(root.path()));
        let system = Self(root);
        system.run(&format!("test ! -e '{CHECKOUT}'"));
        system
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside.trim_start_matches('/'))
    }

    /// It becomes its arguments, run there by `user` from `/`. The mounts are its own, and end with it.
    fn enter(&self, user: u32) -> Command {
        let script = r#"mount -n --bind "$0" "$0"
                        for dir in /dev /proc /sys ${SHARED:+"$SHARED"}; do
                            mkdir -p "$0$dir"
                            mount -n --rbind "$dir" "$0$dir"
                        done
                        unset SHARED
                        exec chroot "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", script]).arg(self.0.path());
        command.arg(format!("--userspec={user}:{user}")).arg(self.0.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    /// As root. It ends at the first command that fails.
    fn shell(&self, script: &str) -> Command {
        let mut command = self.enter(0);
        command.args(["timeout", "1200", "bash", "-ec", script]).env("DEBIAN_FRONTEND", "noninteractive");
        command.envs(std::env::var_os("http_proxy").map(|proxy| ("http_proxy", proxy)));
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        output_of(&mut self.shell(script))
    }

    fn fleet(&self) -> Fleet {
        let (mut up, scratch) = (self.enter(0), scratch_dir());
        up.args(["tidepool", "up"]).args(SMALL_ACU.split(' ')).env("SHARED", scratch.path());
        Fleet::start_with(up, scratch)
    }

    fn assert_demo_ends(&self, user: u32) {
        let printed = output_of(self.enter(user).args(["tidepool", "demo", "--json"]));
        let measured: Value = serde_json::from_str(&printed).unwrap();
        assert!(measured["relief"]["rows_found"].as_u64() > Some(0), "{measured}");
    }
}

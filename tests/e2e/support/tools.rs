//! The engines' own programs, aimed at a cluster's endpoint. No password is on a command line.

use std::path::Path;
use std::process::{Command, Stdio};

use super::{Database, EngineKind};

impl Database {
    /// Such as `psql -c ...` or `mariadb-dump`. MariaDB's still need the name of the database.
    pub fn tool(&self, program: &str) -> Command {
        let (mut command, port) = (Command::new(program), self.port.to_string());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LC_ALL", "C").stdin(Stdio::null());
        match self.engine {
            EngineKind::MariaDb => command
                .args([
                    "--no-defaults",
                    "--protocol=tcp",
                    "--host=127.0.0.1",
                    "--port",
                    &port,
                    "--user",
                    &self.username,
                ])
                .env("MYSQL_PWD", &self.password),
            EngineKind::Postgres => command
                .envs([("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGDATABASE", &self.schema)])
                .envs([("PGUSER", &self.username), ("PGPASSWORD", &self.password)])
                .env("PGCONNECT_TIMEOUT", super::deadline().as_secs().to_string()),
        };
        command
    }

    /// Without TLS, for either engine. `words` are the script, its options and its command.
    pub fn sysbench(&self, scratch: &Path, words: &str) -> Command {
        let (Self { port, username, password, schema, .. }, driver) = (self, self.dialect("mysql", "pgsql"));
        let login = format!("sysbench-{port}.conf");
        let secret = format!("{driver}-password={password}\n");
        tidepool_platform::stored::write_private(&scratch.join(&login), secret.as_bytes()).unwrap();
        let options = format!(
            "--config-file={login} --db-driver={driver} --{driver}-host=127.0.0.1 --{driver}-port={port} \
             --{driver}-user={username} --{driver}-db={schema} {words}"
        );
        let mut command = Command::new("sysbench");
        command.current_dir(scratch).env("PGSSLMODE", "disable").args(options.split_whitespace());
        command
    }
}

/// Its standard output, and all that it printed.
#[track_caller]
fn run(command: &mut Command, should_succeed: bool) -> (String, String) {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).map(|it| it.to_owned()).collect();
    let output = command.output().map_err(|error| format!("cannot run {words:?}: {error}")).unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert_eq!(output.status.success(), should_succeed, "{words:?}: {}\n{errors}\n{printed}", output.status);
    (printed.trim().to_owned(), errors + &printed)
}

/// What a command that must succeed prints, trimmed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    run(command, true).0
}

/// What a command that must fail prints.
#[track_caller]
pub fn complaint_of(command: &mut Command) -> String {
    run(command, false).1
}

//! `tidepool completions`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use clap::Command;
use clap_complete::Shell;

pub fn run(shell: Shell, commands: &Command, json: bool) -> Result<()> {
    ensure!(!json, "completions are a script for the shell; leave out --json");
    // The generator panics if a write fails, as it does with `| head`.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden(commands), commands.get_name(), &mut script);
    Ok(stdout().write_all(&script)?)
}

/// The generator would also offer what only the parts say to each other.
fn without_hidden(command: &Command) -> Command {
    // Names must be static, and the process is about to end.
    let name: &str = command.get_name().to_owned().leak();
    let arguments: Vec<_> = command.get_arguments().filter(|it| !it.is_hide_set()).collect();
    let is_visible = |id: &&clap::Id| arguments.iter().any(|it| it.get_id() == *id);
    let groups = command
        .get_groups()
        .map(|group| clap::ArgGroup::new(group.get_id()).multiple(true).args(group.get_args().filter(is_visible)));
    Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .version(command.get_version().map(|_| env!("CARGO_PKG_VERSION")))
        .args(arguments.iter().copied())
        .groups(groups)
        .subcommands(command.get_subcommands().filter(|it| !it.is_hide_set()).map(without_hidden))
}

//! Runs one of the machine's programs to its end.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Doing;

/// An ordinary user's `PATH` often lacks the `sbin` directories.
pub fn find(program: impl AsRef<OsStr>) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin", "/usr/local/sbin", "/sbin"].map(PathBuf::from));
    let program = Path::new(&program);
    let mut files =
        directories.map(|dir| if program.components().count() > 1 { program.into() } else { dir.join(program) });
    files.find(|file| file.is_file()).and_then(|file| std::path::absolute(file).ok())
}

/// Fails, with the remedy, if the program is missing.
pub fn command(program: &str, package: &str) -> io::Result<Command> {
    let missing = || io::Error::other(format!("{program} is not installed: install the package {package}"));
    find(program).map(Command::new).ok_or_else(missing)
}

/// Gives what it printed. `input` must fit in a pipe, unless the program prints little.
pub fn run(command: &mut Command, input: &str) -> io::Result<String> {
    let name = command.get_program().display().to_string();
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().doing(format!("run {name}"))?;
    // If it ends early, its own complaint says more than a broken pipe.
    child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        return Err(io::Error::other(format!("{name} failed ({}): {complaint}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

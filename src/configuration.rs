//! Gathers settings: the defaults, then `--config`, then each `--set`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tidepool_model::settings::{Layers, Settings};

const LARGEST_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Sources {
    /// A configuration file.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the configuration, such as scaling.shrink_after=15s.
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<String>,
}

impl Sources {
    pub fn add_to(&self, layers: &mut Layers) -> Result<()> {
        if let Some(path) = &self.config {
            let (name, mut text) = (path.display().to_string(), String::new());
            File::open(path)
                .and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text))
                .with_context(|| format!("cannot read the configuration {name}"))?;
            ensure!(text.len() as u64 <= LARGEST_FILE, "{name} is larger than the limit of 1 MiB for a configuration");
            layers.file(&name, &text)?;
        }
        Ok(self.assignments.iter().try_for_each(|assignment| layers.assignment(assignment))?)
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut layers = Layers::default();
        self.add_to(&mut layers)?;
        Ok(layers.settings()?)
    }
}

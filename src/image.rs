//! `tidepool image`: what guests boot.

use anyhow::{Result, ensure};
use tidepool_model::settings::Settings;
use tidepool_platform::process::is_root;
use tidepool_qemu::image::{Image, Images};

use crate::client::output;
use crate::configuration::Sources;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the kernel and the read-only root from Debian's packages, unless they are cached.
    Build {
        /// Fetch the packages again, for their updates. Guests that boot after their agent's next start have them.
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        sources: Sources,
    },
}

pub fn run(Command::Build { refresh, sources }: Command, json: bool) -> Result<()> {
    let (images, Image { root, suite, engines }) = build(&sources.settings()?, refresh)?;
    let path = images.root(&root);
    if json {
        return output::json(
            &serde_json::json!({"id": root, "debian": suite, "engines": engines, "root": path.to_string_lossy()}),
        );
    }
    let engines: Vec<_> = engines.iter().map(|it| format!("{} {}", it.engine, it.version)).collect();
    output::line(format!("Debian {suite} with {} is ready in {}.", engines.join(" and "), path.display()))
}

pub fn build(settings: &Settings, refresh: bool) -> Result<(Images, Image)> {
    ensure!(is_root(), "building a guest image needs root, to install Debian's packages in it");
    let images = Images::new(&settings.qemu)?;
    let image = images.build(&std::env::current_exe()?, refresh)?;
    Ok((images, image))
}

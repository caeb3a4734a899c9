//! What is where in the directory of `tidepool up`.

use std::path::{Path, PathBuf};

use tidepool_fleet_manager::{AUTHORITY_FILE, OPERATOR_TOKEN_FILE};

use super::Requests;

#[derive(Clone, Debug)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn env(&self) -> PathBuf {
        self.0.join("env")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(super) fn remembered(&self) -> PathBuf {
        self.0.join("up.json")
    }

    /// The settings of the present run, which every part reads.
    pub(super) fn configuration(&self) -> PathBuf {
        self.0.join("effective.toml")
    }

    /// Shared by the hosts, which makes them one storage domain.
    pub(super) fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub(super) fn backups(&self) -> PathBuf {
        self.0.join("backups")
    }

    pub(super) fn fleet_manager(&self) -> PathBuf {
        self.0.join("fleet-manager")
    }

    pub(super) fn host(&self, id: &str) -> PathBuf {
        self.0.join("hosts").join(id)
    }

    pub(super) fn requests(&self) -> Requests {
        Requests(self.0.join("added-hosts"))
    }

    /// It is there only until the part has joined.
    pub(super) fn join_token(&self, part: &str) -> PathBuf {
        self.0.join(format!("{part}.token"))
    }

    pub(super) fn log(&self, part: &str) -> PathBuf {
        self.logs().join(format!("{part}.log"))
    }

    pub(super) fn gateway(&self, group: &str) -> PathBuf {
        self.0.join("gateways").join(group)
    }

    pub fn operator_token(&self) -> PathBuf {
        self.fleet_manager().join(OPERATOR_TOKEN_FILE)
    }

    pub(super) fn authority(&self) -> PathBuf {
        self.fleet_manager().join(AUTHORITY_FILE)
    }

    /// A file that `up` would overwrite, in a directory that it has not used before.
    pub(super) fn foreign_file(&self) -> Option<PathBuf> {
        let holds_a_pid =
            |lock: &Path| std::fs::read_to_string(lock).is_ok_and(|text| text.trim().parse::<u32>().is_ok());
        let lock = self.0.join("lock");
        if self.fleet_manager().is_dir() || holds_a_pid(&lock) {
            return None;
        }
        [self.env(), self.configuration(), lock].into_iter().find(|file| file.exists())
    }
}

pub(super) fn host_id(number: u8) -> String {
    format!("host-{number}")
}

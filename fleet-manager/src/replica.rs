//! What a fleet manager has whether or not it leads: the store, the keys, and its knowledge of who does.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tidepool_model::HostId;
use tidepool_model::settings::Settings;
use tidepool_platform::provider::Provider;
use tidepool_platform::stored::write_private;
use tidepool_platform::trust::{self, Authority, Door, Keys, Name};
use tidepool_platform::{Doing, secret};
use tokio::sync::watch;

use crate::backups::Shelf;
use crate::leadership::Role;
use crate::sealing::Sealer;
use crate::store::identity::{self, Identity};
use crate::store::lease::Holder;
use crate::store::{Db, Store};
use crate::{AUTHORITY_FILE, SEALING_KEY_FILE};

/// What the authority's key is sealed with.
const AUTHORITY: &str = "authority";
const REFRESH_EVERY: Duration = Duration::from_secs(60);

pub struct Replica {
    pub settings: Arc<Settings>,
    pub identity: Identity,
    pub dir: PathBuf,
    pub store: Store,
    pub sealer: Sealer,
    pub authority: Authority,
    pub me: Holder,
    pub provider: Option<Arc<dyn Provider>>,
    pub shelf: Option<Arc<Shelf>>,
    /// For the other fleet managers.
    pub client: reqwest::Client,
    pub role: watch::Sender<Role>,
    names: Vec<String>,
    own: trust::Identity,
    public: Option<Arc<Keys>>,
}

/// Where the other fleet managers are told to reach this one.
pub fn advertised(given: Option<String>, listen: SocketAddr, settings: &Settings) -> io::Result<String> {
    match given {
        Some(given) if host_of(&given).is_some() => Ok(given),
        Some(given) => Err(io::Error::other(format!("--advertise must be like 10.0.0.10:7400, not {given:?}"))),
        None if listen.ip().is_unspecified() && settings.store.url.is_some() => Err(io::Error::other(format!(
            "other fleet managers cannot connect to {listen}; give --advertise HOST:PORT"
        ))),
        None => Ok(listen.to_string()),
    }
}

fn host_of(address: &str) -> Option<String> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']);
    let is_plain = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c));
    (is_plain && port.parse::<u16>().is_ok()).then(|| host.to_owned())
}

pub fn cannot_read(error: sqlx::Error) -> io::Error {
    io::Error::other(format!("cannot read the fleet's store: {error}"))
}

impl Replica {
    pub async fn open(
        dir: &Path,
        settings: Settings,
        listen: SocketAddr,
        address: String,
        provider: Option<Arc<dyn Provider>>,
    ) -> io::Result<Self> {
        let public = public_keys(&settings)?.map(Arc::new);
        let me = Holder { id: format!("tidepool-{}", secret::random_text(12)), address };
        let store = Store::open(dir, &settings.store, &me.id).await?;
        let mut db = store.snapshot().await.map_err(cannot_read)?;
        // Only the first start takes a lock, which a leader would have to wait for.
        if identity::authority(&mut db).await.map_err(cannot_read)?.is_none() {
            drop(db);
            db = store.begin().await.map_err(cannot_read)?;
            identity::load_or_create(&mut db, settings.acu).await.map_err(cannot_read)?;
        }
        let identity = identity::load(&mut db).await.and_then(|it| it.ok_or(sqlx::Error::RowNotFound));
        let identity = identity.map_err(cannot_read)?;
        identity.acu.check_unchanged(settings.acu).map_err(io::Error::other)?;
        let (sealer, authority) = unseal(&mut db, &dir.join(SEALING_KEY_FILE), &identity.id).await?;
        db.commit().await.map_err(cannot_read)?;
        write_private(&dir.join(AUTHORITY_FILE), authority.certificate.as_bytes())?;

        let usual = [Name::Manager.in_dns(), "localhost".into(), "127.0.0.1".into(), listen.ip().to_string()];
        let mut names: Vec<_> =
            usual.into_iter().chain(host_of(&me.address)).chain(settings.api.names.clone()).collect();
        names.retain(|name| !name.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()));
        names.sort();
        names.dedup();
        let own = trust::Identity::new(&authority.certificate, own_keys(&authority, &names, &settings)?)?;
        Ok(Self {
            shelf: Shelf::of(&settings.backups, &identity.id)?.map(Arc::new),
            client: own.client(Name::Manager)?,
            settings: Arc::new(settings),
            dir: dir.to_owned(),
            role: watch::Sender::new(Role::Seeking),
            identity,
            store,
            sealer,
            authority,
            me,
            provider,
            names,
            own,
            public,
        })
    }

    pub fn client_for(&self, host: &HostId) -> io::Result<reqwest::Client> {
        self.own.client(Name::Host(host))
    }

    pub fn door(&self) -> Door {
        let allows_plain_text = self.settings.network.allow_plain_text;
        Door { identity: self.own.clone(), public: self.public.clone(), allows_plain_text }
    }

    pub async fn keep_certificates_fresh(&self) -> Infallible {
        loop {
            tokio::time::sleep(REFRESH_EVERY.min(*self.settings.network.certificate_life / 3)).await;
            let own = own_keys(&self.authority, &self.names, &self.settings).map(|keys| self.own.keys.replace(keys));
            let public =
                public_keys(&self.settings).map(|keys| self.public.as_ref().zip(keys).map(|(it, new)| it.replace(new)));
            if let Err(error) = own.and(public) {
                tracing::error!(%error, "cannot refresh a certificate, and goes on with the one that it has");
            }
        }
    }
}

fn own_keys(authority: &Authority, names: &[String], settings: &Settings) -> io::Result<Keys> {
    authority.issue_here("Tidepool fleet manager", names.to_vec(), *settings.network.certificate_life)
}

fn public_keys(settings: &Settings) -> io::Result<Option<Keys>> {
    let Some((certificate, key)) = settings.api.certificate.as_ref().zip(settings.api.key.as_ref()) else {
        return Ok(None);
    };
    let read = |path: &Path| fs::read_to_string(path).doing(format!("read {}", path.display()));
    Keys::from_pem(&read(certificate)?, &read(key)?).map(Some).doing("use api.certificate and api.key")
}

/// Makes the key and the authority, for a fleet that has none.
async fn unseal(db: &mut Db, key_file: &Path, fleet: &str) -> io::Result<(Sealer, Authority)> {
    let stored = identity::authority(db).await.map_err(cannot_read)?;
    let wrong = |fault: &str| {
        io::Error::other(format!(
            "{} {fault}; copy it from another of this fleet's managers, or if it is lost, run `tidepool state rekey`",
            key_file.display()
        ))
    };
    if !key_file.exists() && (stored.is_some() || identity::has_sealed(db).await.map_err(cannot_read)?) {
        return Err(wrong("is missing"));
    }
    let sealer = Sealer::new(&secret::read_or_create(key_file)?)?;
    let (certificate, key) = match stored {
        Some((certificate, sealed)) => {
            let key = sealer.open(AUTHORITY, &sealed).and_then(|key| String::from_utf8(key).ok());
            (certificate, key.ok_or_else(|| wrong("is not this fleet's"))?)
        }
        None => {
            let (certificate, key) = Authority::create(fleet)?;
            let sealed = sealer.seal(AUTHORITY, key.clone().into_bytes()).ok_or_else(|| wrong("cannot seal"))?;
            identity::set_authority(db, &certificate, &sealed).await.map_err(cannot_read)?;
            (certificate, key)
        }
    };
    Ok((sealer, Authority::open(fleet, certificate, &key)?))
}

//! A part joins once with a token, keeps its certificate in its state directory, and renews it from then on.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use tidepool_model::protocol::joining::{Application, Issued};

use super::authority::new_key_pair;
use super::identity::{ByName, certificates, http_client, parts_tls};
use super::{Identity, Keys, Name};
use crate::fleet_link::{FleetLink, LinkError, RETRY_AFTER};
use crate::stored::{self, Stored};
use crate::{now, secret};

const FILE: &str = "identity.json";
const PENDING_FILE: &str = "joining.json";
/// The clock may be set meanwhile, so a renewal is not slept up to in one piece.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const RENEW_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What an operator hands to a part: the secret, and the fleet's authority, so that the part trusts no other fleet.
pub fn join_token(secret: &str, authority: &str) -> io::Result<String> {
    Ok(format!("{secret}.{}", hex::encode(&certificates(authority)?[0])))
}

/// All that the fleet manager is shown of a token.
pub fn secret_of(token: &str) -> &str {
    token.split_once('.').map_or(token, |(secret, _)| secret)
}

fn authority_of(token: &str) -> Option<String> {
    let der = hex::decode(token.split_once('.')?.1).ok()?;
    Some(pem::encode(&pem::Pem::new("CERTIFICATE", der)))
}

#[derive(Clone, Serialize, Deserialize)]
struct Papers {
    part: String,
    /// Of the token that it joined with.
    token_hash: String,
    authority: String,
    key: String,
    /// Absent until it has been answered. A token can be used again only with the same key.
    issued: Option<Issued>,
}

impl Stored for Papers {
    const FORMAT: u32 = 1;
}

impl Papers {
    fn application(&self) -> io::Result<Application> {
        let key = KeyPair::from_pem(&self.key).map_err(io::Error::other)?;
        Ok(Application { part: self.part.clone(), public_key: hex::encode(key.public_key_raw()) })
    }
}

fn stored_certificate(dir: &Path) -> io::Result<Option<Issued>> {
    Ok(Papers::load(&dir.join(FILE))?.and_then(|papers| papers.issued))
}

fn new_key() -> io::Result<String> {
    Ok(new_key_pair()?.serialize_pem())
}

/// A part's place in its fleet.
pub struct Membership {
    pub identity: Identity,
    pub link: FleetLink,
    path: PathBuf,
}

impl Membership {
    /// Whether the part with this state directory has a certificate that has not expired.
    pub fn has_joined(dir: &Path) -> io::Result<bool> {
        Ok(stored_certificate(dir)?.is_some_and(|issued| issued.expires_at > now()))
    }

    /// The file may be gone once the part has a certificate, even one that has expired.
    pub fn read_token(dir: &Path, file: &Path) -> io::Result<Option<String>> {
        match secret::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && stored_certificate(dir)?.is_some() => Ok(None),
            token => token.map(Some),
        }
    }

    /// `part` is its place under the internal API, such as `hosts/host-1`. It joins if the token is not the one that it
    /// has joined with, and only then waits for a fleet manager.
    pub async fn open(dir: &Path, fleet_urls: &[String], part: &str, token: Option<&str>) -> io::Result<Self> {
        let path = dir.join(FILE);
        let stored = Papers::load(&path)?;
        if let Some(Papers { part: other, .. }) = stored.as_ref().filter(|it| it.part != part) {
            return Err(io::Error::other(format!("{} holds the state of {other}, not {part}", dir.display())));
        }
        let is_usable = |it: &Papers| token.is_none_or(|new| secret::hash(new) == it.token_hash);
        let papers = match (stored, token) {
            (Some(papers), _) if is_usable(&papers) => papers,
            (stored, Some(token)) => join(&path, stored, fleet_urls, part, token).await?,
            _ => {
                let remedy = "give it --join-token, with a file that holds a token from `tidepool token create`";
                return Err(io::Error::other(format!("{part} has not joined a fleet; {remedy}")));
            }
        };
        let certificate = papers.issued.as_ref().map_or("", |issued| &issued.certificate);
        let identity = Identity::new(&papers.authority, Keys::from_pem(certificate, &papers.key)?)?;
        Ok(Self { link: FleetLink::new(fleet_urls, part, identity.client(Name::Manager)?)?, identity, path })
    }

    pub async fn keep_renewing(&self) -> Infallible {
        let (mut last_error, mut unsaved) = (None, None);
        loop {
            let outcome = self.renew_if_due(&mut unsaved).await;
            let error = outcome.as_ref().err().map(ToString::to_string);
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::error!(%error, "cannot renew this part's certificate, and will try again");
            }
            last_error = error;
            tokio::time::sleep(outcome.unwrap_or(RENEW_AGAIN_AFTER).min(LOOK_EVERY)).await;
        }
    }

    /// Gives the time until the next is due. One that cannot be stored, as on a full disk, is used all the same, and
    /// waits in `unsaved`.
    async fn renew_if_due(&self, unsaved: &mut Option<Papers>) -> io::Result<Duration> {
        let stored = || Papers::load(&self.path)?.ok_or_else(|| io::Error::other(format!("{FILE} has been removed")));
        let papers = unsaved.clone().map_or_else(stored, Ok)?;
        let wait = match &papers.issued {
            Some(issued) if now() < issued.renew_at => issued.renew_at.since(now()),
            Some(Issued { expires_at, .. }) if now() > *expires_at => {
                return Err(io::Error::other(format!("it expired at {expires_at}; join again, with a new token")));
            }
            _ => {
                let papers = Papers { key: new_key()?, ..papers };
                let issued = self.link.call::<Issued>("certificate", &papers.application()?).await;
                let issued = issued.map_err(io::Error::other)?;
                self.identity.keys.replace(Keys::from_pem(&issued.certificate, &papers.key)?);
                tracing::info!(expires_at = %issued.expires_at, "the certificate was renewed");
                // With a clock that is ahead, each new one seems to be due already.
                let wait = issued.renew_at.since(now()).max(issued.expires_at.since(now()) / 4).max(RETRY_AFTER);
                *unsaved = Some(Papers { issued: Some(issued), ..papers });
                wait
            }
        };
        unsaved.as_ref().map(|papers| papers.save(&self.path)).transpose()?;
        *unsaved = None;
        Ok(wait)
    }
}

async fn join(path: &Path, stored: Option<Papers>, urls: &[String], part: &str, token: &str) -> io::Result<Papers> {
    let malformed = || io::Error::other("the join token is not one that `tidepool token create` gives for a part");
    let authority = authority_of(token).ok_or_else(malformed)?;
    let verifier = ByName::under(&authority, Name::Manager).map_err(|_| malformed())?;
    let link = FleetLink::new(urls, "tokens", http_client(parts_tls(Arc::new(verifier), None)?)?)?;
    if stored.as_ref().is_some_and(|it| it.authority != authority) {
        let remedy = "if this fleet has a new sealing key, remove that file";
        return Err(io::Error::other(format!(
            "the join token is of another authority than {}; {remedy}",
            path.display()
        )));
    }
    // Each token gets a new key, since the last may have been stolen. It is kept apart until it has been answered, so
    // that a refused token does not cost a part the certificate that it has.
    let (pending, token_hash) = (path.with_file_name(PENDING_FILE), secret::hash(token));
    let key = Papers::load(&pending)?.filter(|it| it.token_hash == token_hash).map_or_else(new_key, |it| Ok(it.key))?;
    let mut papers = Papers { part: part.into(), token_hash, authority, key, issued: None };
    papers.save(&pending)?;
    let application = papers.application()?;
    papers.issued = Some(loop {
        match link.call_with_token("join", secret_of(token), &application).await {
            Ok(issued) => break issued,
            Err(refusal @ LinkError::Refused(_)) => return Err(io::Error::other(refusal)),
            Err(_) => tokio::time::sleep(RETRY_AFTER).await,
        }
    });
    tracing::info!(part, "joined the fleet");
    papers.save(path)?;
    stored::remove(&pending).map(|()| papers)
}

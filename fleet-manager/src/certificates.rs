//! Gives each cluster a certificate authority of its own, so that no tenant's engine can pass for another's.

use std::collections::BTreeMap;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use tidepool_model::ClusterId;
use tidepool_model::protocol::charter::TlsIdentity;

use crate::manager::Manager;
use crate::sealing::Sealer;
use crate::state::Record;
use crate::store::Result;
use crate::store::certificates::{self, Certificates};
use crate::store::clusters::Cluster;
use crate::store::events::About;

const LONGEST_COMMON_NAME: usize = 64;
const RENEWED_AT_A_TIME: usize = 256;

pub fn create(sealer: &Sealer, cluster: &ClusterId, host: &str) -> Result<Certificates> {
    issue(sealer, cluster, host, None).map_err(failed)
}

/// It has an entry for each.
pub async fn of(manager: &Manager, clusters: &[&ClusterId]) -> Result<BTreeMap<ClusterId, Certificates>> {
    if clusters.is_empty() {
        return Ok(BTreeMap::new());
    }
    let has_all = |found: &BTreeMap<_, _>| clusters.iter().all(|id| found.contains_key(*id));
    let found = certificates::of(&mut *manager.replica.store.read().await?, clusters).await?;
    if has_all(&found) {
        return Ok(found);
    }
    // Only a cluster that has just been created is worth waiting for the store for.
    Some(certificates::of(&mut *manager.read().await?, clusters).await?).filter(has_all).ok_or(sqlx::Error::RowNotFound)
}

/// Issues new ones where the endpoints' host has changed, or the sealing key has.
pub async fn renew_misnamed(manager: &Manager) -> Result<()> {
    for (name, group) in &manager.settings.endpoints {
        let due = certificates::misnamed(&mut *manager.replica.store.read().await?, name, &group.host).await?;
        for some in due.chunks(RENEWED_AT_A_TIME) {
            for before in of(manager, &some.iter().collect::<Vec<_>>()).await?.into_values() {
                renew(manager, &before, &group.host)?;
            }
            manager.flush().await?;
        }
    }
    Ok(())
}

fn renew(manager: &Manager, before: &Certificates, host: &str) -> Result<()> {
    let issued = issue(&manager.replica.sealer, &before.cluster, host, Some(before)).map_err(failed)?;
    let message = if issued.authority == before.authority {
        format!("Its endpoints have a new certificate, for {host}.")
    } else {
        "Its keys could not be unsealed, so it has a new ca_certificate, which clients must be given.".to_owned()
    };
    let state = &mut manager.control().state;
    let mut cluster = Cluster::clone(state.clusters.get(&before.cluster).ok_or(sqlx::Error::RowNotFound)?);
    state.record(Record::Certificates(issued));
    state.event(About::Cluster(&cluster, None), "certificate_issued", &message);
    state.put_cluster(&mut cluster);
    Ok(())
}

pub fn identity(sealer: &Sealer, stored: &Certificates) -> Result<TlsIdentity> {
    let key = unseal(sealer, &stored.cluster, &stored.leaf_key);
    let key = key.ok_or_else(|| sqlx::Error::Protocol(format!("{}'s key has another sealing.key", stored.cluster)))?;
    Ok(TlsIdentity { certificate: stored.leaf.clone(), key })
}

fn failed(error: rcgen::Error) -> sqlx::Error {
    sqlx::Error::Protocol(format!("cannot issue a certificate: {error}"))
}

fn unseal(sealer: &Sealer, cluster: &ClusterId, sealed: &str) -> Option<String> {
    String::from_utf8(sealer.open(cluster.as_str(), sealed)?).ok()
}

/// Far quicker to make and to use than the library's default.
fn new_key() -> std::result::Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn named(name: &str) -> DistinguishedName {
    let mut named = DistinguishedName::new();
    named.push(DnType::CommonName, name);
    named
}

/// Keeps the authority that there was, if its key still opens.
fn issue(
    sealer: &Sealer,
    cluster: &ClusterId,
    host: &str,
    before: Option<&Certificates>,
) -> std::result::Result<Certificates, rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name = named(&format!("Tidepool {cluster}"));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let kept = before.and_then(|it| Some((it.authority.clone(), unseal(sealer, cluster, &it.authority_key)?)));
    let (authority_pem, authority_key) = match kept {
        Some((pem, key)) => (pem, KeyPair::from_pem(&key)?),
        None => {
            let key = new_key()?;
            (authority.self_signed(&key)?.pem(), key)
        }
    };

    let (mut leaf, leaf_key) = (CertificateParams::new([host.to_owned()])?, new_key()?);
    // Older clients look for an address only here.
    leaf.distinguished_name = named(if host.len() <= LONGEST_COMMON_NAME { host } else { cluster.as_str() });
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let seal = |key: &KeyPair| {
        sealer.seal(cluster.as_str(), key.serialize_pem().into_bytes()).ok_or(rcgen::Error::RingUnspecified)
    };
    Ok(Certificates {
        cluster: cluster.clone(),
        authority: authority_pem,
        authority_key: seal(&authority_key)?,
        host: host.to_owned(),
        leaf: leaf.signed_by(&leaf_key, &Issuer::from_params(&authority, &authority_key))?.pem(),
        leaf_key: seal(&leaf_key)?,
    })
}

#[cfg(test)]
mod tests {
    use rustls::client::verify_server_cert_signed_by_trust_anchor as verify_chain;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    fn vouches(authority: &Certificates, leaf: &Certificates, host: &str) -> bool {
        let parse = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let (mut roots, leaf) = (rustls::RootCertStore::empty(), parse(&leaf.leaf));
        roots.add(parse(&authority.authority)).unwrap();
        let leaf = rustls::server::ParsedCertificate::try_from(&leaf).unwrap();
        let algorithms = tidepool_platform::trust::provider().signature_verification_algorithms.all;
        verify_chain(&leaf, &roots, &[], UnixTime::now(), algorithms).is_ok()
            && rustls::client::verify_server_name(&leaf, &host.try_into().unwrap()).is_ok()
    }

    #[test]
    fn an_authority_outlasts_a_new_host_name_and_vouches_for_no_other_cluster() {
        let (sealer, id) = (Sealer::new("one").unwrap(), ClusterId::numbered(1));
        let first = issue(&sealer, &id, "127.0.0.1", None).unwrap();
        assert!(vouches(&first, &first, "127.0.0.1") && !vouches(&first, &first, "db.example"));
        assert!(identity(&sealer, &first).unwrap().key.contains("PRIVATE KEY") && !first.leaf_key.contains("KEY"));

        let renamed = issue(&sealer, &id, "db.example", Some(&first)).unwrap();
        assert!(vouches(&first, &renamed, "db.example"));
        let neighbour = issue(&sealer, &ClusterId::numbered(2), "127.0.0.1", None).unwrap();
        assert!(!vouches(&first, &neighbour, "127.0.0.1"));

        let resealed = issue(&Sealer::new("two").unwrap(), &id, "127.0.0.1", Some(&first)).unwrap();
        assert!(vouches(&resealed, &resealed, "127.0.0.1") && resealed.authority != first.authority);
    }
}

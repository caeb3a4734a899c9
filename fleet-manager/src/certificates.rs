//! Gives each cluster a certificate authority of its own, so that no tenant's engine can pass for another's.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use tidepool_model::ClusterId;
use tidepool_model::protocol::charter::TlsIdentity;
use tidepool_model::settings::Settings;
use tidepool_platform::now;

use crate::endpoints;
use crate::sealing::Sealer;
use crate::store::certificates::{self, Certificates};
use crate::store::clusters::{self, Cluster};
use crate::store::events::{self, About};
use crate::store::{Db, Result};

const LONGEST_COMMON_NAME: usize = 64;

pub async fn create(db: &mut Db, sealer: &Sealer, settings: &Settings, cluster: &Cluster) -> Result<()> {
    let issued = issue(sealer, &cluster.id, endpoints::host(settings, cluster), None).map_err(failed)?;
    certificates::save(db, &issued).await
}

/// Issues a new one if the endpoint's host has changed, or the sealing key has.
pub async fn renew(db: &mut Db, sealer: &Sealer, settings: &Settings, mut cluster: Cluster) -> Result<()> {
    let (before, host) = (certificates::get(db, &cluster.id).await?, endpoints::host(settings, &cluster));
    if before.host == host && unseal(sealer, &cluster.id, &before.leaf_key).is_some() {
        return Ok(());
    }
    let issued = issue(sealer, &cluster.id, host, Some(&before)).map_err(failed)?;
    let message = if issued.authority == before.authority {
        format!("Its endpoints have a new certificate, for {host}.")
    } else {
        "Its keys could not be unsealed, so it has a new ca_certificate, which clients must be given.".to_owned()
    };
    certificates::save(db, &issued).await?;
    events::record(db, now(), About::Cluster(&cluster, None), "certificate_issued", &message).await?;
    clusters::update(db, &mut cluster).await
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
            let key = KeyPair::generate()?;
            (authority.self_signed(&key)?.pem(), key)
        }
    };

    let (mut leaf, leaf_key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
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
        #[expect(deprecated, reason = "only its signatures are used")]
        let algorithms = rustls::crypto::ring::default_provider().signature_verification_algorithms.all;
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

//! The fleet's certificate authority. Only fleet managers have its key.

use std::io;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SerialNumber, SignatureAlgorithm,
};
use tidepool_model::Timestamp;
use tidepool_model::protocol::joining::Issued;

use super::Keys;

/// A certificate counts from this long before it is issued, for machines whose clocks are behind.
const CLOCK_SLACK: Duration = Duration::from_secs(3600);
const POINT_BYTES: usize = 65;

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

struct Point(Vec<u8>);

impl PublicKeyData for Point {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

pub(super) fn new_key_pair() -> io::Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)
}

fn named(mut params: CertificateParams, name: &str) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn own_params(fleet: &str) -> CertificateParams {
    let mut params = named(CertificateParams::default(), &format!("Tidepool fleet {fleet}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

impl Authority {
    /// A new one's certificate and key, in PEM.
    pub fn create(fleet: &str) -> io::Result<(String, String)> {
        let key = new_key_pair()?;
        Ok((own_params(fleet).self_signed(&key).map_err(io::Error::other)?.pem(), key.serialize_pem()))
    }

    pub fn open(fleet: &str, certificate: String, key: &str) -> io::Result<Self> {
        Ok(Self {
            certificate,
            issuer: Issuer::new(own_params(fleet), KeyPair::from_pem(key).map_err(io::Error::other)?),
        })
    }

    /// `holder` is for people who read the certificate, and `names` are what it proves.
    pub fn issue(
        &self,
        public_key: &str,
        holder: &str,
        names: Vec<String>,
        now: Timestamp,
        life: Duration,
    ) -> io::Result<Issued> {
        let point = hex::decode(public_key).ok().filter(|point| point.len() == POINT_BYTES).map(Point);
        let point = point.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "the key is no P-256 point"))?;
        let date = |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + time.since(Timestamp(0));
        let mut params = named(CertificateParams::new(names).map_err(io::Error::other)?, holder);
        (params.not_before, params.not_after) = (date(now - CLOCK_SLACK), date(now + life));
        params.serial_number = Some(SerialNumber::from(rand::random::<u64>()));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&point, &self.issuer).map_err(io::Error::other)?.pem();
        Ok(Issued { certificate, renew_at: now + life / 3, expires_at: now + life })
    }

    /// A new key with its certificate, for the process that has the authority.
    pub fn issue_here(&self, holder: &str, names: Vec<String>, life: Duration) -> io::Result<Keys> {
        let key = new_key_pair()?;
        let issued = self.issue(&hex::encode(key.public_key_raw()), holder, names, crate::now(), life)?;
        Keys::from_pem(&issued.certificate, &key.serialize_pem())
    }
}

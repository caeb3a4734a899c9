//! Keeps secrets out of the store: encrypts those that must be stored, and derives the rest.

use std::io;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::hmac;

pub struct Sealer {
    sealing: LessSafeKey,
    deriving: hmac::Key,
}

impl Sealer {
    /// `secret` is random, and is kept outside the store.
    pub fn new(secret: &str) -> io::Result<Self> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, secret.as_bytes()).as_ref());
        let sealing = LessSafeKey::new(key.map_err(|_| io::Error::other("cannot make the sealing key"))?);
        Ok(Self { sealing, deriving: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()) })
    }

    /// A secret that is the same for the same `context`.
    pub fn derive(&self, context: &str) -> String {
        hex::encode(hmac::sign(&self.deriving, context.as_bytes()))
    }

    /// The result opens only with the same `context`.
    pub fn seal(&self, context: &str, mut content: Vec<u8>) -> Option<String> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        self.sealing
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut content)
            .ok()?;
        Some(hex::encode([&nonce[..], &content].concat()))
    }

    pub fn open(&self, context: &str, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = hex::decode(sealed).ok()?;
        let (nonce, content) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        Some(self.sealing.open_in_place(nonce, Aad::from(context), content).ok()?.to_vec())
    }
}

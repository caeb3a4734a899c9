//! Tokens and random ids.

use std::path::Path;
use std::{fs, io};

use rand::RngExt;

use crate::Doing;
use crate::stored::write_private;

/// Lower-case letters and digits, five bits each, from a cryptographic generator. Safe in any shell or URL.
pub fn random_text(length: usize) -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let mut random = rand::rng();
    (0..length).map(|_| char::from(ALPHABET[random.random_range(0..ALPHABET.len())])).collect()
}

pub fn new_token() -> String {
    format!("tp_{}", random_text(52))
}

/// SHA-256 in hex. Tokens are random, so they need no salt and no slow hash.
pub fn hash(content: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, content.as_ref()))
}

pub fn read(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path).doing(format!("read {}", path.display()))?;
    // Some editors begin a file with a byte-order mark.
    let secret = text.trim_start_matches('\u{feff}').trim().to_owned();
    if secret.is_empty() {
        return Err(io::Error::other(format!("{} is empty; it should hold a secret", path.display())));
    }
    Ok(secret)
}

pub fn read_or_create(path: &Path) -> io::Result<String> {
    if !path.exists() {
        write_private(path, format!("{}\n", new_token()).as_bytes())?;
    }
    read(path)
}

/// The token of an `Authorization: Bearer` header.
pub fn bearer(headers: &axum::http::HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(axum::http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

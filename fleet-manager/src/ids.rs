//! New ids. They sort by age, so the store's indexes grow at their ends.

use rand::{Rng, RngExt};
use tidepool_model::Timestamp;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
/// Of the time, and again of chance. Five bits each.
const LETTERS: u32 = 9;

pub fn new<T: TryFrom<String, Error = String>>(prefix: &'static str, now: Timestamp, random: &mut impl Rng) -> T {
    let letters =
        |bits: u64| (0..LETTERS).rev().map(move |place| char::from(ALPHABET[((bits >> (5 * place)) % 32) as usize]));
    let text: String = letters(now.0.cast_unsigned()).chain(letters(random.random())).collect();
    format!("{prefix}_{text}").try_into().expect("letters, digits and an underscore make an id")
}

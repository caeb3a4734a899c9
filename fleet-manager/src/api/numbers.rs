//! In JSON Schema `15.0` is an integer, and some clients write every number so. serde refuses it as one.

/// Beyond this, a float may not be the number that was written.
const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

/// Valid JSON, with `15` for `15.0` or `1.5e1`. It works on the text, since a parsed value would hide a repeated field.
pub fn written_whole(json: &[u8]) -> Vec<u8> {
    let (mut written, mut rest) = (Vec::with_capacity(json.len()), json);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        let number = str::from_utf8(token).ok().and_then(|text| text.parse::<f64>().ok());
        match number.filter(|it| it.fract() == 0.0 && *it < LARGEST_EXACT) {
            Some(whole) => written.extend(whole.to_string().bytes()),
            None => written.extend(token),
        }
        rest = after;
    }
    written
}

/// Of a string, of a number after its sign, or else 1.
fn token_length(json: &[u8]) -> usize {
    match json[0] {
        b'"' => {
            let mut end = 1;
            while json.get(end).is_some_and(|byte| *byte != b'"') {
                end += if json[end] == b'\\' { 2 } else { 1 };
            }
            json.len().min(end + 1)
        }
        b'0'..=b'9' => json.iter().take_while(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte)).count(),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_numbers_outside_strings_change() {
        let written = |json: &str| String::from_utf8(super::written_whole(json.as_bytes())).unwrap();
        assert_eq!(
            written(r#"{"a\\": [15.0, -2.00, 1.5e1, 0.0], "b": 1E3}"#),
            r#"{"a\\": [15, -2, 15, 0], "b": 1000}"#
        );
        let kept = r#"{"1.0": "\" 2.0", "é": [0.5, 1e-2, 1e308, 1e999, 9007199254740993, true, null]}"#;
        assert_eq!(written(kept), kept);
    }
}

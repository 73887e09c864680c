//! The runs of base64 in a text, and what they hold.

use std::{io::Read, ops::Range};

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};

/// A shorter run can hold only a secret by itself, and that spelling is known.
const SHORTEST: usize = 12;
const MOST_UNZIPPED: u64 = 16 << 20;
const GZIP: &[u8] = &[0x1f, 0x8b];
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    NO_PAD.with_decode_allow_trailing_bits(true),
);

pub fn each(text: &str, mut visit: impl FnMut(Range<usize>, &str)) {
    let is_digit =
        |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_');
    let mut start = 0;
    for run in text.as_bytes().split(|byte| !is_digit(byte)) {
        // Names and hashes are the other long runs, and they have no capitals.
        if run.len() >= SHORTEST && run.iter().any(u8::is_ascii_uppercase) {
            let end = start + run.len();
            let padding = text[end..]
                .bytes()
                .take(2)
                .take_while(|byte| *byte == b'=')
                .count();
            visit(start..end + padding, &decoded(run));
            // A path or a prefix may stand before it.
            let offset = (run.len() + padding) % 4;
            if offset > 0 {
                visit(start..end + padding, &decoded(&run[offset..]));
            }
        }
        start += run.len() + 1;
    }
}

fn decoded(run: &[u8]) -> String {
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    // One digit alone holds no whole byte.
    let length = run.len() - usize::from(run.len() % 4 == 1);
    let digits: Vec<u8> = run[..length].iter().map(standard).collect();
    let mut bytes = LENIENT.decode(digits).unwrap_or_default();
    if bytes.starts_with(GZIP) {
        let mut unzipped = Vec::new();
        // What comes before any damage is searched all the same.
        let _ = flate2::read::GzDecoder::new(&bytes[..])
            .take(MOST_UNZIPPED)
            .read_to_end(&mut unzipped);
        bytes = unzipped;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

//! Bytes into text, as people save it.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Turns UTF-16 that has a byte-order mark into UTF-8, and passes other bytes through. The mark is dropped.
pub(crate) fn reader(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// The same for bytes at hand. Dropping NUL also turns ASCII in any wider form into plain ASCII.
pub(crate) fn narrow(bytes: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(bytes.len());
    reader(bytes)
        .read_to_end(&mut decoded)
        .expect("reading from memory does not fail");
    if decoded.contains(&0) {
        decoded.retain(|byte| *byte != 0);
    }
    decoded
}

/// Text whose lines all end in `\n`. What is not UTF-8 after [`narrow`] is replaced.
pub(crate) fn text(bytes: &[u8]) -> String {
    let bytes = narrow(bytes);
    let text = String::from_utf8_lossy(&bytes);
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn marked_text_is_the_same_in_every_form(text in "[a-z][a-zé 語\n]{0,30}") {
            let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            for bytes in [marked.clone().into(), utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)] {
                prop_assert_eq!(&super::text(&bytes), &text);
            }
        }

        #[test]
        fn ascii_needs_no_mark(text in "[a-z \n]{1,30}") {
            for bytes in [utf16(&text, u16::to_le_bytes), utf16(&text, u16::to_be_bytes)] {
                prop_assert_eq!(&super::text(&bytes), &text);
            }
        }
    }
}

//! Pasted text. An input that starts with `{` is packed as `kernelfit report` would pack it.
#![no_main]

use std::io::Read;

use base64::Engine;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    kernelfit_fuzz::lay_out(&[]);
    let mut text = data.to_vec();
    if data.starts_with(b"{") {
        let mut packed = Vec::new();
        flate2::read::ZlibEncoder::new(data, flate2::Compression::none())
            .read_to_end(&mut packed)
            .unwrap();
        let packed = base64::engine::general_purpose::STANDARD_NO_PAD.encode(packed);
        text = format!("kernelfit-report-v1\n{packed}\nend-of-report").into();
    }
    if let Ok(explanation) = kernelfit::explain(&text[..], None) {
        assert!(
            [&explanation.first]
                .into_iter()
                .chain(&explanation.others)
                .all(|one| !one.findings.is_empty())
        );
    }
});

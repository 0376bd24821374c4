//! GPU names and versions. Letter case and spacing change nothing, and what is printed reads back.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use kernelfit::{ComputeCapability, DriverVersion, Gpu, Platform};

fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let capabilities = |text: &str| Gpu::named(text).ok().map(|gpu| gpu.cc);
    if let Ok(gpu) = Gpu::named(text) {
        assert!(!gpu.cc.is_empty() && gpu.cc.is_sorted() && !gpu.generations().is_empty());
        let retyped = format!(" {}\r\n", text.to_ascii_uppercase().replace(' ', "  "));
        assert_eq!(capabilities(&retyped).as_ref(), Some(&gpu.cc));
        assert_eq!(capabilities(&gpu.name), Some(gpu.cc));
    }
    reads_back::<ComputeCapability>(text);
    reads_back::<DriverVersion>(text);
    reads_back::<Platform>(text);
});

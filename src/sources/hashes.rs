//! The hashes that an index may announce for a file.

use std::io::{self, Read};

use sha2::digest::DynDigest;

use super::cache::hex;

/// The functions that pip or uv knows.
pub(crate) const FUNCTIONS: [&str; 7] = [
    "blake2b", "sha512", "sha384", "sha256", "sha224", "sha1", "md5",
];

/// The hash of what `reader` yields, in hexadecimal. `function` is one of [`FUNCTIONS`].
pub(crate) fn of(function: &str, mut reader: impl Read) -> io::Result<String> {
    let mut digest: Box<dyn DynDigest> = match function {
        "blake2b" => Box::new(blake2::Blake2b256::default()),
        "sha512" => Box::new(sha2::Sha512::default()),
        "sha384" => Box::new(sha2::Sha384::default()),
        "sha256" => Box::new(sha2::Sha256::default()),
        "sha224" => Box::new(sha2::Sha224::default()),
        "sha1" => Box::new(sha1::Sha1::default()),
        "md5" => Box::new(md5::Md5::default()),
        _ => return Err(io::Error::other(format!("{function} is no hash function"))),
    };
    let mut buffer = vec![0; 1 << 17];
    while let len @ 1.. = reader.read(&mut buffer)? {
        digest.update(&buffer[..len]);
    }
    let mut sum = vec![0; digest.output_size()];
    digest
        .finalize_into_reset(&mut sum)
        .map_err(io::Error::other)?;
    Ok(hex(&sum))
}

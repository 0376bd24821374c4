//! A reply's bytes, from a server that may only trickle.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use super::Response;

/// Even a telephone line brings more in this time.
const WINDOW: Duration = Duration::from_secs(20);
const MIN_BYTES_PER_WINDOW: u64 = 20_000;

#[derive(Debug)]
struct Trickle;

impl std::fmt::Display for Trickle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the server sends less than 1 kB a second")
    }
}

impl std::error::Error for Trickle {}

/// Another attempt would only take as long again.
pub(crate) fn is_trickle(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Trickle>())
}

pub(crate) struct Body {
    reader: ureq::BodyReader<'static>,
    /// The time spent in reads, and the bytes that came, since the window began.
    waited: Duration,
    bytes: u64,
}

impl Body {
    pub fn of(response: Response) -> Self {
        Self {
            reader: response.into_body().into_reader(),
            waited: Duration::ZERO,
            bytes: 0,
        }
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.waited >= WINDOW {
            if self.bytes < MIN_BYTES_PER_WINDOW {
                return Err(io::Error::other(Trickle));
            }
            (self.waited, self.bytes) = (Duration::ZERO, 0);
        }
        let start = Instant::now();
        let len = self.reader.read(buffer)?;
        (self.waited, self.bytes) = (self.waited + start.elapsed(), self.bytes + len as u64);
        Ok(len)
    }
}

//! A file on a server that answers range requests, read without a download.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Fetcher, IDENTITY, Link, validator};
use crate::error::{Error, Result};
use crate::sources::http::{self, Body, Response, header, shown};
use crate::sources::zip::Blob;

/// Holds the whole directory of a small wheel.
const TAIL_LEN: u64 = 32 << 10;
/// Most of the time goes to waiting, so there are more streams than cores.
const STREAMS: usize = 6;

/// The first byte and the file's length in `Content-Range: bytes 0-9/100`.
pub(super) fn content_range(response: &Response) -> Option<(u64, u64)> {
    let (range, len) = header(response, "content-range")?
        .strip_prefix("bytes ")?
        .split_once('/')?;
    Some((range.split('-').next()?.parse().ok()?, len.parse().ok()?))
}

/// A file that is read by ranges.
pub(super) struct Ranged<'a> {
    fetcher: &'a Fetcher<'a>,
    link: Link,
    name: String,
    len: u64,
    validator: String,
    tail: Vec<u8>,
    expected: AtomicU64,
    done: AtomicU64,
    failure: OnceLock<Error>,
}

impl<'a> Ranged<'a> {
    /// The end of a zip file lists the checksums of all its members.
    pub fn fingerprint(&self) -> Vec<u8> {
        [
            &self.len.to_le_bytes(),
            self.validator.as_bytes(),
            &self.tail,
        ]
        .concat()
    }

    pub fn new(
        fetcher: &'a Fetcher<'a>,
        link: &Link,
        len: u64,
        mut first: Response,
    ) -> Result<Self> {
        // A drained body frees its connection for the next request.
        let _ = first.body_mut().with_config().limit(16).read_to_vec();
        let validator = validator(&first).unwrap_or_default().to_owned();
        let (expected, done, failure) = Default::default();
        let mut ranged = Self {
            fetcher,
            link: link.clone(),
            name: link.file_name(),
            len,
            validator,
            tail: Vec::new(),
            expected,
            done,
            failure,
        };
        let mut tail = Vec::new();
        let read = Resuming {
            ranged: &ranged,
            left: len.saturating_sub(TAIL_LEN)..len,
            body: None,
        }
        .read_to_end(&mut tail);
        read.map_err(|error| Error::new(error.to_string()))?;
        ranged.tail = tail;
        Ok(ranged)
    }

    fn request(&self, range: &Range<u64>) -> Result<Body> {
        let url = &self.link.url;
        let response = self.fetcher.client.get(
            url,
            &[
                ("Range", &format!("bytes={}-{}", range.start, range.end - 1)),
                IDENTITY,
            ],
        )?;
        match response.status().as_u16() {
            206 if validator(&response)
                .is_some_and(|now| !self.validator.is_empty() && now != self.validator) =>
            {
                Err(Error::of_kind(
                    crate::error::ErrorKind::ChangedWhileRead,
                    format!("{}: it changed while it was read", shown(url)),
                ))
            }
            206 if content_range(&response) == Some((range.start, self.len)) => {
                Ok(Body::of(response))
            }
            200 | 206 => Err(Error::new(format!(
                "{}: the server sent other bytes than were asked for",
                shown(url)
            ))),
            _ => Err(http::refusal(url, &response)),
        }
    }
}

impl Blob for Ranged<'_> {
    fn len(&self) -> u64 {
        self.len
    }

    fn open(&self, range: Range<u64>) -> io::Result<Box<dyn Read + '_>> {
        let tail_start = self.len - self.tail.len() as u64;
        let in_tail = |offset: u64| (offset.clamp(tail_start, self.len) - tail_start) as usize;
        let before = Resuming {
            ranged: self,
            left: range.start..range.end.min(tail_start),
            body: None,
        };
        Ok(Box::new(before.chain(
            &self.tail[in_tail(range.start)..in_tail(range.end)],
        )))
    }

    fn streams(&self) -> usize {
        STREAMS
    }

    fn expect(&self, bytes: u64) {
        self.done.store(0, Ordering::Relaxed);
        self.expected.store(bytes, Ordering::Relaxed);
    }

    fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }
}

/// One range, asked for again from where it broke off.
struct Resuming<'a> {
    ranged: &'a Ranged<'a>,
    left: Range<u64>,
    body: Option<Body>,
}

impl Resuming<'_> {
    fn read_or_resume(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut cause = String::new();
        for attempt in 0..http::ATTEMPTS {
            let mut body = self
                .body
                .take()
                .map_or_else(|| self.ranged.request(&self.left), Ok)?;
            match body.read(buffer) {
                Ok(len @ 1..) => {
                    self.left.start += len as u64;
                    // Only a body that has reported its end gives its connection back.
                    let _ = self.left.is_empty() && body.read(&mut [0]).is_ok();
                    self.body = Some(body);
                    return Ok(len);
                }
                Ok(_) => cause = "the reply ended early".into(),
                Err(error) if http::is_trickle(&error) => {
                    return Err(Error::new(format!(
                        "{}: {error}",
                        shown(&self.ranged.link.url)
                    )));
                }
                Err(error) => cause = error.to_string(),
            }
            http::pause(attempt);
        }
        Err(Error::new(format!(
            "{}: {cause}, after {} attempts",
            shown(&self.ranged.link.url),
            http::ATTEMPTS
        )))
    }
}

impl Read for Resuming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self
            .left
            .end
            .saturating_sub(self.left.start)
            .min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let ranged = self.ranged;
        let len = self
            .read_or_resume(&mut buffer[..wanted])
            .map_err(|error| io::Error::other(ranged.failure.get_or_init(|| error).clone()))?;
        let done = ranged.done.fetch_add(len as u64, Ordering::Relaxed) + len as u64;
        if let expected @ 1.. = ranged.expected.load(Ordering::Relaxed) {
            ranged
                .fetcher
                .options
                .report_progress(&ranged.name, done.min(expected), expected);
        }
        Ok(len)
    }
}

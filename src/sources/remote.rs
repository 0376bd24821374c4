//! Wheels and conda packages on a server: by ranges where it allows them, or else downloaded whole.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};
use url::Url;

use super::bundle::Bundle;
use super::cache::{Cache, fingerprint, hex};
use super::http::{self, Client, Response, header, shown};
use super::target::{archive_bundle, is_conda_name};
use super::wheel::Wheel;
use super::zip::{self, Blob};
use crate::error::{Context, Error, Result};
use crate::model::inventory::Package;
use crate::model::known::file_name;
use crate::{Options, files};

/// Holds the whole directory of a small wheel.
const TAIL_LEN: u64 = 32 << 10;
/// Most of the time goes to waiting, so there are more streams than cores.
const STREAMS: usize = 6;
/// Ranges are of the file itself, not of a compressed transfer.
const IDENTITY: (&str, &str) = ("Accept-Encoding", "identity");

/// A file at an address.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub url: Url,
    pub sha256: Option<String>,
}

impl Link {
    pub fn new(url: Url) -> Self {
        let sha256 =
            url.fragment().and_then(|fragment| fragment.strip_prefix("sha256=")).map(str::to_ascii_lowercase);
        Self { url, sha256 }
    }

    pub fn file_name(&self) -> String {
        file_name(&shown(&self.url)).to_owned()
    }
}

pub(crate) struct Fetcher<'a> {
    pub options: &'a Options,
    pub client: Client,
    pub cache: Cache,
}

/// The first answer from the server.
enum Opening<'a> {
    Ranges(Ranged<'a>),
    Whole(Response),
}

impl<'a> Fetcher<'a> {
    pub fn bundle(&self, link: &Link) -> Result<Bundle<'_>> {
        match http::local_path(&link.url) {
            Some(path) => {
                archive_bundle(path.display().to_string(), File::open(&path).about(path.display())?)
            }
            None => self.finish_opening(link, self.open(link)?),
        }
    }

    /// The inventory of a file, from the cache if the same bytes were read before.
    pub fn inventory(&self, link: &Link) -> Result<Package> {
        const SHELF: &str = "inventories";
        if link.url.scheme() == "file" {
            return self.bundle(link)?.inventory(false);
        }
        let address = shown(&link.url).into_bytes();
        let known_key = link
            .sha256
            .clone()
            .map(String::into_bytes)
            .or_else(|| self.client.offline.then(|| address.clone()));
        if let Some(package) = known_key.as_ref().and_then(|key| self.cache.get(SHELF, key)) {
            return Ok(package);
        }
        let opening = self.open(link)?;
        // Without a hash, the server has to show that the file is still the same.
        let key = known_key.or_else(|| Some([address.as_slice(), &opening.fingerprint()?].concat()));
        if let Some(package) = key.as_ref().and_then(|key| self.cache.get(SHELF, key)) {
            return Ok(package);
        }
        let package = self.finish_opening(link, opening)?.inventory(false)?;
        for key in key.iter().chain([&address]).filter(|_| package.unreadable.is_empty()) {
            self.cache.put(SHELF, key, &package);
        }
        Ok(package)
    }

    fn open(&self, link: &Link) -> Result<Opening<'_>> {
        let whole = || self.get_whole(link).map(Opening::Whole);
        if is_conda_name(&link.file_name()) {
            return whole();
        }
        // Not every server takes a range counted from the end, so the first request learns the length.
        let response = self.client.get(&link.url, &[("Range", "bytes=0-0"), IDENTITY])?;
        match (response.status().as_u16(), content_range(&response)) {
            (206, Some((0, len))) => Ranged::new(self, link, len, response).map(Opening::Ranges),
            (200, _) => Ok(Opening::Whole(response)),
            _ => whole(),
        }
    }

    fn get_whole(&self, link: &Link) -> Result<Response> {
        let response = self.client.get(&link.url, &[IDENTITY])?;
        if response.status() == 200 { Ok(response) } else { Err(http::refusal(&link.url, &response)) }
    }

    fn finish_opening<'s>(&'s self, link: &Link, opening: Opening<'s>) -> Result<Bundle<'s>> {
        let label = shown(&link.url);
        match opening {
            Opening::Ranges(ranged) => Wheel::open(label, Box::new(ranged)).map(Bundle::Wheel),
            Opening::Whole(response) => archive_bundle(label, self.receive(link, response)?),
        }
    }

    /// The whole file on disk. One with a known hash is downloaded only once.
    pub fn keep(&self, link: &Link) -> Result<std::path::PathBuf> {
        if let Some(path) = http::local_path(&link.url) {
            return Ok(path);
        }
        let name =
            Some(link.file_name()).filter(|name| files::stays_inside(name)).unwrap_or_else(|| "file".into());
        let key = link.sha256.clone().unwrap_or_else(|| shown(&link.url));
        let path = self.cache.room("downloads-v1")?.join(fingerprint(&key)).join(name);
        if !path.is_file() || link.sha256.is_none() && !self.client.offline {
            let mut received = self.receive(link, self.get_whole(link)?)?;
            let kept = files::temporary_beside(&path).and_then(|mut file| {
                io::Seek::rewind(&mut received)?;
                io::copy(&mut received, file.as_file_mut())?;
                files::keep_as(file, &path)
            });
            kept.about(path.display())?;
        }
        Ok(path)
    }

    fn receive(&self, link: &Link, mut response: Response) -> Result<File> {
        let label = shown(&link.url);
        for attempt in 1.. {
            let mut file = self.cache.scratch_file().about("a temporary file for the download")?;
            match self.download(link, response, &mut file) {
                Ok(digest) if link.sha256.as_ref().is_none_or(|expected| *expected == digest) => {
                    return Ok(file);
                }
                Ok(digest) => {
                    return Err(Error::new(format!(
                        "{label}: its sha256 is {digest}, which is not the one that was announced"
                    )));
                }
                Err(error) if attempt == http::ATTEMPTS => {
                    return Err(error).about(format_args!("{label}: the download failed {attempt} times"));
                }
                Err(_) => http::pause(attempt),
            }
            response = self.get_whole(link)?;
        }
        unreachable!("the last attempt returns")
    }

    fn download(&self, link: &Link, response: Response, file: &mut File) -> io::Result<String> {
        let (name, total) = (link.file_name(), response.body().content_length().unwrap_or(0));
        let mut body = response.into_body().into_reader();
        let (mut digest, mut done, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 17]);
        while let len @ 1.. = body.read(&mut buffer)? {
            file.write_all(&buffer[..len])?;
            digest.update(&buffer[..len]);
            done += len as u64;
            self.options.report_progress(&name, done, total);
            if done.max(total) > zip::MAX_MEMBER_LEN {
                return Err(io::Error::other("past a size limit: more than 16 GiB"));
            }
        }
        Ok(hex(&digest.finalize()))
    }
}

impl Opening<'_> {
    /// The end of a zip file lists checksums. A whole file has only what the server says about it.
    fn fingerprint(&self) -> Option<Vec<u8>> {
        match self {
            Self::Ranges(ranged) => {
                Some([&ranged.len.to_le_bytes(), ranged.validator.as_bytes(), &ranged.tail].concat())
            }
            Self::Whole(response) => {
                Some(format!("{} {}", validator(response)?, response.body().content_length()?).into_bytes())
            }
        }
    }
}

fn validator(response: &Response) -> Option<&str> {
    header(response, "etag").or_else(|| header(response, "last-modified"))
}

/// The first byte and the file's length in `Content-Range: bytes 0-9/100`.
fn content_range(response: &Response) -> Option<(u64, u64)> {
    let (range, len) = header(response, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split('-').next()?.parse().ok()?, len.parse().ok()?))
}

struct Ranged<'a> {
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
    fn new(fetcher: &'a Fetcher<'a>, link: &Link, len: u64, mut first: Response) -> Result<Self> {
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
        let read = Resuming { ranged: &ranged, left: len.saturating_sub(TAIL_LEN)..len, body: None }
            .read_to_end(&mut tail);
        read.map_err(|error| Error::new(error.to_string()))?;
        ranged.tail = tail;
        Ok(ranged)
    }

    fn request(&self, range: &Range<u64>) -> Result<ureq::BodyReader<'static>> {
        let url = &self.link.url;
        let response = self
            .fetcher
            .client
            .get(url, &[("Range", &format!("bytes={}-{}", range.start, range.end - 1)), IDENTITY])?;
        match response.status().as_u16() {
            206 if content_range(&response) == Some((range.start, self.len)) => {
                Ok(response.into_body().into_reader())
            }
            200 | 206 => {
                Err(Error::new(format!("{}: the server sent other bytes than were asked for", shown(url))))
            }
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
        let before = Resuming { ranged: self, left: range.start..range.end.min(tail_start), body: None };
        Ok(Box::new(before.chain(&self.tail[in_tail(range.start)..in_tail(range.end)])))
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
    body: Option<ureq::BodyReader<'static>>,
}

impl Resuming<'_> {
    fn read_or_resume(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut cause = String::new();
        for attempt in 0..http::ATTEMPTS {
            let mut body = self.body.take().map_or_else(|| self.ranged.request(&self.left), Ok)?;
            match body.read(buffer) {
                Ok(len @ 1..) => {
                    self.left.start += len as u64;
                    // Only a body that has reported its end gives its connection back.
                    let _ = self.left.is_empty() && body.read(&mut [0]).is_ok();
                    self.body = Some(body);
                    return Ok(len);
                }
                Ok(_) => cause = "the reply ended early".into(),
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
        let wanted = self.left.end.saturating_sub(self.left.start).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let ranged = self.ranged;
        let len = self
            .read_or_resume(&mut buffer[..wanted])
            .map_err(|error| io::Error::other(ranged.failure.get_or_init(|| error).clone()))?;
        let done = ranged.done.fetch_add(len as u64, Ordering::Relaxed) + len as u64;
        if let expected @ 1.. = ranged.expected.load(Ordering::Relaxed) {
            ranged.fetcher.options.report_progress(&ranged.name, done.min(expected), expected);
        }
        Ok(len)
    }
}

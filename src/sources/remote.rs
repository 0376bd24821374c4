//! Wheels and conda packages on a server: by ranges where it allows them, or else downloaded whole.

mod ranged;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::{Mutex, PoisonError};

use sha2::{Digest, Sha256};
use url::Url;

use self::ranged::{Ranged, content_range};
use super::bundle::Bundle;
use super::cache::{Cache, digest, fingerprint, hex};
use super::http::{self, Body, Client, Response, header, shown};
use super::target::archive_bundle;
use super::wheel::Wheel;
use super::{hashes, limits};
use crate::error::{Context, Error, ErrorKind, Result};
pub(crate) use crate::model::index_file::Link;
use crate::model::known::file_name;
use crate::model::package::Package;
use crate::model::wheel_name::is_conda_name;
use crate::{Options, files};

/// Ranges are of the file itself, not of a compressed transfer.
const IDENTITY: (&str, &str) = ("Accept-Encoding", "identity");

impl Link {
    pub fn new(url: Url) -> Self {
        let mut link = Self {
            url: url.clone(),
            sha256: None,
            other_hashes: Vec::new(),
            found_at: None,
        };
        for (function, hash) in url
            .fragment()
            .unwrap_or_default()
            .split('&')
            .filter_map(|pair| pair.split_once('='))
        {
            link.announce(function, hash);
        }
        link
    }

    /// Notes a hash that the file must have.
    pub fn announce(&mut self, function: &str, hash: &str) {
        if function == "sha256" {
            self.sha256 = Some(hash.to_ascii_lowercase());
        } else if hashes::FUNCTIONS.contains(&function)
            && (function != "blake2b" || hash.len() == 64)
        {
            // uv's blake2b has 256 bits. No installer checks one of another length.
            self.other_hashes
                .push((function.to_owned(), hash.to_ascii_lowercase()));
        }
    }

    /// Holds a whole copy of the file against the hashes other than its sha256.
    fn check_other_hashes(&self, file: &mut File) -> Result<()> {
        self.other_hashes
            .iter()
            .try_for_each(|(function, hash)| self.check(function, hash, file))
    }

    fn check(&self, function: &str, announced: &str, file: &mut File) -> Result<()> {
        let found = file
            .rewind()
            .and_then(|()| hashes::of(function, &*file))
            .about(shown(&self.url))?;
        if found == announced {
            Ok(())
        } else {
            Err(self.mismatch(function, &found))
        }
    }

    fn mismatch(&self, function: &str, found: &str) -> Error {
        Error::new(format!(
            "{}: its {function} is {found}, which is not the one that was announced",
            shown(&self.url)
        ))
    }

    /// What the cache knows it by. Keys are hashed before they are stored.
    fn key(&self) -> String {
        http::cache_key(&self.url)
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
    Ranges(Box<Ranged<'a>>),
    Whole(Response),
}

impl<'a> Fetcher<'a> {
    pub fn bundle(&self, link: &Link) -> Result<Bundle<'_>> {
        match http::local_path(&link.url) {
            Some(path) => archive_bundle(
                path.display().to_string(),
                files::open(&path).about(path.display())?,
            ),
            None => self.finish_opening(link, self.open(link)?),
        }
    }

    /// The inventory of a file, from the cache if the same bytes were read before.
    pub fn inventory(&self, link: &Link) -> Result<Package> {
        match self.inventory_through(link, || self.open(link)) {
            // The servers of one mirror may also tag the same file differently. One download has one server.
            Err(error) if error.kind() == ErrorKind::ChangedWhileRead => {
                self.inventory_through(link, || self.get_whole(link).map(Opening::Whole))
            }
            result => result,
        }
    }

    fn inventory_through<'s>(
        &'s self,
        link: &Link,
        open: impl FnOnce() -> Result<Opening<'s>>,
    ) -> Result<Package> {
        const SHELF: &str = "inventories";
        if link.url.scheme() == "file" {
            return self.bundle(link)?.inventory(false);
        }
        let address = link.key().into_bytes();
        let digest = link.sha256.clone().map(String::into_bytes);
        let mut at_hand = digest.iter().chain(self.client.offline.then_some(&address));
        if let Some(package) = at_hand.find_map(|key| self.cache.get(SHELF, key)) {
            return Ok(package);
        }
        let opening = open()?;
        // Only a whole download is held against its hash. Otherwise the server has to show that the file is
        // the same.
        let key = digest
            .filter(|_| matches!(opening, Opening::Whole(_)))
            .or_else(|| Some([address.as_slice(), &opening.fingerprint()?].concat()));
        if let Some(package) = key.as_ref().and_then(|key| self.cache.get(SHELF, key)) {
            return Ok(package);
        }
        let is_by_ranges = matches!(opening, Opening::Ranges(_));
        let mut bundle = self.finish_opening(link, opening)?;
        if is_by_ranges && matches!(&bundle, Bundle::Wheel(wheel) if wheel.is_cheaper_whole()) {
            bundle = self.finish_opening(link, Opening::Whole(self.get_whole(link)?))?;
        }
        let package = bundle.inventory(false)?;
        for key in key
            .iter()
            .chain([&address])
            .filter(|_| package.unreadable.is_empty())
        {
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
        let response = self
            .client
            .get(&link.url, &[("Range", "bytes=0-0"), IDENTITY])?;
        match (response.status().as_u16(), content_range(&response)) {
            (206, Some((0, len))) => {
                let opening = Ranged::new(self, link, len, response)
                    .map(Box::new)
                    .map(Opening::Ranges);
                let fingerprint = opening.as_ref().ok().and_then(Opening::fingerprint);
                if has_changed(link, fingerprint) {
                    whole()
                } else {
                    opening
                }
            }
            (200, _) => Ok(Opening::Whole(response)),
            _ => whole(),
        }
    }

    fn get_whole(&self, link: &Link) -> Result<Response> {
        let response = self.client.get(&link.url, &[IDENTITY])?;
        if response.status() == 200 {
            Ok(response)
        } else {
            Err(http::refusal(&link.url, &response))
        }
    }

    fn finish_opening<'s>(&'s self, link: &Link, opening: Opening<'s>) -> Result<Bundle<'s>> {
        let label = shown(&link.url);
        match opening {
            Opening::Ranges(ranged) => Wheel::open(label, ranged).map(Bundle::Wheel),
            Opening::Whole(response) => archive_bundle(label, self.spool(link, response)?),
        }
    }

    /// The file's length, where the server tells it.
    pub fn size(&self, link: &Link) -> Option<u64> {
        const SHELF: &str = "sizes";
        if let Some(path) = http::local_path(&link.url) {
            return Some(path.metadata().ok()?.len());
        }
        let key = link.sha256.clone().unwrap_or_else(|| link.key());
        if let Some(size) = self.cache.get(SHELF, key.as_bytes()) {
            return Some(size);
        }
        let response = self
            .client
            .get(&link.url, &[("Range", "bytes=0-0"), IDENTITY])
            .ok()?;
        let whole = response
            .body()
            .content_length()
            .filter(|_| response.status() == 200);
        let size = content_range(&response).map(|(_, size)| size).or(whole)?;
        self.cache.put(SHELF, key.as_bytes(), &size);
        Some(size)
    }

    /// The file's bytes as they arrive.
    pub fn stream(&self, link: &Link) -> Result<Box<dyn Read>> {
        Ok(match http::local_path(&link.url) {
            Some(path) => Box::new(files::open(&path).about(path.display())?),
            None => Box::new(Body::of(self.get_whole(link)?)),
        })
    }

    fn download_path(&self, link: &Link) -> Result<std::path::PathBuf> {
        let name = Some(link.file_name()).filter(|name| files::stays_inside(name));
        let key = link.sha256.clone().unwrap_or_else(|| link.key());
        let folder = self.cache.room("downloads-v1")?.join(fingerprint(&key));
        Ok(folder.join(name.as_deref().unwrap_or("file")))
    }

    /// Whether the file is on this machine, so that it costs no download.
    pub fn is_at_hand(&self, link: &Link) -> bool {
        link.url.scheme() == "file"
            || link.sha256.is_some() && self.download_path(link).is_ok_and(|path| path.is_file())
    }

    /// The whole file on disk. One with a known hash is downloaded only once.
    pub fn keep(&self, link: &Link) -> Result<std::path::PathBuf> {
        if let Some(path) = http::local_path(&link.url) {
            let mut file = files::open(&path).about(path.display())?;
            link.sha256
                .iter()
                .try_for_each(|hash| link.check("sha256", hash, &mut file))?;
            link.check_other_hashes(&mut file)?;
            return Ok(path);
        }
        let path = self.download_path(link)?;
        let found = files::open(&path).and_then(|file| digest(file, io::sink()));
        if !found.is_ok_and(|(_, found)| {
            link.sha256
                .as_ref()
                .map_or(self.client.offline, |wanted| *wanted == hex(&found))
        }) {
            let mut file = files::temporary_beside(&path).about(path.display())?;
            self.receive(link, self.get_whole(link)?, file.as_file_mut())?
                .about(path.display())?;
            files::keep_as(file, &path).about(path.display())?;
        }
        Ok(path)
    }

    /// A nameless file with the whole download: in the cache, or else in the system's temporary folder.
    fn spool(&self, link: &Link, response: Response) -> Result<File> {
        let mut file = self.cache.scratch_file().about(self.cache.scratch_name())?;
        if self.receive(link, response, &mut file)?.is_err() {
            let folder = std::env::temp_dir();
            file = tempfile::tempfile().about(folder.display())?;
            self.receive(link, self.get_whole(link)?, &mut file)?
                .about(folder.display())?;
        }
        Ok(file)
    }

    /// The inner error is the disk's, and the outer one the server's.
    fn receive(
        &self,
        link: &Link,
        mut response: Response,
        file: &mut File,
    ) -> Result<io::Result<()>> {
        let label = shown(&link.url);
        for attempt in 1.. {
            match self.download(link, response, file) {
                Ok(Err(error)) => return Ok(Err(error)),
                Ok(Ok(digest))
                    if link
                        .sha256
                        .as_ref()
                        .is_none_or(|expected| *expected == digest) =>
                {
                    break;
                }
                Ok(Ok(digest)) => return Err(link.mismatch("sha256", &digest)),
                Err(error)
                    if error.kind() == io::ErrorKind::FileTooLarge || http::is_trickle(&error) =>
                {
                    return Err(error).about(label);
                }
                Err(error) if attempt == http::ATTEMPTS => {
                    return Err(error)
                        .about(format_args!("{label}: the download failed {attempt} times"));
                }
                Err(_) => http::pause(attempt),
            }
            response = self.get_whole(link)?;
        }
        link.check_other_hashes(file)?;
        Ok(Ok(()))
    }

    fn download(
        &self,
        link: &Link,
        response: Response,
        file: &mut File,
    ) -> io::Result<io::Result<String>> {
        if let Err(error) = file.set_len(0).and_then(|()| file.rewind()) {
            return Ok(Err(error));
        }
        let name = link.file_name();
        let total = response.body().content_length().unwrap_or(0);
        let mut body = Body::of(response);
        let mut digest = Sha256::new();
        let mut done = 0;
        let mut buffer = vec![0; 1 << 17];
        while let len @ 1.. = body.read(&mut buffer)? {
            if let Err(error) = file.write_all(&buffer[..len]) {
                return Ok(Err(error));
            }
            digest.update(&buffer[..len]);
            done += len as u64;
            self.options.report_progress(&name, done, total);
            if done.max(total) > limits::MAX_MEMBER_LEN {
                return Err(limits::exceeded("more than 16 GiB"));
            }
        }
        Ok(Ok(hex(&digest.finalize())))
    }
}

impl Opening<'_> {
    /// A whole file has only what the server says about it.
    fn fingerprint(&self) -> Option<Vec<u8>> {
        match self {
            Self::Ranges(ranged) => Some(ranged.fingerprint()),
            Self::Whole(response) => Some(
                format!(
                    "{} {}",
                    validator(response)?,
                    response.body().content_length()?
                )
                .into_bytes(),
            ),
        }
    }
}

fn validator(response: &Response) -> Option<&str> {
    header(response, "etag").or_else(|| header(response, "last-modified"))
}

/// Whether the server now shows another file than it did earlier in this run, as when the metadata was read.
/// Then only a whole download, which is held against its hash, can be trusted.
fn has_changed(link: &Link, fingerprint: Option<Vec<u8>>) -> bool {
    static FIRST_SEEN: Mutex<BTreeMap<String, Option<Vec<u8>>>> = Mutex::new(BTreeMap::new());
    let mut seen = FIRST_SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    *seen
        .entry(link.key())
        .or_insert_with(|| fingerprint.clone())
        != fingerprint
}

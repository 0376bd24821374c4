//! Wheels, read in place: nothing is extracted.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::bundle::{self, Content, Visited, Visitor};
use super::metadata;
use super::zip::{self, Blob, Member};
use crate::error::{Context, Result};
use crate::files;
use crate::model::package::Package;
use crate::model::wheel_name::WheelName;

pub(crate) struct Wheel<'a> {
    /// Its path or address, for messages.
    pub label: String,
    pub blob: Box<dyn Blob + 'a>,
    pub members: Vec<Member>,
}

impl<'a> Wheel<'a> {
    pub fn open(label: String, blob: Box<dyn Blob + 'a>) -> Result<Self> {
        let members = zip::members(&*blob)
            .about(&label)
            .map_err(|error| blob.failure().unwrap_or(error))?;
        Ok(Self {
            label,
            blob,
            members,
        })
    }

    pub fn at(path: &std::path::Path) -> Result<Self> {
        let blob = files::open(path)
            .and_then(zip::LocalFile::new)
            .about(path.display())?;
        Self::open(path.display().to_string(), Box::new(blob))
    }

    pub fn is_conda_package(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.path.starts_with("pkg-") && member.path.ends_with(".tar.zst"))
    }

    pub fn text(&self, wanted: impl Fn(&str) -> bool) -> Result<Option<String>> {
        let Some(member) = self.members.iter().find(|member| wanted(&member.path)) else {
            return Ok(None);
        };
        let bytes = member
            .open(&*self.blob)
            .and_then(files::read_limited)
            .about(format_args!("{}: {}", self.label, member.path));
        Ok(Some(crate::decode::text(
            &bytes.map_err(|error| self.blob.failure().unwrap_or(error))?,
        )))
    }

    /// The text of a file in its `.dist-info` folder.
    pub fn info(&self, name: &str) -> Result<Option<String>> {
        self.text(|path| info_name(path) == Some(name))
    }

    /// Reads every member against its checksum.
    pub fn verify(&self) -> Result<()> {
        let results = in_parallel(&self.members, &*self.blob, |member| {
            let read = member
                .open(&*self.blob)
                .and_then(|mut reader| std::io::copy(&mut reader, &mut std::io::sink()));
            read.map(drop)
                .about(format_args!("{}: {}", self.label, member.path))
        });
        results.into_iter().collect()
    }

    pub fn describe(&self) -> Result<Package> {
        let file_name = crate::model::known::file_name(&self.label);
        let named = WheelName::parse(file_name);
        let mut package = metadata::package(&self.info("METADATA")?.unwrap_or_default());
        if package.name.is_empty() {
            package.name = named
                .as_ref()
                .map_or(file_name, |named| &named.name)
                .to_owned();
            package.version = named.as_ref().map(|named| named.version.to_string());
        }
        let tags = named.map(|named| format!("Tag: {}", named.platform));
        package.published = metadata::is_published(&package, &tags.unwrap_or_default());
        package.retargeted =
            metadata::retargeting_methods(&self.info(metadata::RECORD_NAME)?.unwrap_or_default());
        if let Some(file) = metadata::version_file(&package) {
            metadata::apply_version_file(
                &mut package,
                &self.text(|path| path == file)?.unwrap_or_default(),
            );
        }
        Ok(package)
    }

    /// Whether one download beats a request for each member that has to be looked into.
    pub fn is_cheaper_whole(&self) -> bool {
        /// About what arrives in the time that one request takes.
        const BYTES_PER_REQUEST: u64 = 1 << 20;
        const FEW_REQUESTS: u64 = 32;
        let looked_into = self
            .members
            .iter()
            .filter(|member| bundle::worth_opening(&member.path, Some(member.len)));
        let requests = looked_into.count() as u64;
        requests > FEW_REQUESTS && requests * BYTES_PER_REQUEST > self.blob.len() / 2
    }

    pub fn visit<T: Send>(&self, visitor: &Visitor<T>) -> Result<Visited<T>> {
        let blob = &*self.blob;
        let candidates: Vec<_> = self
            .members
            .iter()
            .filter(|member| bundle::worth_opening(&member.path, Some(member.len)))
            .collect();
        let mut recognised = in_parallel(&candidates, blob, |&member| {
            let head = member.head(blob, bundle::HEAD_LEN).map_err(Into::into);
            (
                member,
                head.and_then(|head| bundle::recognise(&member.path, &head)),
            )
        });
        recognised.retain(|(_, recognised)| !matches!(recognised, Ok(false)));
        let (mut wanted, damaged): (Vec<_>, Vec<_>) = recognised
            .into_iter()
            .partition(|(_, recognised)| recognised.is_ok());

        // The largest member decides how long it takes, so it starts first.
        wanted.sort_by_key(|(member, _)| std::cmp::Reverse(member.len));
        blob.expect(
            wanted
                .iter()
                .map(|(member, _)| member.place.end - member.place.start)
                .sum(),
        );
        let mut visited = in_parallel(&wanted, blob, |(member, _)| {
            (
                member.path.clone(),
                visitor(
                    &member.path,
                    Content::Stream {
                        open: &|| member.open(blob),
                        len: member.len,
                    },
                ),
            )
        });
        visited.extend(
            damaged
                .into_iter()
                .filter_map(|(member, cause)| Some((member.path.clone(), Err(cause.err()?)))),
        );
        visited.sort_by(|a, b| a.0.cmp(&b.0));
        blob.failure().map_or(Ok(visited), Err)
    }
}

/// The name of a member that lies in the `.dist-info` folder.
pub(crate) fn info_name(path: &str) -> Option<&str> {
    path.split_once('/')
        .filter(|(folder, _)| folder.ends_with(".dist-info"))
        .map(|(_, file)| file)
}

/// Starts the items in order, which a work-stealing pool would not, and stops when the transport fails.
fn in_parallel<I: Sync, T: Send>(
    items: &[I],
    blob: &dyn Blob,
    work: impl Fn(&I) -> T + Sync,
) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take = || {
        items
            .get(next.fetch_add(1, Ordering::Relaxed))
            .filter(|_| blob.failure().is_none())
    };
    std::thread::scope(|scope| {
        let worker = || std::iter::from_fn(take).map(&work).collect::<Vec<_>>();
        let workers: Vec<_> = (0..blob.streams().min(items.len()))
            .map(|_| scope.spawn(worker))
            .collect();
        workers
            .into_iter()
            .flat_map(|worker| {
                worker
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}

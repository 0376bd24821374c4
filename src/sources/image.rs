//! Container images: `docker save` and OCI archives, OCI layouts, registries, and Apptainer's images.
//!
//! An archive may list its layers after them, and may come through a pipe. So every layer is scanned as it
//! passes, and the results are stacked afterwards. Nothing is extracted.

#[cfg(not(target_family = "wasm"))]
mod apptainer;
mod ends;
mod layer;
mod login;
mod manifest;
mod packages;
mod pull;
pub(crate) mod registry;
mod tree;
mod view;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use self::layer::Layer;
use self::manifest::Manifest;
use self::tree::Tree;
use super::bundle::{self, Visited, Visitor};
use super::cache::Cache;
use super::limits::{Budget, Watched, each_in_tar, exceeded};
use crate::error::{Context, Error, Result};
use crate::model::installation::Installation;
use crate::{Options, Platform, files};

/// Manifests and configurations are far smaller.
const MAX_DOCUMENT_LEN: u64 = 4 << 20;
const MAX_UNPACKED_LEN: u64 = 256 << 30;
const MAX_BLOBS: usize = 10_000;

pub(crate) enum Image {
    Archive(PathBuf),
    Layout(PathBuf),
    Piped,
    Registry(registry::Reference),
    /// A SIF file or a sandbox folder.
    #[cfg(not(target_family = "wasm"))]
    Apptainer(PathBuf),
}

/// Opens a stream again from its start, if it can be.
type Opener<'a> = dyn Fn() -> io::Result<Box<dyn Read + 'a>> + 'a;

/// Unpacks gzip or zstd, and passes anything else through.
fn unpacked<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let head = bundle::read_head(&mut reader)?;
    let start: Vec<_> = head.iter().copied().take(4).collect();
    let whole = BufReader::with_capacity(1 << 17, io::Cursor::new(head).chain(reader));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::with_buffer(whole)?),
        _ => Box::new(whole),
    })
}

fn after<'a>(
    mut reader: Box<dyn Read + 'a>,
    skipped: u64,
    len: u64,
) -> io::Result<Box<dyn Read + 'a>> {
    io::copy(&mut (&mut reader).take(skipped), &mut io::sink())?;
    Ok(Box::new(reader.take(len)))
}

impl Image {
    /// An OCI layout, an unpacked archive, a tar file, packed or not, or one of Apptainer's.
    pub fn at(path: &Path) -> Option<Self> {
        #[cfg(not(target_family = "wasm"))]
        if apptainer::is_sandbox(path)
            || path.extension().is_some_and(|suffix| suffix == "sif") && path.is_file()
            || File::open(path)
                .and_then(bundle::read_head)
                .is_ok_and(|head| apptainer::is_image(&head))
        {
            return Some(Self::Apptainer(path.to_owned()));
        }
        if path.is_dir() {
            let lists_layers = |text: String| {
                text.contains("\"Layers\"")
                    || text.contains("\"layers\"") && text.contains("\"schemaVersion\"")
            };
            let is_image = path.join("oci-layout").is_file()
                || files::read_text(&path.join("manifest.json")).is_ok_and(lists_layers);
            return is_image.then(|| Self::Layout(path.to_owned()));
        }
        let head = File::open(path)
            .and_then(unpacked)
            .and_then(bundle::read_head)
            .ok()?;
        (head.get(257..262)? == b"ustar").then(|| Self::Archive(path.to_owned()))
    }

    fn label(&self) -> String {
        match self {
            Self::Archive(path) | Self::Layout(path) => path.display().to_string(),
            Self::Piped => "standard input".to_owned(),
            Self::Registry(reference) => reference.to_string(),
            #[cfg(not(target_family = "wasm"))]
            Self::Apptainer(path) => path.display().to_string(),
        }
    }

    /// One for each Python environment of each image, and one for its other programs.
    pub fn installations(&self, options: &Options) -> Result<Vec<Installation>> {
        let trees = self.read(
            &|path, content| bundle::scan(path, &content, false),
            &pull::Cached(Cache::new(options)),
            options,
        )?;
        let are_several = trees.len() > 1;
        let mut all = Vec::new();
        for (manifest, tree) in trees {
            let label = if are_several {
                format!("{} ({})", self.label(), manifest.name)
            } else {
                self.label()
            };
            all.extend(packages::installations(tree, &manifest, &label)?);
        }
        Ok(all)
    }

    /// What `visitor` made of each file that is there once the layers are stacked.
    pub fn visit<T: Send + Clone>(
        &self,
        visitor: &Visitor<T>,
        options: &Options,
    ) -> Result<Visited<T>> {
        let trees = self.read(visitor, &pull::Uncached, options)?;
        let scanned = trees.iter().flat_map(|(_, tree)| tree.scanned());
        Ok(scanned
            .map(|(path, result)| {
                (
                    format!("/{path}"),
                    result
                        .clone()
                        .map_err(|file| io::Error::other(file.cause).into()),
                )
            })
            .collect())
    }

    fn read<T: Send + Clone>(
        &self,
        visitor: &Visitor<T>,
        shelf: &dyn pull::Shelf<T>,
        options: &Options,
    ) -> Result<Vec<(Manifest, Tree<T>)>> {
        let platform = options.platform.unwrap_or(Platform::host());
        let budget = &if matches!(self, Self::Piped | Self::Registry(_)) {
            Budget::piped(MAX_UNPACKED_LEN)
        } else {
            Budget::new(0, MAX_UNPACKED_LEN)
        };
        let read = match self {
            #[cfg(not(target_family = "wasm"))]
            Self::Apptainer(path) => {
                let read = match path.is_dir() {
                    true => apptainer::read_sandbox(path, visitor),
                    false => apptainer::read_file(path, budget, visitor),
                };
                return Ok(vec![read.about(self.label())?]);
            }
            Self::Registry(reference) => pull::read(reference, budget, visitor, shelf, options),
            Self::Layout(folder) => read_layout(folder, budget, visitor, platform),
            Self::Archive(path) => {
                budget.earn(path.metadata().about(self.label())?.len());
                read_archive(
                    &|| File::open(path).and_then(unpacked),
                    budget,
                    visitor,
                    platform,
                )
            }
            Self::Piped => {
                let is_spent = std::cell::Cell::new(false);
                let open = || match is_spent.replace(true) {
                    false => unpacked(Watched(io::stdin(), |bytes: &[u8]| {
                        budget.earn(bytes.len() as u64);
                        Ok(())
                    })),
                    true => Err(io::Error::new(
                        io::ErrorKind::NotSeekable,
                        "it takes a second pass, which a pipe does not allow; save the image to a file",
                    )),
                };
                read_archive(&open, budget, visitor, platform)
            }
        };
        let (manifests, layers) = read.about(self.label())?;
        let stack = |manifest: Manifest| {
            let mut tree = Tree::default();
            for (number, (name, digest)) in (1..).zip(&manifest.layers) {
                // docker stores a repeated layer once, so a layer is found by what it holds.
                let cause = match (
                    layers
                        .values()
                        .flatten()
                        .find(|layer| layer.digest == *digest),
                    layers.get(name),
                ) {
                    (Some(layer), _) => {
                        tree.add(layer);
                        continue;
                    }
                    (_, Some(Err(error))) => format!("is {}", damage(error)),
                    (_, Some(Ok(_))) => "is corrupt: it does not match its digest".to_owned(),
                    (_, None) => "is missing".to_owned(),
                };
                return Err(Error::new(format!(
                    "{}: layer {number} of {} ({name}) {cause}",
                    self.label(),
                    manifest.layers.len()
                )));
            }
            Ok((manifest, tree))
        };
        manifests.into_iter().map(stack).collect()
    }
}

type Parts<T> = (Vec<Manifest>, HashMap<String, io::Result<Layer<T>>>);

fn read_layout<T: Send>(
    folder: &Path,
    budget: &Budget,
    visitor: &Visitor<T>,
    platform: Platform,
) -> Result<Parts<T>> {
    let open = |name: &str| {
        Some(folder.join(name))
            .filter(|path| files::stays_inside(name) && path.is_file())
            .map(File::open)
    };
    let document = |name: &str| {
        open(name)?
            .and_then(|file| files::read_limited(file.take(MAX_DOCUMENT_LEN)))
            .ok()
    };
    let manifests = manifest::all(&document, platform)?;
    let names: std::collections::BTreeSet<_> = manifests
        .iter()
        .flat_map(|manifest| &manifest.layers)
        .map(|(name, _)| name.clone())
        .collect();
    names
        .iter()
        .filter_map(|name| open(name)?.ok()?.metadata().ok())
        .for_each(|data| budget.earn(data.len()));
    let layer = |name: String| {
        let again = || {
            open(&name)
                .unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()))
                .and_then(unpacked)
        };
        let layer =
            open(&name)?.and_then(|file| Layer::read(unpacked(file)?, budget, &again, visitor));
        Some((name.clone(), layer))
    };
    Ok((
        manifests,
        Vec::from_iter(names)
            .into_par_iter()
            .with_max_len(1)
            .filter_map(layer)
            .collect(),
    ))
}

fn damage(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::FileTooLarge => error.to_string(),
        io::ErrorKind::ConnectionAborted => format!("not to be had: {error}"),
        _ => format!("cut short or corrupt: {error}"),
    }
}

fn read_archive<'a, T: Send>(
    open: &Opener<'a>,
    budget: &Budget,
    visitor: &Visitor<T>,
    platform: Platform,
) -> Result<Parts<T>> {
    let mut documents = HashMap::new();
    let mut layers = HashMap::new();
    let mut documents_len = 0;
    let read = open().and_then(|reader| {
        each_in_tar(reader, budget, |entry| {
            let name = layer::normalised(&entry.path_bytes());
            let start = entry.raw_file_position();
            let len = entry.size();
            let mut head = bundle::read_head(&mut *entry)?;
            let is_document = matches!(head.trim_ascii_start(), [b'{' | b'[', ..]);
            if is_document && len <= MAX_DOCUMENT_LEN && head.get(257..262) != Some(b"ustar") {
                documents_len += len;
                entry.read_to_end(&mut head)?;
                documents.insert(name, head);
            } else if entry.header().entry_type().is_file()
                && (name.starts_with("blobs/") || name.ends_with(".tar") || name.contains(".tar."))
            {
                let again = || unpacked(after(open()?, start, len)?);
                let content = unpacked(head.as_slice().chain(entry));
                layers.insert(
                    name,
                    content.and_then(|content| Layer::read(content, budget, &again, visitor)),
                );
            }
            if documents.len() + layers.len() > MAX_BLOBS || documents_len > files::MAX_TEXT_LEN {
                return Err(exceeded(format_args!(
                    "more than {MAX_BLOBS} parts, or 128 MiB of manifests"
                )));
            }
            Ok(())
        })
    });
    read.map_err(|error| Error::new(format!("the image's archive is {}", damage(&error))))?;
    Ok((
        manifest::all(&|name| documents.get(name).cloned(), platform)?,
        layers,
    ))
}

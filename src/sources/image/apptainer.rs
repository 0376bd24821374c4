//! Apptainer's and Singularity's images: a SIF file, a bare SquashFS, or a sandbox folder. Each is one layer.
//!
//! A SIF file is a header, a table of descriptors, and the objects that those describe. One of them is the SquashFS
//! with the image's files, which is read in place.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use backhand::v4::inode::InodeInner;
use backhand::{FilesystemReader, InnerNode, Squashfs, SquashfsFileReader};
use kernelfit_fatbin::ReadAt;
use rayon::prelude::*;

use super::layer::{Held, Layer, Node, VARIABLES_FOLDER, normalised};
use super::manifest::Manifest;
use super::tree::Tree;
use crate::Platform;
use crate::error::{Context, Error, Result};
use crate::machine::script;
use crate::sources::bundle::{self, Visitor};
use crate::sources::limits::{Budget, Watched};

/// It follows a line of 32 bytes that lets the file be run.
const SIF_MAGIC: (usize, &[u8]) = (32, b"SIF_MAGIC\0");
const SQUASHFS_MAGIC: &[u8] = b"hsqs";
const HEADER_LEN: usize = 128;
const DESCRIPTOR_LEN: u64 = 585;
/// Apptainer makes room for 48.
const MAX_DESCRIPTORS: u64 = 4096;
const PARTITION: u32 = 0x4004;
const SQUASHFS: u32 = 1;
const ENCRYPTED: u32 = 5;
const PRIMARY_SYSTEM: u32 = 2;
const OVERLAY: u32 = 4;
/// Apptainer's own scripts, which only add the host's driver and what its flags ask for.
const OWN_SCRIPTS: [&str; 4] = [
    "94-appsbase.sh",
    "95-apps.sh",
    "99-base.sh",
    "99-runtimevars.sh",
];
/// The reader keeps every block of small files that it has unpacked, so a new one takes over after this many bytes.
const MAX_SMALL_FILES_LEN: u64 = 128 << 20;

pub(super) fn is_image(head: &[u8]) -> bool {
    let is_sif = head
        .get(SIF_MAGIC.0..)
        .is_some_and(|rest| rest.starts_with(SIF_MAGIC.1));
    // Singularity 2 put the same line before a bare SquashFS.
    is_sif
        || head.starts_with(SQUASHFS_MAGIC)
        || head.starts_with(b"#!/usr/bin/env run-singularity")
}

pub(super) fn is_sandbox(folder: &Path) -> bool {
    folder.join(VARIABLES_FOLDER).is_dir()
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N]
        .try_into()
        .expect("the record has been read whole")
}

/// Where the files start, and their platform if the file says.
fn partition(file: &File) -> Result<(u64, Option<Platform>)> {
    let cut_short = |_| Error::new("the image is cut short");
    let mut header = [0; HEADER_LEN];
    file.read_exact_at(&mut header, 0).map_err(cut_short)?;
    if !header[SIF_MAGIC.0..].starts_with(SIF_MAGIC.1) {
        let start = memchr::memmem::find(&header, SQUASHFS_MAGIC).ok_or_else(|| {
            Error::new("the image is damaged, or is one of Singularity 2 with an ext3 file system")
        })?;
        return Ok((start as u64, None));
    }
    let count = u64::from_le_bytes(number(&header, 88));
    let table = u64::from_le_bytes(number(&header, 96));
    let mut found = None;
    for place in 0..count.min(MAX_DESCRIPTORS) {
        let mut descriptor = [0; DESCRIPTOR_LEN as usize];
        file.read_exact_at(
            &mut descriptor,
            table.saturating_add(place * DESCRIPTOR_LEN),
        )
        .map_err(cut_short)?;
        let is_used = descriptor[4] != 0;
        if !is_used || u32::from_le_bytes(number(&descriptor, 0)) != PARTITION {
            continue;
        }
        let start = u64::from_le_bytes(number(&descriptor, 17));
        let len = u64::from_le_bytes(number(&descriptor, 25));
        let system = u32::from_le_bytes(number(&descriptor, 201));
        let role = u32::from_le_bytes(number(&descriptor, 205));
        let hint =
            "make a folder of it with `apptainer build --sandbox FOLDER IMAGE`, and check that";
        match (role, system) {
            (OVERLAY, _) => {
                let error = Error::new(
                    "the image has an overlay, which may change any of its files and is not read",
                );
                return Err(
                    error.with_hint("run kernelfit inside it: apptainer exec --nv IMAGE kernelfit")
                );
            }
            (PRIMARY_SYSTEM, ENCRYPTED) => {
                return Err(Error::new("the image is encrypted").with_hint(hint));
            }
            (PRIMARY_SYSTEM, SQUASHFS)
                if start.saturating_add(len) > file.size().about("its size")? =>
            {
                return Err(Error::new(
                    "the image is cut short: its files end after it does",
                ));
            }
            (PRIMARY_SYSTEM, SQUASHFS) => {
                let platform = match &descriptor[209..211] {
                    b"02" => Some(Platform::LinuxX86_64),
                    b"04" => Some(Platform::LinuxAarch64),
                    _ => None,
                };
                found = Some((start, platform));
            }
            _ => {}
        }
    }
    found.ok_or_else(|| {
        Error::new("the image has no SquashFS with a system's files: it is damaged, or holds data or OCI layers")
    })
}

fn damage(error: impl std::fmt::Display) -> Error {
    Error::new(format!(
        "the image is cut short, corrupt, or packed with LZO: {error}"
    ))
}

fn open(path: &Path, start: u64) -> Result<FilesystemReader<'static>> {
    let file = BufReader::new(File::open(path).map_err(damage)?);
    let tables = Squashfs::from_reader_with_offset(file, start).map_err(damage)?;
    // Each folder has a listing of its own, and the reader trusts their sizes. Each counts three bytes for . and ..
    let mut listed_len = 0;
    for inode in tables.inodes.values() {
        listed_len += match &inode.inner {
            InodeInner::BasicDirectory(folder) => u64::from(folder.file_size).saturating_sub(3),
            InodeInner::ExtendedDirectory(folder) => u64::from(folder.file_size).saturating_sub(3),
            _ => 0,
        };
    }
    if listed_len > tables.dir_blocks.1.len() as u64 {
        return Err(damage("its folders list more than its tables hold"));
    }
    tables.into_filesystem_reader().map_err(damage)
}

pub(super) fn read_file<T: Send + Clone>(
    path: &Path,
    budget: &Budget,
    visitor: &Visitor<T>,
) -> Result<(Manifest, Tree<T>)> {
    let file = File::open(path).map_err(damage)?;
    budget.earn(file.size().map_err(damage)?);
    let (start, platform) = partition(&file)?;
    let held = Held::default();
    let mut nodes = Vec::new();
    loop {
        let system = open(path, start)?;
        let mut small_len = 0;
        let mut batch = Vec::new();
        for entry in system.files().skip(nodes.len()) {
            if small_len > MAX_SMALL_FILES_LEN {
                break;
            }
            if let InnerNode::File(file) = &entry.inner {
                small_len += file.file_len() as u64 % u64::from(system.block_size.max(1));
            }
            batch.push(entry);
        }
        let read = |entry: &backhand::Node<SquashfsFileReader>| {
            let path = normalised(
                entry
                    .fullpath
                    .to_string_lossy()
                    .replace('\\', "/")
                    .as_bytes(),
            );
            let node = node_of(&path, &entry.inner, &system, &held, budget, visitor)?;
            held.weigh(&node);
            Ok((path, node))
        };
        let read: io::Result<Vec<_>> = batch.into_par_iter().with_max_len(64).map(read).collect();
        nodes.extend(
            read.map_err(|error| Error::new(format!("the image is {}", super::damage(&error))))?,
        );
        if small_len <= MAX_SMALL_FILES_LEN {
            return Ok(stacked(nodes, platform));
        }
    }
}

fn node_of<T>(
    path: &str,
    entry: &InnerNode<SquashfsFileReader>,
    system: &FilesystemReader,
    held: &Held,
    budget: &Budget,
    visitor: &Visitor<T>,
) -> io::Result<Node<T>> {
    match entry {
        InnerNode::File(file) => {
            let len = file.file_len() as u64;
            held.count(path, 0, len)?;
            let open = || -> io::Result<Box<dyn Read>> {
                let content = system
                    .file(file)
                    .reader_checked()
                    .map_err(io::Error::other)?;
                Ok(Box::new(Watched(content, |bytes: &[u8]| {
                    budget.spend(bytes.len() as u64)
                })))
            };
            Node::of_file(path, open()?, len, &open, visitor)
        }
        InnerNode::Symlink(link) => {
            let target = link.link.to_string_lossy().into_owned();
            held.count(path, target.len(), 0)
                .map(|()| Node::Link(target))
        }
        InnerNode::Dir(_) => held.count(path, 0, 0).map(|()| Node::Folder),
        _ => held.count(path, 0, 0).map(|()| Node::Other),
    }
}

/// Links are never followed on this machine: an absolute one means the image's own root.
pub(super) fn read_sandbox<T: Send + Clone>(
    folder: &Path,
    visitor: &Visitor<T>,
) -> Result<(Manifest, Tree<T>)> {
    let held = Held::default();
    let read = |entry: walkdir::DirEntry| -> io::Result<(String, Node<T>)> {
        let inside = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        let path = normalised(inside.to_string_lossy().replace('\\', "/").as_bytes());
        let len = entry.metadata()?.len();
        held.count(&path, 0, len)?;
        let kind = entry.file_type();
        let open = || -> io::Result<Box<dyn Read>> { Ok(Box::new(File::open(entry.path())?)) };
        let node = if kind.is_dir() {
            Node::Folder
        } else if kind.is_symlink() {
            Node::Link(entry.path().read_link()?.to_string_lossy().into_owned())
        } else if !kind.is_file() {
            Node::Other
        } else {
            match open() {
                Ok(content) => Node::of_file(&path, content, len, &open, visitor)?,
                // A sandbox has files that only root may read, such as etc/shadow.
                Err(_) if !bundle::is_named_like_code(&path) => Node::Other,
                Err(error) => return Err(io::Error::new(error.kind(), format!("{path}: {error}"))),
            }
        };
        held.weigh(&node);
        Ok((path, node))
    };
    // The same goes for folders, and the job that runs the image could not enter them either.
    let entries: Vec<_> = walkdir::WalkDir::new(folder)
        .into_iter()
        .flatten()
        .collect();
    let nodes: io::Result<Vec<_>> = entries.into_par_iter().with_max_len(64).map(read).collect();
    Ok(stacked(
        nodes.map_err(|error| Error::new(error.to_string()))?,
        None,
    ))
}

fn stacked<T: Clone>(
    nodes: Vec<(String, Node<T>)>,
    platform: Option<Platform>,
) -> (Manifest, Tree<T>) {
    let mut tree = Tree::default();
    tree.add(&Layer {
        digest: String::new(),
        deleted: Vec::new(),
        nodes,
    });
    let mut variables = Vec::new();
    // They run in the order of their names.
    for (path, node) in tree.under(VARIABLES_FOLDER) {
        let name = crate::model::known::file_name(path);
        if let (Node::Kept(text), true) =
            (node, name.ends_with(".sh") && !OWN_SCRIPTS.contains(&name))
        {
            script::apply(&crate::decode::text(text), &mut variables);
        }
    }
    let manifest = Manifest {
        name: String::new(),
        layers: Vec::new(),
        variables,
        platform,
        is_apptainer_s: true,
    };
    (manifest, tree)
}

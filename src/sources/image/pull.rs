//! Reads the layers of an image in a registry, a few at a time, and keeps what each holds for the next tag.

use std::io;

use rayon::prelude::*;

use super::layer::{Layer, Node};
use super::registry::{Reference, Registry};
use super::{Parts, unpacked};
use crate::error::{Context, Result};
use crate::model::package::Damage;
use crate::sources::bundle::{Scanned, Visitor};
use crate::sources::cache::Cache;
use crate::sources::limits::{Budget, Watched};
use crate::{Options, Platform};

/// Each holds up to 64 MB of the file that it is scanning.
const LAYERS_AT_A_TIME: usize = 3;
const SHELF: &str = "layers";

/// Where layers are kept, by the digest of their unpacked content.
pub(super) trait Shelf<T>: Sync {
    fn get(&self, _digest: &str) -> Option<Layer<T>> {
        None
    }

    fn put(&self, _layer: &Layer<T>) {}
}

pub(super) struct Uncached;

impl<T> Shelf<T> for Uncached {}

pub(super) struct Cached(pub Cache);

impl Shelf<Scanned> for Cached {
    fn get(&self, digest: &str) -> Option<Layer<Scanned>> {
        self.0.get(SHELF, digest.as_bytes())
    }

    fn put(&self, layer: &Layer<Scanned>) {
        // A file that the network has kept from being read may be sound.
        let is_in_doubt = |node: &Node<Scanned>| matches!(node, Node::Scanned { result: Err(file), .. } if file.damage == Damage::Other);
        if !layer.nodes.iter().any(|(_, node)| is_in_doubt(node)) {
            self.0.put(SHELF, layer.digest.as_bytes(), layer);
        }
    }
}

pub(super) fn read<T: Send>(
    reference: &Reference,
    budget: &Budget,
    visitor: &Visitor<T>,
    shelf: &dyn Shelf<T>,
    options: &Options,
) -> Result<Parts<T>> {
    let registry = Registry::open(reference, options)?;
    let (manifest, sizes) = registry.manifest(options.platform.unwrap_or(Platform::host()))?;
    let mut wanted: Vec<_> = sizes.into_iter().zip(&manifest.layers).collect();
    // The largest takes longest, so it starts first.
    wanted.sort_by(|a, b| b.cmp(a));
    wanted.dedup();

    let layer =
        |(size, (blob, content)): (u64, &(String, String))| -> (String, io::Result<Layer<T>>) {
            if let Some(layer) = shelf.get(content) {
                return (blob.clone(), Ok(layer));
            }
            let name = format!("layer {}", &blob["sha256:".len()..][..12]);
            let mut done = 0;
            let watch = |bytes: &[u8]| {
                budget.earn(bytes.len() as u64);
                done += bytes.len() as u64;
                options.report_progress(&name, done, size);
                Ok(())
            };
            let again = || unpacked(registry.layer(blob)?);
            let packed = registry.layer(blob).map(|packed| Watched(packed, watch));
            let layer =
                packed.and_then(|packed| Layer::read(unpacked(packed)?, budget, &again, visitor));
            if let Ok(layer) = &layer {
                shelf.put(layer);
            }
            (blob.clone(), layer)
        };
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(LAYERS_AT_A_TIME)
        .build()
        .about("a thread")?;
    let layers = pool.install(|| wanted.into_iter().par_bridge().map(layer).collect());
    Ok((vec![manifest], layers))
}

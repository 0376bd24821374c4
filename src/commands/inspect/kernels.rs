//! The kernels of a file, by name.

use std::collections::{BTreeMap, BTreeSet};

use kernelfit_fatbin::{Error, Fatbin, Image as Entry, ReadAt};
use rayon::prelude::*;

use super::{Kernel, Scanned};
use crate::Verdict;
use crate::model::inventory::{Group, Image, Section};

/// Substitutions let a short name stand for megabytes. The longest real ones have some 10 kB.
const MAX_NAME_LEN: usize = 64 << 10;

struct Name(String);

impl std::fmt::Write for Name {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_LEN {
            Err(std::fmt::Error)
        } else {
            Ok(())
        }
    }
}

fn demangle(mangled: &str) -> String {
    let symbol = mangled
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(mangled).ok())
        .flatten();
    let mut name = Name(String::new());
    let is_done = symbol.is_some_and(|symbol| {
        symbol
            .structured_demangle(&mut name, &Default::default())
            .is_ok()
    });
    if is_done { name.0 } else { mangled.to_owned() }
}

pub(super) fn list(
    scanned: &Scanned,
    source: &(impl ReadAt + Sync),
    filter: &str,
    wanted: &(impl Fn(&Entry) -> bool + Sync),
) -> Result<Vec<Kernel>, Error> {
    // Relocatable code repeats what was linked from it.
    let has_linked = scanned
        .binary
        .fatbins
        .iter()
        .any(|fatbin| Section::of(fatbin) == Section::Main && fatbin.has_kernels);
    let counts = |fatbin: &&Fatbin| {
        fatbin.has_kernels && !(has_linked && Section::of(fatbin) == Section::Relocatable)
    };
    let names_in = |fatbin: &Fatbin| {
        let mut names: BTreeMap<String, BTreeSet<Image>> = BTreeMap::new();
        for image in fatbin
            .images
            .iter()
            .filter(|image| image.is_readable() && wanted(image))
        {
            for name in image.kernel_names(&image.read(source)?)? {
                names.entry(name).or_default().insert(Image {
                    ptx: None,
                    zstd: false,
                    ..Image::of(image)
                });
            }
        }
        Ok((names, scanned.loads(&Group::collect([fatbin], false)[0])))
    };
    let per_fatbin = scanned
        .binary
        .fatbins
        .par_iter()
        .filter(counts)
        .map(names_in)
        .collect::<Result<Vec<_>, Error>>()?;

    // A kernel that stands in several fatbins loads if one of them does.
    let mut merged: BTreeMap<String, (BTreeSet<Image>, Vec<Verdict>)> = BTreeMap::new();
    for (names, loads) in per_fatbin {
        for (name, images) in names {
            let (all_images, best) = merged
                .entry(name)
                .or_insert_with(|| (BTreeSet::new(), loads.clone()));
            all_images.extend(images);
            best.iter_mut()
                .zip(&loads)
                .for_each(|(best, load)| *best = (*best).min(*load));
        }
    }
    let filter = filter.to_lowercase();
    let kernel = |(mangled, (images, loads)): (String, (BTreeSet<Image>, _))| Kernel {
        name: demangle(&mangled),
        mangled,
        images: images.into_iter().map(Image::name).collect(),
        loads,
    };
    let matches = |kernel: &Kernel| {
        [&kernel.name, &kernel.mangled]
            .iter()
            .any(|name| name.to_lowercase().contains(&filter))
    };
    let mut kernels: Vec<_> = merged.into_par_iter().map(kernel).filter(matches).collect();
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}

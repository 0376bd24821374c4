//! Builds that are known from their makers' word.

use std::sync::LazyLock;

use kernelfit_fatbin::{Arch, ImageKind, Suffix};
use pep440_rs::Version;
use serde::Deserialize;
use serde::de::value::StrDeserializer;

use crate::error::{Error, Result};
use crate::model::facts;
use crate::model::inventory::{Group, Image, Library};
use crate::model::known::{self, LibraryRole, Vendor};
use crate::model::load_facts::LoadFacts;
use crate::model::package::Package;
use crate::model::requirement::Dependency;
use crate::model::variant::Variant;
use crate::rules::package::cuda_of;
use crate::{Channel, ComputeCapability, CudaVersion, Platform, Release};

/// One row of `declared.tsv`.
pub(crate) struct Declared<'a> {
    pub name: &'a str,
    pub version: Version,
    pub cuda: CudaVersion,
    pub platform: Platform,
    pub channel: Channel,
    pub is_default: bool,
    pub is_tagged: bool,
    pub sm: &'a str,
    pub ptx: &'a str,
    pub pythons: &'a str,
    /// Each name with its version.
    pub companions: Vec<(&'a str, &'a str)>,
}

pub(crate) static DECLARED: LazyLock<Vec<Declared<'static>>> = LazyLock::new(|| {
    let embedded = include_str!("../../data/catalog/declared.tsv");
    parse(super::REPLACEMENT.get().map_or(embedded, |texts| &texts[1]))
        .expect("tests parse the embedded catalog")
});

pub(super) fn parse(table: &str) -> Result<Vec<Declared<'_>>> {
    let lines = table
        .lines()
        .filter(|line| !line.starts_with('#') && !line.is_empty());
    lines
        .map(|line| parse_row(line).ok_or_else(|| Error::new(format!("a bad row: {line}"))))
        .collect()
}

fn parse_row(line: &str) -> Option<Declared<'_>> {
    let cells: [&str; 12] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
    let [
        name,
        version,
        variant,
        platform,
        channel,
        default,
        tagged,
        sm,
        ptx,
        pythons,
        companions,
        _basis,
    ] = cells;
    Some(Declared {
        name,
        version: version.parse().ok()?,
        cuda: Variant::parse(variant)?.cuda()?,
        platform: platform.parse().ok()?,
        channel: Channel::deserialize(StrDeserializer::<serde::de::value::Error>::new(channel))
            .ok()?,
        is_default: default == "default",
        is_tagged: tagged == "tagged",
        sm,
        ptx,
        pythons,
        companions: companions
            .split(' ')
            .filter_map(|companion| companion.split_once('='))
            .collect(),
    })
}

/// A library with one group: machine code for `sm` and PTX for `ptx`, both as numbers such as 86.
fn library(
    path: &str,
    platform: Platform,
    cuda: CudaVersion,
    sm: impl Iterator<Item = u16>,
    ptx: impl Iterator<Item = u16>,
) -> Library {
    let version = facts::last_branch(|branch| branch.cuda <= cuda).ptx;
    let image = |kind, number| Image {
        kind,
        arch: Arch::new(number, Suffix::None),
        ptx: (kind == ImageKind::Ptx).then_some(version),
        zstd: false,
        added_by: None,
    };
    let images = sm
        .map(|number| image(ImageKind::Cubin, number))
        .chain(ptx.map(|number| image(ImageKind::Ptx, number)))
        .collect();
    let groups = vec![Group {
        images,
        fatbins: 1,
        toolkit: Some(cuda),
        ..Group::default()
    }];
    Library {
        path: path.into(),
        os: platform.os(),
        cpu: Some(platform.cpu().into()),
        groups,
        ..Library::default()
    }
}

/// One of NVIDIA's libraries is taken to serve what its toolkit does, from `floor` on.
pub(crate) fn vendor_library(
    vendor: &Vendor,
    platform: Platform,
    cuda: CudaVersion,
    floor: Option<ComputeCapability>,
) -> Library {
    let targets = facts::toolkit(cuda).map_or(&[][..], |toolkit| &toolkit.targets);
    let served = targets
        .iter()
        .filter(|&&cc| Some(cc) >= floor.max(vendor.floor))
        .map(|cc| cc.number());
    let mut library = library(
        &format!("lib{}", vendor.stems[0]),
        platform,
        cuda,
        served,
        [].into_iter(),
    );
    // Whether it also has PTX for later GPUs is not declared.
    let images = &mut library.groups[0].images;
    images.extend(images.last().map(|&newest| Image {
        kind: ImageKind::Other(0),
        ..newest
    }));
    library
}

/// Declares the core libraries that `package` is installed with, as its own.
pub(crate) fn add_core_libraries(
    package: &mut Package,
    platform: Platform,
    cuda: CudaVersion,
    cudnn: Release,
) {
    let cudnn_floor = known::cudnn()
        .floors
        .iter()
        .rfind(|(since, _)| cudnn >= *since)
        .map(|(_, floor)| *floor);
    for (wheel, floor) in [("nvidia-cublas", None), ("nvidia-cudnn", cudnn_floor)] {
        let vendor = known::vendor_of_wheel(wheel).expect("the table lists the core libraries");
        package
            .libraries
            .push(vendor_library(vendor, platform, cuda, floor));
        package.requires.push(Dependency::new(wheel));
    }
}

impl Declared<'_> {
    pub fn variant(&self) -> Variant {
        Variant::Cuda(self.cuda)
    }

    /// The row's package, or a companion that is built for the same GPUs.
    pub fn package(&self, name: &str) -> Package {
        let numbers = |list: &str| {
            list.split(' ')
                .filter_map(|number| number.parse().ok())
                .collect::<Vec<_>>()
        };
        let path = known::publishing(name)
            .declared_library
            .as_deref()
            .unwrap_or("_C");
        let sm = numbers(self.sm).into_iter();
        let ptx = numbers(self.ptx).into_iter();
        Package {
            name: name.into(),
            published: true,
            native: true,
            declared_cuda: Some(self.cuda),
            libraries: vec![library(path, self.platform, self.cuda, sm, ptx)],
            ..Package::default()
        }
    }
}

/// Gives each package that takes NVIDIA's core libraries from the system those of its own CUDA. From CUDA 11 on, every
/// release of that major version serves it, so the newest is assumed.
pub(crate) fn add_system_libraries(packages: &mut [Package], platform: Platform) {
    let has_them = |package: &Package| {
        let mut vendors = package
            .libraries
            .iter()
            .filter_map(|library| known::vendor(&library.path));
        vendors.any(|vendor| vendor.role == LibraryRole::Core)
    };
    if packages.iter().any(has_them) {
        return;
    }
    for package in packages {
        let facts = LoadFacts::of(package);
        let Some(own) = cuda_of(package) else {
            continue;
        };
        // Before CUDA 11 there were no wheels of them, so what is linked against one takes the system's too.
        let mut needed = package.libraries.iter().flat_map(|library| &library.needed);
        let is_linked = own.major < 11
            && package.host_name().is_none()
            && needed.any(|name| known::stem(name).starts_with("cublas"));
        if !is_linked && !facts.opens.iter().any(|stem| stem == "cublas") {
            continue;
        }
        let mut cudas = facts::TOOLKITS.iter().map(|toolkit| toolkit.version);
        let newest = cudas.rfind(|cuda| cuda.major == own.major && own.major >= 11);
        let cudnn = Release::new(facts.cudnn.unwrap_or(if own.major < 11 { 7 } else { 8 }), 0);
        add_core_libraries(package, platform, newest.unwrap_or(own), cudnn);
    }
}

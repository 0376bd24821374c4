//! Knowledge about well-known libraries and packages, from `data/known.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::load_facts::LoadFacts;
use super::package_facts::{Host, Publishing};
use super::version::{ComputeCapability, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LibraryRole {
    Core,
    Feature,
    Support,
    Driver,
    Runtime,
    Compiler,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vendor {
    pub name: String,
    pub stems: Vec<String>,
    wheel: Option<String>,
    pub role: LibraryRole,
    pub serves: Option<String>,
    pub floor: Option<ComputeCapability>,
    /// The releases that dropped GPUs ahead of their toolkit, oldest first, each with its oldest capability.
    #[serde(default)]
    pub floors: Vec<(Release, ComputeCapability)>,
    /// For each major version, the files that its first file opens by name.
    #[serde(default)]
    parts: Vec<(u16, Vec<String>)>,
    /// How the names start of the parts whose kernels every GPU needs.
    #[serde(default)]
    pub general_parts: Vec<String>,
}

impl Vendor {
    /// The names of the files that this one of its files opens.
    pub fn parts_of(&self, file: &str) -> Vec<String> {
        let (stem, Some(&major)) = (
            super::library_names::without_version(file),
            file_version(file).first(),
        ) else {
            return Vec::new();
        };
        let is_windows = file.to_ascii_lowercase().ends_with(".dll");
        let parts = self
            .parts
            .iter()
            .filter(|(own, _)| *own == major && self.stems.contains(&stem));
        let name = |part| match is_windows {
            true => format!("{stem}_{part}64_{major}.dll"),
            false => format!("lib{stem}_{part}.so.{major}"),
        };
        parts.flat_map(|(_, parts)| parts).map(name).collect()
    }

    pub fn has_kernels(&self) -> bool {
        matches!(self.role, LibraryRole::Core | LibraryRole::Feature)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KnownPackage {
    pub main: Vec<String>,
    pub features: BTreeMap<String, String>,
    pub needs_gpu: bool,
    pub needs_cuda_of: Option<String>,
    pub host: Option<Host>,
    pub publishing: Publishing,
    loads: Vec<String>,
    pub compiles: Option<String>,
    pub switched_off_by: Option<String>,
    pub last_for_windows: Option<pep440_rs::Version>,
    pub floors: Vec<(Release, ComputeCapability)>,
    pub ceilings: Vec<(Release, ComputeCapability)>,
    pub gaps: Vec<(pep440_rs::VersionSpecifiers, ComputeCapability)>,
    pub load: Vec<LoadFacts>,
    pub gpu_twins: Vec<String>,
    pub gpu_requirement: Option<String>,
    pub serves: Option<String>,
    pub without_it: Option<String>,
    pub is_application: bool,
    pub module: Option<String>,
    pub operation: Option<String>,
}

impl KnownPackage {
    pub fn loads(&self) -> impl Iterator<Item = &'static Vendor> {
        KNOWN
            .libraries
            .iter()
            .filter(|vendor| self.loads.contains(&vendor.name))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    libraries: Vec<Vendor>,
    system_libraries: Vec<String>,
    driver_libraries: Vec<String>,
    packages: BTreeMap<String, KnownPackage>,
    aliases: BTreeMap<String, String>,
    spellings: BTreeMap<String, Vec<String>>,
}

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/known.toml")).expect("tests parse the embedded table")
});

/// A package name as PEP 503 compares it.
pub(crate) fn normalise(name: &str) -> String {
    let parts: Vec<_> = name
        .split(['-', '_', '.'])
        .filter(|part| !part.is_empty())
        .collect();
    parts.join("-").to_ascii_lowercase()
}

/// The name under which a package is known: conda's `pytorch` is `torch`.
pub(crate) fn canonical(name: &str) -> String {
    let name = normalise(name);
    KNOWN.aliases.get(&name).cloned().unwrap_or(name)
}

pub(crate) fn package(name: &str) -> Option<&'static KnownPackage> {
    KNOWN.packages.get(&canonical(name))
}

/// The canonical name of a package that has an entry.
pub(crate) fn package_name(name: &str) -> Option<&'static str> {
    KNOWN
        .packages
        .get_key_value(&canonical(name))
        .map(|(name, _)| name.as_str())
}

pub(crate) fn package_names() -> impl Iterator<Item = &'static str> {
    KNOWN.packages.keys().map(String::as_str)
}

/// The requirements that give this package GPU code, if its bare name does not. The newest CUDA comes first.
pub(crate) fn spellings(name: &str) -> &'static [String] {
    KNOWN.spellings.get(name).map_or(&[], Vec::as_slice)
}

/// The packages that others are built against.
pub(crate) fn hosts() -> impl Iterator<Item = (&'static str, &'static Host)> {
    KNOWN
        .packages
        .iter()
        .filter_map(|(name, package)| Some((name.as_str(), package.host.as_ref()?)))
}

pub(crate) fn host(name: &str) -> Option<&'static Host> {
    package(name)?.host.as_ref()
}

/// How a package is published. One without an entry is on the default index alone.
pub(crate) fn publishing(name: &str) -> &'static Publishing {
    static PLAIN: LazyLock<Publishing> = LazyLock::new(Publishing::default);
    package(name).map_or(&PLAIN, |package| &package.publishing)
}

/// Every publisher's own index, or way of being published.
pub(crate) fn all_publishing() -> impl Iterator<Item = &'static Publishing> {
    KNOWN
        .packages
        .values()
        .map(|package| &package.publishing)
        .filter(|publishing| publishing.index.is_some())
}

/// Whether every Linux or Windows has a library of this name.
pub(crate) fn is_system_library(name: &str) -> bool {
    is_among(name, &KNOWN.system_libraries)
}

/// Whether a library comes with NVIDIA's driver, and so belongs to the machine that has the GPU.
pub(crate) fn is_driver_library(name: &str) -> bool {
    is_among(name, &KNOWN.driver_libraries)
}

/// A stem that ends in `*` stands for all that start like it.
fn is_among(name: &str, stems: &[String]) -> bool {
    let own = stem(name);
    stems.iter().any(|stem| {
        stem.strip_suffix('*')
            .map_or(own == *stem, |start| own.starts_with(start))
    })
}

/// The host whose library a file is.
pub(crate) fn host_with_library(name: &str) -> Option<&'static str> {
    hosts()
        .find(|(_, host)| is_among(name, &host.libraries))
        .map(|(name, _)| name)
}

pub(crate) fn cudnn() -> &'static Vendor {
    vendor_of_wheel("nvidia-cudnn").expect("the table lists cuDNN")
}

/// The package whose main library has this stem, for files that are judged outside their package.
pub(crate) fn package_with_main(stem: &str) -> Option<&'static KnownPackage> {
    // Any Python extension may be called _C.
    KNOWN
        .packages
        .values()
        .find(|package| !stem.starts_with("_c") && package.main.iter().any(|main| main == stem))
}

pub(crate) fn file_name(path: &str) -> &str {
    let separator = memchr::memrchr2(b'/', b'\\', path.as_bytes());
    &path[separator.map_or(0, |place| place + 1)..]
}

/// A library's name without folder, "lib", suffixes and the hash that wheel repair adds.
pub(crate) fn stem(path: &str) -> String {
    let name = file_name(path).to_ascii_lowercase();
    let name = name
        .strip_prefix("lib")
        .unwrap_or(&name)
        .split('.')
        .next()
        .unwrap_or_default();
    let is_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once('-')
        .filter(|(_, hash)| is_hash(hash))
        .map_or(name, |(name, _)| name)
        .to_owned()
}

/// The NVIDIA library that a file is part of.
pub(crate) fn vendor(path: &str) -> Option<&'static Vendor> {
    // Python modules that wrap a library borrow its name: cublas.cpython-311.so, cudnn.pyd.
    let name = file_name(path).to_ascii_lowercase();
    if !(name.starts_with("lib") || name.ends_with(".dll"))
        || name.contains(".cpython-")
        || name.contains(".abi3.")
    {
        return None;
    }
    let stem = stem(path);
    let matched = |vendor: &Vendor| {
        // Any library may be called libcuda_something.
        let fits = |known: &&String| {
            let could_fit =
                known.len() <= stem.len() && known.bytes().zip(stem.bytes()).all(|(a, b)| a == b);
            could_fit && (vendor.role != LibraryRole::Driver || known.len() == stem.len())
        };
        vendor.stems.iter().filter(fits).map(String::len).max()
    };
    KNOWN
        .libraries
        .iter()
        .filter_map(|vendor| Some((matched(vendor)?, vendor)))
        .max_by_key(|(len, _)| *len)
        .map(|(_, vendor)| vendor)
}

/// The NVIDIA library that a distribution such as `nvidia-cudnn-cu12` ships.
pub(crate) fn vendor_of_wheel(name: &str) -> Option<&'static Vendor> {
    let name = normalise(name);
    let is_version = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    let name = name
        .rsplit_once("-cu")
        .filter(|(_, digits)| is_version(digits))
        .map_or(name.as_str(), |(name, _)| name);
    KNOWN
        .libraries
        .iter()
        .find(|vendor| vendor.wheel.as_deref() == Some(name))
}

/// The version numbers in a library's file name: `libcudart.so.10.1`, `cudnn64_9.dll`.
pub(crate) fn file_version(path: &str) -> Vec<u16> {
    let name = file_name(path).to_ascii_lowercase();
    let after = name
        .split_once(".so.")
        .or_else(|| name.split_once("64_"))
        .map_or("", |(_, after)| after);
    after
        .split(['.', '_'])
        .map_while(|part| part.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_matched_to_their_library() {
        for (path, expected) in [
            ("torch/lib/libcusparseLt-294d6944.so.0", Some("cuSPARSELt")),
            ("libcusparse.so.12", Some("cuSPARSE")),
            ("torch\\lib\\cudnn_ops64_9.dll", Some("cuDNN")),
            ("libnvjpeg.02b6d700.so.12", Some("nvJPEG")),
            ("libcuda.so.1", Some("the CUDA driver")),
            ("libcuda_kernels.so", None),
            ("cupy_backends/cublas.cpython-311-x86_64-linux-gnu.so", None),
        ] {
            assert_eq!(
                vendor(path).map(|vendor| vendor.name.as_str()),
                expected,
                "{path}"
            );
        }
        assert_eq!(vendor_of_wheel("nvidia_cudnn_cu12").unwrap().name, "cuDNN");
        assert_eq!(vendor_of_wheel("nvidia-cublas").unwrap().name, "cuBLAS");
        assert!(vendor_of_wheel("nvidia-cudnn-frontend").is_none());
    }

    #[test]
    fn the_table_refers_only_to_what_it_defines() {
        assert!(
            KNOWN
                .aliases
                .values()
                .all(|name| KNOWN.packages.contains_key(name))
        );
        assert!(
            KNOWN
                .packages
                .values()
                .all(|package| package.loads().count() == package.loads.len())
        );
        assert!(
            KNOWN
                .libraries
                .iter()
                .all(|vendor| (vendor.role == LibraryRole::Feature) == vendor.serves.is_some())
        );
    }
}

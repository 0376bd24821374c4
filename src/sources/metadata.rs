//! What packages say about themselves: wheel names, METADATA, and torch's `version.py`.

use pep440_rs::Version;

use super::index::tags::{glibc_floor, python_rank};
use crate::model::inventory::Package;
use crate::model::known;
use crate::{Platform, Release};

/// The parts of `torch-2.5.1-cp311-cp311-manylinux1_x86_64.whl`.
#[derive(Clone, Debug)]
pub(crate) struct WheelName {
    pub name: String,
    pub version: Version,
    pub build: String,
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl WheelName {
    pub fn parse(file_name: &str) -> Option<Self> {
        let parts: Vec<_> = file_name.strip_suffix(".whl")?.split('-').collect();
        let ([name, version, python, abi, platform] | [name, version, _, python, abi, platform]) = parts[..]
        else {
            return None;
        };
        Some(Self {
            name: known::normalise(name),
            version: version.parse().ok()?,
            build: if parts.len() == 6 { parts[2].to_owned() } else { String::new() },
            python: python.to_owned(),
            abi: abi.to_owned(),
            platform: platform.to_owned(),
        })
    }

    /// A source distribution is listed as a wheel without tags.
    pub fn of_sdist(file_name: &str) -> Option<Self> {
        let stem = file_name.strip_suffix(".tar.gz").or_else(|| file_name.strip_suffix(".zip"))?;
        let (name, version) = stem.rsplit_once('-')?;
        let (build, python, abi, platform) = Default::default();
        Some(Self {
            name: known::normalise(name),
            version: version.parse().ok()?,
            build,
            python,
            abi,
            platform,
        })
    }

    /// A build tag is a number and then any text.
    pub fn build_order(&self) -> (Option<u64>, &str) {
        let (number, rest) = self.build.split_at(self.build.bytes().take_while(u8::is_ascii_digit).count());
        (number.parse().ok(), rest)
    }

    pub fn is_sdist(&self) -> bool {
        self.platform.is_empty()
    }

    pub fn file_name(&self) -> String {
        let build = if self.build.is_empty() { String::new() } else { format!("-{}", self.build) };
        format!("{}{build}-{}-{}-{}.whl", self.stem(), self.python, self.abi, self.platform)
    }

    /// What its `.dist-info` and `.data` folders are called.
    pub fn stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }

    pub fn only_python(&self) -> Option<Release> {
        python_rank(&self.python, &self.abi, None, None).filter(|_| self.abi.starts_with("cp"))
    }

    pub fn platform(&self) -> Option<Platform> {
        let is_for = |platform: &Platform| {
            self.platform.split('.').any(|tag| tag != "any" && glibc_floor(tag, *platform).is_some())
        };
        Platform::ALL.into_iter().find(is_for)
    }
}

/// The values of one header of a METADATA, PKG-INFO or WHEEL file.
pub(crate) fn headers<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let fields = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    fields.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

pub(crate) fn package(metadata: &str) -> Package {
    Package {
        name: headers(metadata, "Name").next().unwrap_or_default().to_owned(),
        version: headers(metadata, "Version").next().map(str::to_owned),
        requires: headers(metadata, "Requires-Dist").map(str::to_owned).collect(),
        ..Package::default()
    }
}

/// An installed package. `text` reads a file beside its metadata, and gives "" for a missing one.
pub(crate) fn installed(metadata: &str, text: impl Fn(&str) -> String) -> Package {
    let mut package = package(metadata);
    package.published =
        !text("direct_url.json").contains("\"dir_info\"") && is_published(&package, &text("WHEEL"));
    package
        .requires
        .extend(text("requires.txt").lines().take_while(|line| !line.is_empty()).map(str::to_owned));
    package.retargeted = retargeting_methods(&text(RECORD_NAME));
    package
}

/// The paths and sizes in a RECORD file.
pub(crate) fn recorded(record: &str) -> impl Iterator<Item = (&str, Option<u64>)> {
    // The path comes first and may hold commas. The hash and the size never do.
    record.lines().map(|line| line.rsplitn(3, ',')).filter_map(|mut cells| {
        let len = cells.next()?.parse().ok();
        Some((cells.nth(1)?.trim_matches('"'), len))
    })
}

/// Tells a publisher's wheel from the user's own by its tags and version, given its WHEEL file.
pub(crate) fn is_published(package: &Package, wheel_file: &str) -> bool {
    let local =
        package.version.as_deref().and_then(|version| version.split_once('+')).map(|(_, local)| local);
    // Source builds of the well-known packages put their commit in the version.
    let well_known = known::package(&package.name).is_some();
    match local {
        Some(local) => local.starts_with("cu") && !local.contains(".sm") || local == "cpu",
        None => well_known || headers(wheel_file, "Tag").any(|tag| tag.contains("manylinux")),
    }
}

/// The file in `.dist-info` that says what kernelfit did to a wheel.
pub(crate) const RECORD_NAME: &str = "kernelfit.json";

/// The methods that such a record lists.
pub(crate) fn retargeting_methods(record: &str) -> Vec<String> {
    fn each<'a>(
        value: &'a serde_json::Value,
        key: &str,
    ) -> impl Iterator<Item = &'a serde_json::Value> + use<'a> {
        value[key].as_array().into_iter().flatten()
    }
    let record = serde_json::from_str(record).unwrap_or_default();
    let changes =
        each(&record, "retarget").flat_map(|run| each(run, "files")).flat_map(|file| each(file, "changes"));
    let methods: std::collections::BTreeSet<_> =
        changes.filter_map(|change| change["method"].as_str()).collect();
    methods.into_iter().map(str::to_owned).collect()
}

/// The string that a Python file assigns to `name`, read as text.
pub(crate) fn assigned<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    source.lines().find_map(|line| {
        let (target, value) = line.split_once('=')?;
        (target.split(':').next()?.trim() == name).then(|| value.split(['\'', '"']).nth(1))?
    })
}

/// `version.py` belongs to the code that is there, whatever stale metadata lies beside it.
pub(crate) fn apply_torch_version(package: &mut Package, version_py: &str) {
    package.declared_cuda = assigned(version_py, "cuda").and_then(|cuda| cuda.parse().ok());
    let Some(version) = assigned(version_py, "__version__") else { return };
    let release = |version: &str| version.parse::<Version>().ok().map(|version| version.release().to_vec());
    if package.version.as_deref().and_then(release) != release(version) {
        package.version = Some(version.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_py_is_read_in_its_old_and_new_form() {
        for (source, cuda) in [
            ("__version__ = '1.3.1'\ndebug = False\ncuda = '10.1.243'\n", Some("10.1")),
            ("__all__ = ['cuda']\ncuda: Optional[str] = '13.2'\n", Some("13.2")),
            ("cuda: Optional[str] = None\nhip = '6.2'\n", None),
        ] {
            let mut package = Package::default();
            apply_torch_version(&mut package, source);
            assert_eq!(package.declared_cuda.map(|cuda| cuda.to_string()).as_deref(), cuda);
        }
    }

    #[test]
    fn the_description_is_not_read_as_headers() {
        let package = package("Name: a\nRequires-Dist: torch (==1.3.1)\n\nRequires-Dist: b\nVersion: 2\n");
        assert_eq!((package.requires, package.version), (vec!["torch (==1.3.1)".to_owned()], None));
    }
}

//! What packages say about themselves: METADATA, RECORD, and a host's version file.

use pep440_rs::Version;

use crate::model::address::{shown, without_secrets};
use crate::model::installation::Installer;
use crate::model::known;
use crate::model::package::{Package, Provenance};
use crate::model::requirement::Dependency;

/// The values of one header of a METADATA, PKG-INFO or WHEEL file.
pub(crate) fn headers<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let fields = text
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split_once(':'));
    fields
        .filter(move |(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
}

pub(crate) fn package(metadata: &str) -> Package {
    Package {
        name: headers(metadata, "Name")
            .next()
            .unwrap_or_default()
            .to_owned(),
        version: headers(metadata, "Version").next().map(str::to_owned),
        requires: headers(metadata, "Requires-Dist")
            .map(Dependency::new)
            .collect(),
        ..Package::default()
    }
}

/// The files in `.dist-info` and `.egg-info` folders that an installed package is read from.
pub(crate) const INFO_FILES: [&str; 9] = [
    "METADATA",
    "PKG-INFO",
    "RECORD",
    "WHEEL",
    "INSTALLER",
    "direct_url.json",
    "requires.txt",
    "top_level.txt",
    RECORD_NAME,
];

/// An installed package. `text` reads a file beside its metadata, and gives "" for a missing one.
pub(crate) fn installed(metadata: &str, text: impl Fn(&str) -> String) -> Package {
    let mut package = package(metadata);
    package.published =
        !text("direct_url.json").contains("\"dir_info\"") && is_published(&package, &text("WHEEL"));
    package.requires.extend(
        text("requires.txt")
            .lines()
            .take_while(|line| !line.is_empty())
            .map(Dependency::new),
    );
    package.installed_by = match text("INSTALLER").trim() {
        "pip" => Some(Installer::Pip),
        "uv" => Some(Installer::Uv),
        "conda" => Some(Installer::Conda),
        _ => None,
    };
    package.retargeted = retargeting_methods(&text(RECORD_NAME));
    // conda's packages keep the path of the machine that built them.
    if package.installed_by != Some(Installer::Conda) {
        package.provenance =
            provenance(&text("direct_url.json"), || text("RECORD")).unwrap_or_default();
    }
    package
}

/// What a `direct_url.json` of PEP 610 says. A package from an index has none.
fn provenance(direct_url: &str, record: impl Fn() -> String) -> Option<Provenance> {
    if direct_url.trim().is_empty() {
        return None;
    }
    let document: serde_json::Value = serde_json::from_str(direct_url).unwrap_or_default();
    let Some(url) = document["url"]
        .as_str()
        .and_then(|url| url::Url::parse(url).ok())
    else {
        return Some(Provenance::Unlisted);
    };
    if let Some(system) = document["vcs_info"]["vcs"].as_str() {
        let commit = document["vcs_info"]["commit_id"]
            .as_str()
            .map(|commit| format!("@{commit}"));
        let address = without_secrets(url.as_str());
        return Some(Provenance::Repository(format!(
            "{system}+{address}{}",
            commit.unwrap_or_default()
        )));
    }
    if document.get("dir_info").is_some() {
        let path = super::http::local_path(&url).unwrap_or_else(|| url.path().into());
        return Some(Provenance::Folder {
            path,
            is_editable: document["dir_info"]["editable"] == true,
        });
    }
    let plain = if url.scheme() == "file" {
        Ok(url)
    } else {
        shown(&url).parse()
    };
    Some(
        plain.map_or(Provenance::Unlisted, |url| Provenance::Archive {
            url,
            hashes: recorded_hashes(&record()),
        }),
    )
}

/// The hash of each path in a RECORD file, such as `sha256=...`. It is empty where none was recorded.
pub(crate) fn recorded_hashes(record: &str) -> std::collections::BTreeMap<String, String> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(record.as_bytes());
    let hash = |row: &csv::StringRecord| {
        row.get(1)
            .unwrap_or_default()
            .trim_end_matches('=')
            .to_owned()
    };
    reader
        .records()
        .flatten()
        .map(|row| (row[0].to_owned(), hash(&row)))
        .collect()
}

/// Calls `each` with every path in a RECORD file, and its size.
pub(crate) fn each_recorded(record: &str, mut each: impl FnMut(&str, Option<u64>)) {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(record.as_bytes());
    let mut row = csv::StringRecord::new();
    // Text in memory has no way to fail.
    while reader.read_record(&mut row).unwrap_or(false) {
        each(&row[0], row.get(2).and_then(|len| len.parse().ok()));
    }
}

/// Tells a publisher's wheel from the user's own by its tags and version, given its WHEEL file.
pub(crate) fn is_published(package: &Package, wheel_file: &str) -> bool {
    let local = package
        .version
        .as_deref()
        .and_then(|version| version.split_once('+'))
        .map(|(_, local)| local);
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
    let changes = each(&record, "retarget")
        .flat_map(|run| each(run, "files"))
        .flat_map(|file| each(file, "changes"));
    let methods: std::collections::BTreeSet<_> = changes
        .filter_map(|change| change["method"].as_str())
        .collect();
    methods.into_iter().map(str::to_owned).collect()
}

/// The string that a Python file assigns to `name`, read as text.
pub(crate) fn assigned<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    source.lines().find_map(|line| {
        let (target, value) = line.split_once('=')?;
        (target.split(':').next()?.trim() == name).then(|| value.split(['\'', '"']).nth(1))?
    })
}

/// The file in which a package states its own version and its CUDA, if it has one.
pub(crate) fn version_file(package: &Package) -> Option<&'static str> {
    Some(&known::host(&package.name)?.version_file)
}

/// Whether a path in a site-packages folder is some package's version file.
pub(crate) fn is_version_file(path: &str) -> bool {
    known::hosts().any(|(_, host)| {
        path.strip_suffix(&host.version_file)
            .is_some_and(|folder| folder.ends_with('/'))
    })
}

/// The version file belongs to the code that is there, whatever stale metadata lies beside it.
pub(crate) fn apply_version_file(package: &mut Package, version_py: &str) {
    package.declared_cuda = assigned(version_py, "cuda").and_then(|cuda| cuda.parse().ok());
    let Some(version) = assigned(version_py, "__version__") else {
        return;
    };
    let release = |version: &str| {
        version
            .parse::<Version>()
            .ok()
            .map(|version| version.release().to_vec())
    };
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
            (
                "__version__ = '1.3.1'\ndebug = False\ncuda = '10.1.243'\n",
                Some("10.1"),
            ),
            (
                "__all__ = ['cuda']\ncuda: Optional[str] = '13.2'\n",
                Some("13.2"),
            ),
            ("cuda: Optional[str] = None\nhip = '6.2'\n", None),
        ] {
            let mut package = Package::default();
            apply_version_file(&mut package, source);
            assert_eq!(
                package
                    .declared_cuda
                    .map(|cuda| cuda.to_string())
                    .as_deref(),
                cuda
            );
        }
    }

    #[test]
    fn record_is_csv() {
        let mut rows = Vec::new();
        each_recorded("a.so,sha256=x,7\n\"b,\"\"c\"\".so\",,\n\n", |path, len| {
            rows.push((path.to_owned(), len))
        });
        assert_eq!(
            rows,
            [
                ("a.so".to_owned(), Some(7)),
                ("b,\"c\".so".to_owned(), None)
            ]
        );
    }

    #[test]
    fn the_description_is_not_read_as_headers() {
        let package =
            package("Name: a\nRequires-Dist: torch (==1.3.1)\n\nRequires-Dist: b\nVersion: 2\n");
        assert_eq!(
            (package.requires, package.version),
            (vec![Dependency::new("torch (==1.3.1)")], None)
        );
    }
}

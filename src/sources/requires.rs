//! What a release on an index requires, read without its download: from PEP 658's file, or else by ranges.

use std::io::Read;

use super::bundle::Bundle;
use super::http::{Body, shown};
use super::index::Candidate;
use super::metadata::{self, headers};
use super::remote::Fetcher;
use crate::error::{Context, Result};
use crate::files;
use crate::model::index_file::Requires;

const SHELF: &str = "requires";
/// PKG-INFO comes early in most source distributions, and none is worth a long download.
const MAX_SDIST_BYTES: u64 = 16 << 20;

impl Requires {
    fn parse(text: &str) -> Self {
        let python = headers(text, "Requires-Python")
            .next()
            .and_then(|bounds| bounds.parse().ok());
        Self {
            python,
            ..Self::of(metadata::package(text).requires)
        }
    }
}

pub(crate) fn read(fetcher: &Fetcher, file: &Candidate) -> Result<Requires> {
    // Only a hash shows that the file is still the same.
    let key = file.link.sha256.as_ref().map(String::as_bytes);
    if let Some(requires) = key.and_then(|key| fetcher.cache.get(SHELF, key)) {
        return Ok(requires);
    }
    let requires = if file.name.is_sdist() {
        let (text, is_plain_source) = of_sdist(fetcher, file)?;
        let requires = Requires::parse(&text);
        let states_all = headers(&text, "Metadata-Version").any(|version| version >= "2.2");
        Requires {
            is_unknown: requires.needs.is_empty() && !states_all,
            is_plain_source,
            ..requires
        }
    } else {
        Requires::parse(&of_wheel(fetcher, file)?)
    };
    if let Some(key) = key {
        fetcher.cache.put(SHELF, key, &requires);
    }
    Ok(requires)
}

fn of_wheel(fetcher: &Fetcher, file: &Candidate) -> Result<String> {
    if file.has_metadata && file.link.url.scheme() != "file" {
        let mut url = file.link.url.clone();
        url.set_path(&format!("{}.metadata", url.path()));
        let response = fetcher.client.get(&url, &[])?;
        if response.status() == 200 {
            let bytes = files::read_limited(Body::of(response)).about(shown(&url))?;
            return Ok(crate::decode::text(&bytes));
        }
    }
    match fetcher.bundle(&file.link)? {
        Bundle::Wheel(wheel) => Ok(wheel.info("METADATA")?.unwrap_or_default()),
        _ => Ok(String::new()),
    }
}

/// Its PKG-INFO, if that is near its start, and whether it has nothing to do with CUDA. Nothing in it is run.
fn of_sdist(fetcher: &Fetcher, file: &Candidate) -> Result<(String, bool)> {
    const GPU_FILES: [&str; 8] = ["cu", "cuh", "ptx", "cubin", "fatbin", "so", "pyd", "dll"];
    const BUILD_FILES: [&str; 6] = [
        "setup.py",
        "pyproject.toml",
        "CMakeLists.txt",
        "Makefile",
        "meson.build",
        "build.py",
    ];
    let bytes = fetcher.stream(&file.link)?.take(MAX_SDIST_BYTES);
    let mut archive =
        tar::Archive::new(flate2::read::GzDecoder::new(bytes).take(16 * MAX_SDIST_BYTES));
    let mut description = None;
    let mut listed = String::new();
    let mut is_plain = true;
    let Ok(entries) = archive.entries() else {
        return Ok((String::new(), false));
    };
    for entry in entries {
        let Some((path, entry)) = entry
            .ok()
            .and_then(|entry| Some((entry.path().ok()?.into_owned(), entry)))
        else {
            is_plain = false;
            break;
        };
        let text = || {
            files::read_limited(entry)
                .map(|bytes| crate::decode::text(&bytes))
                .unwrap_or_default()
        };
        if path.ends_with("PKG-INFO") && path.components().count() == 2 {
            description = Some(text());
        } else if path.to_string_lossy().ends_with(".egg-info/requires.txt")
            && path.components().count() <= 4
        {
            listed = text();
        } else if BUILD_FILES.iter().any(|name| path.ends_with(name)) {
            let text = text().to_lowercase();
            is_plain &= !text.contains("cuda") && !text.contains("nvcc");
        } else {
            is_plain &= !path
                .extension()
                .is_some_and(|suffix| GPU_FILES.iter().any(|known| suffix == *known));
        }
        if description
            .as_ref()
            .is_some_and(|text| text.contains("\nRequires-Dist:"))
            && !is_plain
        {
            break;
        }
    }
    let is_read = description.is_some();
    let mut description = description.unwrap_or_default();
    if !description.contains("\nRequires-Dist:") {
        description.insert_str(0, &as_headers(&listed));
    }
    Ok((description, is_plain && is_read))
}

/// setuptools' requires.txt, whose sections are `[EXTRA:MARKER]`, as the headers that a wheel would have.
fn as_headers(listed: &str) -> String {
    let mut headers = String::new();
    let mut condition = String::new();
    for line in listed
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        let Some(section) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        else {
            headers += &format!("Requires-Dist: {line}{condition}\n");
            continue;
        };
        condition = match section.split_once(':').unwrap_or((section, "")) {
            ("", marker) => format!("; {marker}"),
            (extra, "") => format!("; extra == '{extra}'"),
            (extra, marker) => format!("; ({marker}) and extra == '{extra}'"),
        };
    }
    headers
}

//! environment.yml: its pip part, and the conda packages that the catalog knows.

use std::path::Path;

use serde::Deserialize;

use super::Manifest;
use crate::CudaVersion;
use crate::catalog::family::Family;
use crate::error::{Error, Result};
use crate::model::address::without_secrets;
use crate::model::known;
use crate::model::requirement::name_in;
use crate::model::wheel_tags::Want;

#[derive(Deserialize)]
struct Environment {
    dependencies: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    Conda(String),
    Pip { pip: Option<Vec<String>> },
}

/// conda's `NAME=1.2=BUILD` and `NAME>=1.2`, as a name, pip's bounds and the build.
fn parts(spec: &str) -> (String, String, &str) {
    let spec = spec.rsplit("::").next().unwrap_or(spec).trim();
    let (name, rest) = spec.split_at(name_in(spec).len());
    let rest = rest.trim();
    if rest.starts_with(['<', '>', '!', '~']) {
        return (known::canonical(name), rest.to_owned(), "");
    }
    let mut words = rest.trim_start_matches('=').split(['=', ' ']);
    let version = words.next().unwrap_or_default().trim_end_matches(['*', '.']);
    let bounds = match version.matches('.').count() {
        _ if version.is_empty() => String::new(),
        0 | 1 => format!("=={version}.*"),
        _ => format!("=={version}"),
    };
    (known::canonical(name), bounds, words.next().unwrap_or_default())
}

impl Manifest {
    pub(super) fn add_conda_environment(&mut self, path: &Path, text: &str, want: &Want) -> Result<()> {
        // The parser's own message quotes the lines around the fault, which may hold a password.
        serde_saphyr::from_str::<serde::de::IgnoredAny>(text).map_err(|error| {
            let cause = without_secrets(&error.without_snippet().to_string());
            Error::new(format!("{}: not valid YAML: {cause}", path.display()))
        })?;
        let environment: Environment = serde_saphyr::from_str(text).map_err(|_| {
            Error::new(format!(
                "{}: not a conda environment file: it has no list of dependencies",
                path.display()
            ))
        })?;
        let (mut specs, mut lines) = (Vec::new(), Vec::new());
        for entry in &environment.dependencies {
            match entry {
                Entry::Conda(spec) => specs.push(parts(spec)),
                Entry::Pip { pip } => lines.extend(pip.iter().flatten().cloned()),
            }
        }
        // PyTorch's conda packages are built as its wheels for the same CUDA are.
        let mut toolkits = specs.iter().filter(|(name, ..)| {
            ["cudatoolkit", "cuda-version"].contains(&name.as_str())
                || name.strip_suffix("-cuda").and_then(Family::of).is_some()
        });
        let cuda = toolkits.find_map(|(_, bounds, _)| {
            bounds.strip_prefix("==")?.trim_end_matches(".*").parse::<CudaVersion>().ok()
        });
        let is_cpu_only = specs
            .iter()
            .any(|(name, _, build)| name == "cpuonly" || Family::of(name).is_some() && build.contains("cpu"));
        let variant = if is_cpu_only {
            Some("cpu".to_owned())
        } else {
            cuda.map(|cuda| format!("cu{}{}", cuda.major, cuda.minor))
        };
        for (name, bounds, _) in &specs {
            match Family::of(name) {
                Some(family) if family.lead() == name => {
                    lines.push(format!("{name}{bounds}"));
                    let index = family.publishing().index.as_ref().zip(variant.as_ref());
                    lines
                        .extend(index.map(|(index, variant)| format!("--extra-index-url {index}/{variant}")));
                }
                Some(_) => {}
                None if known::package(name).is_some() => self.unread.push(name.clone()),
                None => {}
            }
        }
        self.add_requirements(path, &lines.join("\n"), want)
    }
}

/// The Python that an environment file names.
pub(crate) fn python_in(text: &str) -> Option<crate::Release> {
    let environment: Environment = serde_saphyr::from_str(text).ok()?;
    environment.dependencies.iter().find_map(|entry| {
        let Entry::Conda(spec) = entry else { return None };
        let (name, bounds, _) = parts(spec);
        crate::sources::env::release_in(&format!("{name}{}", bounds.strip_prefix("==")?))
    })
}

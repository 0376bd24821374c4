//! environment.yml: its pip part, and the conda packages that the catalog knows.

mod spec;

use std::path::Path;

use serde::Deserialize;

pub(crate) use self::spec::Spec;
use super::Manifest;
use crate::catalog::builds::{self, Build};
use crate::catalog::family::Family;
use crate::error::{Error, Result};
use crate::model::address::without_secrets;
use crate::model::known;
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::{Channel, Release};

#[derive(Deserialize)]
struct Environment {
    #[serde(default)]
    channels: Option<Vec<String>>,
    dependencies: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    Conda(String),
    Pip { pip: Option<Vec<String>> },
}

fn parse(path: &Path, text: &str) -> Result<Environment> {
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
    Ok(environment)
}

/// Its lines for conda, and those for pip.
pub(crate) fn entries(path: &Path, text: &str) -> Result<(Vec<String>, Vec<String>)> {
    let mut specs = Vec::new();
    let mut lines = Vec::new();
    for entry in parse(path, text)?.dependencies {
        match entry {
            Entry::Conda(spec) => specs.push(spec),
            Entry::Pip { pip } => lines.extend(pip.unwrap_or_default()),
        }
    }
    Ok((specs, lines))
}

impl Manifest {
    pub(super) fn add_conda_environment(
        &mut self,
        path: &Path,
        text: &str,
        want: &Want,
    ) -> Result<()> {
        let environment = parse(path, text)?;
        let mut specs = Vec::new();
        let mut lines = Vec::new();
        for entry in &environment.dependencies {
            match entry {
                Entry::Conda(line) => match Spec::parse(line) {
                    Some(spec) => specs.push(spec),
                    None => self
                        .unread
                        .push(format!("the line \"{}\"", without_secrets(line))),
                },
                Entry::Pip { pip } => lines.extend(pip.iter().flatten().cloned()),
            }
        }
        for spec in &specs {
            let name = spec.package();
            match Family::of(&name) {
                Some(family) if family.lead() == name => {
                    let channels = environment.channels.as_deref().unwrap_or_default();
                    match build_for(family, spec, &specs, channels, want) {
                        Some(build) if !self.builds.iter().any(|own| own.name() == name) => {
                            self.builds.push(build)
                        }
                        Some(_) => {}
                        None => self.unread.push(format!("conda's {}", spec.text)),
                    }
                }
                Some(_) => self.companions.push(name),
                None if known::package(&name).is_some() => {
                    self.unread.push(format!("conda's {}", spec.text))
                }
                None => {}
            }
        }
        self.add_requirements(path, &lines.join("\n"), want)
    }
}

/// The build of a family that conda would install, if the catalog can tell.
fn build_for(
    family: &'static Family,
    spec: &Spec,
    all: &[Spec],
    channels: &[String],
    want: &Want,
) -> Option<Build> {
    let own: Vec<_> = all
        .iter()
        .filter(|other| other.package() == family.lead())
        .collect();
    let is_toolkit = |other: &&Spec| {
        ["cudatoolkit", "cuda-version"].contains(&other.name.as_str())
            || other
                .name
                .strip_suffix("-cuda")
                .and_then(Family::of)
                .is_some()
    };
    let toolkits: Vec<_> = all.iter().filter(is_toolkit).collect();
    let is_cpu_only = all.iter().any(|other| other.name == "cpuonly")
        || own
            .iter()
            .any(|own| own.name.ends_with("-cpu") || own.build.contains("cpu"));
    let has_release = |build: &Build| {
        build.platform == want.platform && own.iter().all(|own| own.allows(&build.version))
    };
    if is_cpu_only {
        let release = builds::of(family.lead()).find(|build| has_release(build))?;
        return Some(Build::new(
            family,
            &release.version,
            Variant::Cpu,
            want.platform,
            Channel::OWN_CONDA,
        ));
    }
    let fits = |build: &&Build| {
        let Some(cuda) = build.variant.cuda() else {
            return false;
        };
        let version = pep440_rs::Version::new([cuda.major, cuda.minor].map(u64::from));
        has_release(build)
            && own
                .iter()
                .all(|own| own.cuda().is_none_or(|wanted| wanted == cuda))
            && toolkits
                .iter()
                .all(|toolkit| toolkit.allows_series(&version))
            && want
                .python
                .is_none_or(|python| build.serves_python(family.lead(), python))
    };

    // The first channel that has the package decides. A file without any is taken to mean the publisher's.
    let mut order = Vec::new();
    for name in spec
        .channel
        .iter()
        .chain(channels.iter().filter(|_| spec.channel.is_none()))
    {
        let last = name.trim_end_matches('/').rsplit('/').next();
        order.extend(last.and_then(Channel::of_conda));
    }
    if order.is_empty() && channels.is_empty() && spec.channel.is_none() {
        order = vec![Channel::OWN_CONDA, Channel::CondaForge];
    }
    for channel in order {
        let found = builds::of(family.lead())
            .filter(|build| build.channel == channel)
            .filter(fits);
        let best = found.max_by_key(|build| (build.version.clone(), build.variant));
        // The catalog has all of the publisher's channel, and only some of conda-forge: an open spec may take another.
        let is_settled = channel == Channel::OWN_CONDA || own.iter().any(|own| own.is_one_series());
        if best.is_some() || !is_settled {
            return best.filter(|_| is_settled).cloned();
        }
    }
    None
}

/// The Python that an environment file names.
pub(super) fn python_in(text: &str, local: Option<Release>) -> Option<Release> {
    let environment: Environment = serde_saphyr::from_str(text).ok()?;
    let lines = environment.dependencies.iter().filter_map(|entry| {
        if let Entry::Conda(line) = entry {
            Spec::parse(line)
        } else {
            None
        }
    });
    let python = lines.into_iter().find(|spec| spec.name == "python")?;
    super::python_within(local, |version| python.allows(version))
}

//! The facts about one machine, with their contradictions settled: a tool's word beats a person's.

use super::attachment::Attached;
use super::build_failure::{self, Failure};
use super::facts::{BuildKind, Fact, Found, Symptom};
use super::projects::{self, Kind, Project};
use super::remedies::KnownError;
use crate::catalog::family::Family;
use crate::model::facts::last_branch;
use crate::model::inventory::Image;
use crate::model::known;
use crate::model::variant::Variant;
use crate::words::list;
use crate::{
    Code, ComputeCapability, CudaVersion, Finding, Gpu, Machine, Platform, Release, Severity,
};

/// deviceQuery prints two lines between a GPU's name and its capability.
const MAX_DISTANCE_TO_CAPABILITY: u64 = 300;

#[derive(Default)]
pub(super) struct Case {
    pub facts: Vec<Found>,
    gpus: Vec<Gpu>,
    /// Capabilities that the text gets wrong.
    pub corrections: Vec<Finding>,
    pub known_machine: Option<Machine>,
    pub attached: Option<Attached>,
    /// The Python and the platform that the caller gives.
    pub stated: (Option<Release>, Option<Platform>),
    /// The platform to take where nothing else tells.
    pub likely_platform: Option<Platform>,
}

/// The value of the best fact of one kind: a tool's first, or else the first in prose.
macro_rules! best {
    ($case:expr, $kind:pat => $value:expr) => {{
        let values = $case.facts.iter().filter_map(|found| {
            if let $kind = &found.fact {
                Some((!found.by_tool, $value))
            } else {
                None
            }
        });
        values
            .min_by_key(|(in_prose, _)| *in_prose)
            .map(|(_, value)| value)
    }};
}
pub(super) use best;

impl Case {
    pub fn new(mut facts: Vec<Found>) -> Self {
        // "GK208B [GeForce GT 710]" is one mention, and so is "RTX 3090".
        let spans: Vec<_> = facts
            .iter()
            .filter(|found| matches!(found.fact, Fact::Gpu(_)))
            .map(|found| found.span.clone())
            .collect();
        let is_inside_another = |found: &Found| {
            spans.iter().any(|span| {
                *span != found.span
                    && span.start <= found.span.start
                    && found.span.start < span.end
                    && (span.start < found.span.start || span.end > found.span.end)
            })
        };
        facts.retain(|found| !matches!(found.fact, Fact::Gpu(_)) || !is_inside_another(found));
        let ceilings: Vec<_> = facts
            .iter()
            .filter(|found| found.by_tool)
            .map(|found| found.span.clone())
            .collect();
        facts.retain(|found| {
            !matches!(found.fact, Fact::SomeCuda(_))
                || !ceilings
                    .iter()
                    .any(|span| span.contains(&(found.span.end - 1)))
        });
        let mut case = Self {
            facts,
            ..Self::default()
        };
        case.settle_gpus();
        case
    }

    fn settle_gpus(&mut self) {
        let mentions = self.facts.iter().filter_map(|found| {
            if let Fact::Gpu(mention) = &found.fact {
                Some((found, mention.clone()))
            } else {
                None
            }
        });
        let mut mentions: Vec<_> = mentions.collect();
        let mut nameless = Vec::new();
        for found in &self.facts {
            let Fact::Capability(cc) = found.fact else {
                continue;
            };
            let is_near = |other: &Found| {
                other.span.start <= found.span.start
                    && found.span.start - other.span.start < MAX_DISTANCE_TO_CAPABILITY
            };
            let owner = mentions
                .iter()
                .rposition(|(other, _)| is_near(other))
                .or(mentions
                    .iter()
                    .position(|(_, mention)| mention.gpu.cc.contains(&cc) || !found.by_tool));
            match owner.map(|owner| &mut mentions[owner].1) {
                Some(mention)
                    if mention.gpu.cc.contains(&cc) || found.by_tool && mention.by_tool =>
                {
                    mention.gpu.cc = vec![cc]
                }
                Some(mention) if !found.by_tool => {
                    let message = format!(
                        "The {} has compute capability {}, not {cc} as line {} says.",
                        mention.gpu.name,
                        list(&mention.gpu.cc, "or"),
                        found.line
                    );
                    self.corrections.push(Finding::new(
                        Code::Caveat,
                        Severity::Note,
                        &mention.gpu.name,
                        message,
                    ));
                }
                _ => nameless.push(Gpu {
                    name: format!("sm_{}", cc.number()),
                    cc: vec![cc],
                }),
            }
        }
        let bystanders: Vec<_> = mentions
            .iter()
            .filter(|(_, mention)| mention.is_bystander)
            .map(|(_, mention)| mention.gpu.clone())
            .collect();
        let any_by_tool = mentions.iter().any(|(found, _)| found.by_tool);
        let counts = |found: &Found, gpu: &Gpu| {
            if any_by_tool {
                found.by_tool
            } else {
                !bystanders.contains(gpu)
            }
        };
        let mut gpus: Vec<_> = mentions
            .iter()
            .filter(|(found, mention)| counts(found, &mention.gpu))
            .map(|(_, mention)| mention.gpu.clone())
            .chain(nameless)
            .collect();
        if gpus.is_empty() && bystanders.iter().all(|gpu| gpu.cc == bystanders[0].cc) {
            gpus = bystanders;
        }
        // The same card named twice keeps its more exact description.
        for gpu in gpus {
            match self
                .gpus
                .iter_mut()
                .find(|other| other.cc.iter().any(|cc| gpu.cc.contains(cc)))
            {
                Some(other) => other.cc.retain(|cc| gpu.cc.contains(cc)),
                None => self.gpus.push(gpu),
            }
        }
    }

    /// The caller's GPUs, or else those of the text.
    pub fn gpus(&self) -> &[Gpu] {
        match &self.known_machine {
            Some(machine) if !machine.gpus.is_empty() => &machine.gpus,
            _ => &self.gpus,
        }
    }

    pub fn machine(&self) -> Machine {
        let known = self.known_machine.as_ref();
        if let Some(machine) = known.filter(|machine| machine.found_by.is_some()) {
            return machine.clone();
        }
        let gpus = self.gpus().to_vec();
        let driver = known
            .and_then(|machine| machine.driver.clone())
            .or(best!(self, Fact::Driver(driver) => driver.clone()));
        let ceiling = best!(self, Fact::DriverCuda(cuda) => *cuda);
        // A driver that is known by its CUDA alone still rules out chips that it has dropped.
        let by_ceiling = ceiling.map(|cuda| {
            crate::DriverVersion::of_branch(last_branch(|branch| branch.cuda <= cuda).number)
        });
        let narrowed = Machine::new(gpus, driver.clone().or(by_ceiling));
        Machine {
            driver,
            driver_cuda: ceiling,
            platform: Some(self.platform()),
            ..narrowed
        }
    }

    /// A warning where the caller's GPUs take the place of others in the text.
    pub fn overruled(&self) -> Option<Finding> {
        let given = self.machine().gpus;
        let is_given = |gpu: &Gpu| {
            given
                .iter()
                .any(|other| other.cc.iter().any(|cc| gpu.cc.contains(cc)))
        };
        let named = self
            .gpus
            .first()
            .filter(|_| !self.gpus.iter().any(is_given))?;
        let message = format!(
            "The text names a {}, but this answer is for the {} that was given.",
            named.name,
            given.first()?.name
        );
        Some(Finding::new(
            Code::Caveat,
            Severity::Warning,
            &named.name,
            message,
        ))
    }

    pub fn capabilities(&self) -> Vec<ComputeCapability> {
        self.machine()
            .gpus
            .iter()
            .filter_map(|gpu| gpu.cc.last().copied())
            .collect()
    }

    pub fn is_a_jetson(&self) -> bool {
        self.gpus().is_empty() && self.is_in(super::facts::Place::Jetson)
            || self
                .capabilities()
                .into_iter()
                .any(crate::model::facts::is_tegra)
    }

    pub fn has(&self, fact: &Fact) -> bool {
        self.facts.iter().any(|found| found.fact == *fact)
    }

    /// Each kind of symptom with its subject and detail, in the order of the text.
    pub fn symptoms(&self) -> impl Iterator<Item = (Symptom, &str, &str)> {
        self.facts.iter().filter_map(|found| {
            if let Fact::Symptom {
                kind,
                subject,
                detail,
            } = &found.fact
            {
                Some((*kind, subject.as_str(), detail.as_str()))
            } else {
                None
            }
        })
    }

    pub fn shows(&self, symptom: Symptom) -> bool {
        self.symptoms().any(|(kind, ..)| kind == symptom)
    }

    /// The host that the text mentions.
    pub fn mentioned_host(&self) -> Option<&'static str> {
        let implies_it = self.projects().any(|project| project.kind != Kind::Library);
        best!(self, Fact::Uses(name) => known::package_name(name))
            .flatten()
            .or_else(|| known::hosts().map(|(name, _)| name).find(|_| implies_it))
    }

    /// The same, or else the one whose version, build or message the text holds.
    pub fn host(&self) -> Option<&'static str> {
        let mut names = self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Version { package, .. }
            | Fact::Listed { package, .. }
            | Fact::BuiltWith { package, .. } => known::package_name(package),
            Fact::SelfBuilt(package)
            | Fact::Symptom {
                subject: package, ..
            } => known::package_name(package),
            Fact::Targets { package, .. } => known::package_name(package),
            _ => None,
        });
        self.mentioned_host()
            .or_else(|| names.find(|name| known::host(name).is_some()))
    }

    /// Whether the user compiled the host. No official build serves a GPU below 3.5, so there "I compiled it"
    /// means that.
    pub fn built_the_host(&self) -> bool {
        let says_source = self.has(&Fact::FromSource);
        let had_to = self.mentioned_host().is_some()
            && self.failing_package().is_none()
            && self.capabilities().iter().any(|cc| cc.number() < 35);
        says_source && had_to
            || self
                .host()
                .is_some_and(|host| self.has(&Fact::SelfBuilt(host.into())))
    }

    pub fn python(&self) -> Option<Release> {
        self.stated
            .0
            .or(best!(self, Fact::Python(python) => *python))
    }

    pub fn gcc(&self) -> Option<u16> {
        best!(self, Fact::Gcc(gcc) => *gcc)
    }

    /// A tool's word comes first, then a version with a variant, then the earliest.
    pub fn host_version(&self) -> Option<&str> {
        let host = self.host()?;
        let versions = self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Version { package, version } | Fact::Listed { package, version }
                if known::canonical(package) == host =>
            {
                Some((found.by_tool, version.as_str()))
            }
            _ => None,
        });
        versions
            .rev()
            .max_by_key(|(by_tool, version)| (*by_tool, version.contains('+')))
            .map(|(_, version)| version)
    }

    /// The rows of `pip list` and its like.
    pub fn listed(&self) -> impl Iterator<Item = (&str, pep440_rs::Version)> {
        self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Listed { package, version } => Some((package.as_str(), version.parse().ok()?)),
            _ => None,
        })
    }

    /// The installed release of any other package. A list beats what is said in passing.
    pub fn version_of(&self, name: &str) -> Option<pep440_rs::Version> {
        let mut in_passing = self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Version { package, version } if package == name => version.parse().ok(),
            _ => None,
        });
        let listed = self.listed().find(|(package, _)| *package == name);
        let by_alias = || {
            self.listed()
                .find(|(package, _)| known::canonical(package) == name)
        };
        let version = listed.or_else(by_alias).map(|(_, version)| version);
        version
            .or_else(|| in_passing.next())
            .map(pep440_rs::Version::without_local)
    }

    /// What has stopped a build: the first failure of the highest rank.
    pub fn build_failure(&self) -> Option<&Failure> {
        let is_a_build = self.is_a_build(BuildKind::Any) || self.is_a_build(BuildKind::Package);
        let failures = self.facts.iter().filter_map(|found| match &found.fact {
            // Any program may end in an exception, so it takes a build script to blame one on that.
            Fact::BuildFailure(failure) if failure.kind == build_failure::Kind::SetupError => {
                self.is_a_build(BuildKind::Package).then_some(failure)
            }
            Fact::BuildFailure(failure) if is_a_build || failure.shows_a_build() => Some(failure),
            _ => None,
        });
        failures.min_by_key(|failure| failure.kind)
    }

    pub fn is_a_build(&self, kind: BuildKind) -> bool {
        self.has(&Fact::Build(kind))
    }

    /// The host's release that a wheel's name says it was built for.
    pub fn built_for(&self) -> Option<Release> {
        best!(self, Fact::BuiltFor(release) => *release)
    }

    pub fn host_variant(&self) -> Option<Variant> {
        let in_version = self
            .host_version()
            .and_then(|version| Variant::of(&version.parse().ok()?));
        // What an isolated build says of its host is not about the installed one.
        let stated = best!(self, Fact::BuiltWith { cuda, .. } => Variant::built_with(*cuda))
            .filter(|_| !self.is_a_build(BuildKind::Isolated));
        in_version
            .filter(|variant| *variant != Variant::Other)
            .or(stated)
    }

    /// The CUDA that the program runs with.
    pub fn runtime(&self) -> Option<CudaVersion> {
        self.host_variant()
            .and_then(Variant::cuda)
            .or(best!(self, Fact::Runtime(cuda) => *cuda))
    }

    /// The compiler's CUDA, where a tool has printed it.
    pub fn nvcc(&self) -> Option<CudaVersion> {
        best!(self, Fact::Nvcc(cuda) => *cuda)
    }

    /// Every CUDA that the prose or a folder's name mentions.
    pub fn mentioned_cudas(&self) -> Vec<CudaVersion> {
        let mut all: Vec<_> = self
            .facts
            .iter()
            .filter_map(|found| {
                if let Fact::SomeCuda(cuda) = found.fact {
                    Some(cuda)
                } else {
                    None
                }
            })
            .collect();
        all.dedup();
        all
    }

    /// The compiler's CUDA, or else the one that the prose names.
    pub fn toolkit(&self) -> Option<CudaVersion> {
        self.nvcc().or(self.mentioned_cudas().first().copied())
    }

    /// Lists of targets by the package that they are of. An unnamed list is of whatever was compiled.
    pub fn targets(&self) -> Vec<(&str, Vec<Image>)> {
        let mut lists: Vec<(&str, Vec<Image>)> = Vec::new();
        for found in &self.facts {
            let Fact::Targets {
                package,
                images,
                is_exact,
            } = &found.fact
            else {
                continue;
            };
            match lists.iter_mut().find(|(name, _)| name == package) {
                Some((_, all)) if package.is_empty() => all.extend(images),
                // The list itself beats its two ends.
                Some((_, all)) if *is_exact => all.clone_from(images),
                Some(_) => {}
                None => lists.push((package, images.clone())),
            }
        }
        lists
    }

    /// The package that raised the error, unless that is a host, only calls one, or is Python's own machinery.
    pub fn failing_package(&self) -> Option<&str> {
        if let Some(project) = best!(self, Fact::Signed(project) => *project) {
            return Some(project.name);
        }
        let last = self
            .facts
            .iter()
            .rev()
            .find_map(|found| match &found.fact {
                // A folder such as _ext or local is no package's name.
                Fact::Failing(name)
                    if !name.starts_with('_')
                        && !["local", "usr", "opt", "src"].contains(&name.as_str()) =>
                {
                    Some(name)
                }
                _ => None,
            })?;
        let is_a_host = known::hosts().any(|(_, host)| host.own_modules.contains(last));
        match projects::of_module(last) {
            Some(project) => Some(project.name).filter(|_| project.kind != Kind::Caller),
            None if is_a_host
                || ["setuptools", "pip", "ipython", "nvidia"].contains(&last.as_str()) =>
            {
                None
            }
            None => Some(last),
        }
    }

    /// The last extension in a traceback. It loads its library through the host, whose frames then come last.
    pub fn last_extension(&self) -> Option<&'static str> {
        self.facts.iter().rev().find_map(|found| match &found.fact {
            Fact::Failing(name) => projects::of_module(name)
                .filter(|own| own.is_extension())
                .map(|own| own.name),
            _ => None,
        })
    }

    /// The projects that the text names, in its order.
    fn projects(&self) -> impl Iterator<Item = &'static Project> {
        self.facts.iter().filter_map(|found| {
            // A row of a list names what is installed, and not what has failed.
            let is_a_row =
                |row: &Found| matches!(row.fact, Fact::Listed { .. }) && row.line == found.line;
            match found.fact {
                Fact::Mentions(project) if !self.facts.iter().any(is_a_row) => Some(project),
                _ => None,
            }
        })
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.projects().any(|project| project.name == name)
    }

    /// The package that failed. Where no traceback says, the first with GPU code that the text names.
    pub fn suspect(&self) -> Option<&str> {
        let has_traceback = self
            .facts
            .iter()
            .any(|found| matches!(found.fact, Fact::Failing(_)));
        let is_apart =
            |project: &&Project| project.kind != Kind::Caller && Family::of(project.name).is_none();
        self.failing_package().or_else(|| {
            self.projects()
                .find(is_apart)
                .filter(|_| !has_traceback)
                .map(|project| project.name)
        })
    }

    /// Whether a package is compiled against a host. One without an entry mostly is.
    pub fn is_extension(&self, name: &str) -> bool {
        projects::of_module(name).map_or(self.host().is_some(), |project| project.is_extension())
    }

    /// The messages that have a row of their own, each with its details and its place in the text.
    pub fn known_errors(&self) -> impl Iterator<Item = (&'static KnownError, &[String], u64)> {
        self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Known(error, details) if error.applies_to(self) => {
                Some((*error, &details[..], found.span.start))
            }
            _ => None,
        })
    }

    /// Where a symptom first shows.
    pub fn start_of(&self, symptom: Symptom) -> Option<u64> {
        let mut own = self
            .facts
            .iter()
            .filter(|found| matches!(found.fact, Fact::Symptom { kind, .. } if kind == symptom));
        own.next().map(|found| found.span.start)
    }

    pub fn host_release(&self) -> Option<pep440_rs::Version> {
        Some(pep440_rs::Version::new(
            self.host_version()?
                .parse::<pep440_rs::Version>()
                .ok()?
                .release(),
        ))
    }
}

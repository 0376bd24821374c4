//! The facts about one machine, with their contradictions settled: a tool's word beats a person's.

use super::Clue;
use super::attachment::Attached;
use super::facts::{Fact, Found, Place, Symptom};
use super::projects::{self, Kind, KnownError, Project};
use crate::catalog::family::Family;
use crate::model::facts::last_branch;
use crate::model::installation::{Installation, Installer, ProjectTool};
use crate::model::inventory::Image;
use crate::model::known;
use crate::model::variant::Variant;
use crate::report::command::{Command, CommandPrinter};
use crate::words::list;
use crate::{
    Code, ComputeCapability, CudaVersion, Finding, Gpu, Machine, Platform, Release, Severity,
};

/// deviceQuery prints two lines between a GPU's name and its capability.
const MAX_DISTANCE_TO_CAPABILITY: u64 = 300;

#[derive(Default)]
pub(super) struct Case {
    facts: Vec<Found>,
    gpus: Vec<Gpu>,
    /// Capabilities that the text gets wrong.
    pub corrections: Vec<Finding>,
    pub known_machine: Option<Machine>,
    pub attached: Option<Attached>,
    /// The Python and the platform that the caller gives.
    pub stated: (Option<Release>, Option<Platform>),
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

    pub fn machine(&self) -> Machine {
        let known = self.known_machine.as_ref();
        if let Some(machine) = known.filter(|machine| machine.found_by.is_some()) {
            return machine.clone();
        }
        let gpus = known
            .map(|machine| machine.gpus.clone())
            .filter(|gpus| !gpus.is_empty())
            .unwrap_or_else(|| self.gpus.clone());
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

    pub fn platform(&self) -> Platform {
        if let Some(platform) = self.stated.1.or(self
            .has(&Fact::Place(Place::Embedded))
            .then_some(Platform::WindowsX86_64))
        {
            return platform;
        }
        let named = |platform| self.has(&Fact::Platform(platform));
        // WSL is Linux, on Windows.
        [
            Platform::LinuxAarch64,
            Platform::LinuxX86_64,
            Platform::WindowsX86_64,
        ]
        .into_iter()
        .find(|&platform| named(platform))
        .unwrap_or(Platform::LinuxX86_64)
    }

    pub fn is_a_jetson(&self) -> bool {
        self.capabilities()
            .into_iter()
            .any(crate::model::facts::is_tegra)
    }

    pub fn has(&self, fact: &Fact) -> bool {
        self.facts.iter().any(|found| found.fact == *fact)
    }

    /// Each kind of symptom with its subject and detail, in the order of the text.
    pub fn symptoms(&self) -> impl Iterator<Item = (Symptom, &'static str, &str)> {
        self.facts.iter().filter_map(|found| {
            if let Fact::Symptom {
                kind,
                subject,
                detail,
            } = &found.fact
            {
                Some((*kind, *subject, detail.as_str()))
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
        best!(self, Fact::Uses(name) => *name)
            .or_else(|| known::hosts().map(|(name, _)| name).find(|_| implies_it))
    }

    /// The same, or else the one whose version, build or message the text holds.
    pub fn host(&self) -> Option<&'static str> {
        let mut names = self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Version { package, .. } | Fact::BuiltWith { package, .. } => {
                known::package_name(package)
            }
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
        let mut own_builds = self
            .facts
            .iter()
            .filter(|found| matches!(found.fact, Fact::SelfBuilt(_)));
        let says_source = own_builds.any(|found| found.quote.contains("source"));
        let had_to = self.mentioned_host().is_some()
            && self.failing_package().is_none()
            && self.capabilities().iter().any(|cc| cc.number() < 35);
        says_source && had_to
            || self
                .host()
                .is_some_and(|host| self.has(&Fact::SelfBuilt(host)))
    }

    /// An empty installation for the Python, the platform and the place that the text shows.
    pub fn destination(&self) -> Installation {
        let mut installation = Installation::of(Vec::new());
        let interpreter = &mut installation.interpreter;
        (interpreter.release, interpreter.platform) = (self.python(), Some(self.platform()));
        let is_in = |place| self.has(&Fact::Place(place));
        if is_in(Place::Embedded) {
            interpreter.program = Some(r"python_embeded\python.exe".into());
        } else if is_in(Place::UvProject) {
            (interpreter.project, installation.installer) = (Some(ProjectTool::Uv), Installer::Uv);
        } else if is_in(Place::PoetryProject) {
            interpreter.project = Some(ProjectTool::Poetry);
        } else if let Some(program) = best!(self, Fact::Interpreter(program) => program) {
            interpreter.program = Some(program.into());
        } else if is_in(Place::Conda) {
            installation.installer = Installer::Conda;
        }
        installation
    }

    pub fn printer(&self) -> CommandPrinter {
        CommandPrinter::of(&self.destination())
    }

    /// A command for the reporter's system.
    pub fn print(&self, command: &Command) -> String {
        self.printer().print(command)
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
            Fact::Version { package, version } if *package == host => {
                Some((found.by_tool, version.as_str()))
            }
            _ => None,
        });
        versions
            .rev()
            .max_by_key(|(by_tool, version)| (*by_tool, version.contains('+')))
            .map(|(_, version)| version)
    }

    /// The installed release of any other package.
    pub fn version_of(&self, name: &str) -> Option<pep440_rs::Version> {
        let versions = self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Version { package, version } if *package == name => {
                let is_listed = found.quote.contains("version") || found.quote.contains("==");
                Some((!is_listed, version.parse::<pep440_rs::Version>().ok()?))
            }
            _ => None,
        });
        versions
            .min_by_key(|(in_passing, _)| *in_passing)
            .map(|(_, version)| version.without_local())
    }

    /// The host's release that a wheel's name says it was built for.
    pub fn built_for(&self) -> Option<Release> {
        best!(self, Fact::BuiltFor(release) => *release)
    }

    pub fn host_variant(&self) -> Option<Variant> {
        let in_version = self
            .host_version()
            .and_then(|version| Variant::of(&version.parse().ok()?));
        let stated = best!(self, Fact::BuiltWith { cuda, .. } => Variant::built_with(*cuda));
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
        best!(self, Fact::Nvcc(cuda) => *cuda).or(self.mentioned_cudas().first().copied())
    }

    /// Lists of targets by the package that they are of. An unnamed list is of whatever was compiled.
    pub fn targets(&self) -> Vec<(&str, Vec<Image>)> {
        let mut lists: Vec<(&str, Vec<Image>)> = Vec::new();
        for found in &self.facts {
            let Fact::Targets { package, images } = &found.fact else {
                continue;
            };
            match lists.iter_mut().find(|(name, _)| name == package) {
                Some((_, all)) if package.is_empty() => all.extend(images),
                // The list itself beats its two ends.
                Some((_, all)) if found.quote.contains("sm_") => all.clone_from(images),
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
                        && !["local", "usr", "opt"].contains(&name.as_str()) =>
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

    /// The projects that the text names, in its order.
    fn projects(&self) -> impl Iterator<Item = &'static Project> {
        self.facts.iter().filter_map(|found| {
            if let Fact::Mentions(project) = found.fact {
                Some(project)
            } else {
                None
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
        projects::of_module(name).map_or(self.host().is_some(), |project| {
            project.kind == Kind::Extension
        })
    }

    /// The messages that have a row of their own, each with its place in the text.
    pub fn known_errors(&self) -> impl Iterator<Item = (&'static KnownError, u64)> {
        self.facts.iter().filter_map(|found| {
            if let Fact::Known(error) = found.fact {
                Some((error, found.span.start))
            } else {
                None
            }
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

    pub fn clues(&self) -> Vec<Clue> {
        let mut clues: Vec<Clue> = Vec::new();
        for found in &self.facts {
            let fact = match &found.fact {
                Fact::Symptom { .. } | Fact::Known(_) => "message".to_owned(),
                Fact::Signed(project) => format!("raised in {}", project.name),
                Fact::Gpu(mention) if mention.is_bystander => {
                    format!("{}, which is not at fault", mention.gpu.name)
                }
                Fact::Gpu(mention) => format!("GPU {}", mention.gpu.name),
                Fact::OtherMaker => "another maker's GPU".into(),
                Fact::Capability(cc) => format!("compute capability {cc}"),
                Fact::Driver(driver) => format!("driver {driver}"),
                Fact::DriverCuda(cuda) => {
                    format!("the driver allows up to CUDA {cuda}; that is no installed toolkit")
                }
                Fact::Nvcc(cuda) => format!("nvcc {cuda}"),
                Fact::Runtime(cuda) => format!("CUDA runtime {cuda}"),
                Fact::SomeCuda(cuda) => format!("some CUDA {cuda}"),
                Fact::Version { package, version } => format!("{package} {version}"),
                Fact::BuiltWith {
                    package,
                    cuda: None,
                } => format!("{package} has no CUDA"),
                Fact::BuiltWith {
                    package,
                    cuda: Some(cuda),
                } => {
                    format!("{package} is built with CUDA {cuda}")
                }
                Fact::Targets { package, .. } => {
                    format!(
                        "targets of {}",
                        if package.is_empty() {
                            "the build"
                        } else {
                            package
                        }
                    )
                }
                Fact::BuiltFor(release) => {
                    format!(
                        "a wheel that was built for {} {release}",
                        self.host().unwrap_or("release")
                    )
                }
                Fact::SelfBuilt("") => "something was compiled locally".into(),
                Fact::SelfBuilt(package) => format!("{package} was compiled locally"),
                Fact::Failing(name) if Some(name.as_str()) == self.failing_package() => {
                    format!("raised in {name}")
                }
                Fact::Python(python) => format!("Python {python}"),
                Fact::Platform(platform) if *platform == self.platform() => platform.to_string(),
                Fact::Gcc(gcc) => format!("gcc {gcc}"),
                _ => continue,
            };
            if !clues
                .iter()
                .any(|clue| clue.fact == fact && (fact != "message" || clue.quote == found.quote))
            {
                clues.push(Clue {
                    fact,
                    line: found.line,
                    quote: found.quote.clone(),
                });
            }
        }
        clues
    }
}

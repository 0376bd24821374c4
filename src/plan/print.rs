//! A plan as words and as a short command. The command pins what matters, and leaves the rest to the installer.
//!
//! `==2.5.1` is met by an installed `2.5.1+cpu`, and pip then changes nothing. So a build is either named with its
//! variant, or installed by force.

use pep440_rs::Version;
use pep508_rs::VersionOrUrl;

use super::{Goal, Plan, Put, Request, Step};
use crate::catalog::builds::{Build, conda_cudnn};
use crate::catalog::family::Family;
use crate::model::installation::{Installer, TargetKind};
use crate::model::known;
use crate::model::package_facts::IndexKind;
use crate::model::platform::Os;
use crate::model::requirement::{self, name_in};
use crate::model::variant::Variant;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, CondaInstall, Install};
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::package::cuda_of;
use crate::{Channel, Choice, Fix, InstallFormat, Release, Verdict};

/// A plan as the first fix of a report.
#[derive(Clone)]
pub(crate) struct Offered {
    pub fix: Fix,
    /// Each package that it installs, with the version.
    pub versions: Vec<(String, Version)>,
}

impl Plan {
    /// The Pythons that it comes for.
    fn pythons(&self, request: &Request) -> Vec<Release> {
        let builds = self.puts().filter(|put| put.offer.build().is_some());
        let names: Vec<_> = builds.map(|put| put.name.as_str()).collect();
        match self.lead_build() {
            Some(build) if self.is_from_the_catalog => build.pythons(&names),
            _ => Vec::from_iter(self.other_python().or(request.want().python)),
        }
    }

    /// The Python to install it for: the user's own, or else the newest that it comes for.
    fn python(&self, request: &Request) -> Option<Release> {
        self.other_python()
            .or(request.want().python)
            .or_else(|| self.pythons(request).last().copied())
    }

    /// What pip or uv is asked for.
    pub fn install(&self, request: &Request) -> Install {
        let mut install = Install::default();
        let lead = self.lead_build();
        // A declared build pins NVIDIA's libraries itself, to versions that are not known.
        let hides_its_pins = lead.is_some_and(|build| build.channel != Channel::Default);
        let mut pins = Vec::new();
        for put in self
            .puts()
            .filter(|put| put.is_principal || put.needs_a_pin)
        {
            let is_wanted = request
                .wanted
                .iter()
                .any(|root| root.name.as_ref() == put.name);
            let is_its_library = known::vendor_of_wheel(&put.name).is_some() && !is_wanted;
            if hides_its_pins && is_its_library {
                install
                    .requirements
                    .extend(put.implied_need.as_ref().map(requirement::title));
                continue;
            }
            install.requirements.push(self.requirement(put, request));
            if is_met_already(put, request) {
                install.replace.push(put.name.clone());
            }
            if let Some(build) = put.offer.build() {
                let facts = lead.unwrap_or(build).facts();
                install.index = facts.index.or(install.index);
                if put.name == build.name() {
                    pins.extend(facts.pins);
                }
                let own = facts
                    .pins_with
                    .into_iter()
                    .filter(|(name, _)| *name == put.name);
                pins.extend(own.map(|(_, pin)| pin));
            }
        }
        for step in &self.steps {
            match step {
                // A third party's index has no companions.
                Step::Require(need) if Family::of(need.name.as_ref()).is_some() => {}
                Step::Require(need) => pins.push(requirement::title(need)),
                _ => {}
            }
        }
        for pin in pins {
            let is_settled = self
                .puts()
                .any(|put| put.name == name_in(&pin) && (put.is_principal || put.needs_a_pin));
            if !is_settled && !install.requirements.contains(&pin) {
                install.requirements.push(pin);
            }
        }
        // Installing by force would also replace dependencies that are to stay.
        let is_the_same = |put: &Put| put.from == Some(put.offer.version.to_string());
        let moves_a_host = self
            .puts()
            .any(|put| known::host(&put.name).is_some() && !is_the_same(put));
        install.no_deps = !install.replace.is_empty()
            && self
                .puts()
                .all(|put| put.from.is_some() && (put.is_principal || put.needs_a_pin))
            && request.base.kind == TargetKind::Environment
            && !moves_a_host;
        // The damage may be in the installer's cache too.
        install.no_cache = self.puts().any(is_the_same);
        // The publisher's index has little else.
        let needs_another_index = self.steps.iter().any(|step| match step {
            Step::Install(put) => {
                (put.is_principal || put.needs_a_pin) && put.offer.build().is_none()
            }
            Step::Require(need) => {
                request.wanted.contains(need) && Family::of(need.name.as_ref()).is_none()
            }
            _ => false,
        });
        if let Some((kind, _)) = &mut install.index
            && needs_another_index
        {
            if *kind == IndexKind::IndexUrl {
                *kind = IndexKind::ExtraIndexUrl;
            }
            install.pools_indexes = true;
        }
        install
    }

    fn requirement(&self, put: &Put, request: &Request) -> String {
        let name = &put.name;
        let Some(build) = put.offer.build() else {
            let own = request
                .wanted
                .iter()
                .filter(|root| root.name.as_ref() == name);
            let extras: Vec<_> = own
                .clone()
                .flat_map(|root| &root.extras)
                .map(ToString::to_string)
                .collect();
            let extras = if extras.is_empty() {
                String::new()
            } else {
                format!("[{}]", extras.join(","))
            };
            for root in own {
                if let Some(VersionOrUrl::Url(url)) = &root.version_or_url {
                    return format!("{name}{extras} @ {}", crate::model::address::shown(url));
                }
            }
            return format!("{name}{extras}=={}", put.offer.version);
        };
        let build = self.lead_build().unwrap_or(build);
        let facts = build.facts();
        let release = put.offer.version.clone().without_local();
        if facts.one_variant.contains(name) {
            return format!("{name}=={release}");
        }
        if build.is_tagged() {
            return format!("{name}=={release}+{}", build.variant);
        }
        // An old build without a label differs from the default one by its address alone.
        match (facts.by_address, self.python(request)) {
            (Some(folder), Some(python)) => {
                format!(
                    "{name} @ {folder}/{name}-{release}-{}.whl",
                    tags(build, python)
                )
            }
            _ => format!("{name}=={release}"),
        }
    }

    /// What conda is asked for, if the plan is conda's.
    pub fn conda_install(&self, request: &Request) -> Option<CondaInstall> {
        if let Some(Step::Conda(install, _)) = self.steps.last() {
            return Some(install.clone());
        }
        let build = self.lead_build().filter(|build| build.channel.is_conda())?;
        let facts = build.facts();
        let mut install = CondaInstall {
            channels: facts.conda_channels,
            driver_cuda: request
                .assumed_cuda()
                .filter(|_| build.channel == Channel::CondaForge),
            ..CondaInstall::default()
        };
        let is_elsewhere = self.other_python().is_some()
            || request.want().python.is_none()
            || !request.base.installer.is_conda();
        if is_elsewhere && let Some(python) = self.python(request) {
            install.create = Some(format!("{}{}", build.name(), build.version));
            install.specs.push(format!("python={python}"));
        }
        install.specs.extend(facts.conda_spec.or(Some(format!(
            "{}={}",
            build.name(),
            build.version
        ))));
        for step in &self.steps {
            match step {
                Step::Install(put) if put.name != build.name() && put.offer.build().is_some() => {
                    let release = put.offer.version.clone().without_local();
                    install.specs.push(format!("{}={release}", put.name));
                }
                Step::Require(need) => install.specs.push(requirement::title(need)),
                _ => {}
            }
        }
        install.specs.extend(cudnn_pin(build, request));
        install
            .specs
            .extend(facts.conda_extras.into_iter().chain(facts.pins));
        Some(install)
    }

    /// The plan as `resolve` and `fleet` give it. `format` is by default that of the environment's own tool.
    pub fn choice(&self, request: &Request, format: Option<InstallFormat>) -> Choice {
        self.choice_of(self.install(request), request, format)
    }

    /// The same, where the caller has added to what is installed.
    pub fn choice_of(
        &self,
        asked: Install,
        request: &Request,
        format: Option<InstallFormat>,
    ) -> Choice {
        let conda = self.conda_install(request);
        let is_elsewhere = match &conda {
            Some(conda) => conda.create.is_some(),
            None => {
                self.other_python().is_some()
                    || request.want().python.is_none() && self.is_from_the_catalog
            }
        };
        let mut printer = printer_for(request, conda.is_some());
        if is_elsewhere {
            printer = printer.elsewhere();
        }
        let install = printer.with_indexes(&self.with_its_indexes(asked.clone()));
        let command = conda
            .clone()
            .map_or(Command::Install(install.clone()), Command::Conda);
        let (text, program) = match format {
            Some(InstallFormat::Requirements) if conda.is_none() => {
                (self.requirements_txt(install), Vec::new())
            }
            Some(InstallFormat::Pyproject) if conda.is_none() => {
                (self.pyproject(install), Vec::new())
            }
            _ => (printer.print(&command), printer.program(&command)),
        };

        let judge = Judge::new(&self.after);
        let judged: Vec<_> = judge
            .reported
            .iter()
            .map(|&place| judge.subjects[place].package)
            .collect();
        let main = judged
            .iter()
            .find(|package| known::host(&package.name).is_some())
            .or(judged.first());
        let mut oldest_driver = None;
        for device in Device::all(&request.targets()) {
            for &place in &judge.reported {
                oldest_driver = oldest_driver.max(judge.oldest_driver(place, device.cc));
            }
        }
        let is_named =
            |put: &&Put| put.is_principal || put.needs_a_pin && request.family().is_none();
        let release = |put: &Put| put.offer.version.clone().without_local();
        let build = self.lead_build();
        let channel = build.map_or(Channel::Default, |build| build.channel);
        let variant = build
            .map(|build| build.variant)
            .or(main.and_then(|own| cuda_of(own)).map(Variant::Cuda));
        Choice {
            packages: self
                .puts()
                .filter(is_named)
                .map(|put| (put.name.clone(), release(put).to_string()))
                .collect(),
            variant: variant.map_or("default".to_owned(), |variant| variant.to_string()),
            command: text,
            channel,
            third_party: matches!(channel, Channel::Community | Channel::CondaForge),
            verdict: self.verdict,
            evidence: judged
                .iter()
                .map(|package| package.evidence)
                .max()
                .unwrap_or_default(),
            oldest_driver,
            pythons: self.pythons(request),
            glibc: build.and_then(Build::glibc),
            program,
            order: self
                .puts()
                .filter(|put| put.is_principal)
                .map(|put| put.name.clone())
                .collect(),
            release: self.puts().next().map_or(Version::new([0]), release),
            install: (conda.is_none() && !is_elsewhere).then_some(asked),
        }
    }

    fn with_its_indexes(&self, mut install: Install) -> Install {
        for (kind, address) in self.indexes.indexes() {
            install.add_index(*kind, address);
        }
        install.pools_indexes |= self.indexes.pools_indexes;
        install
    }

    fn requirements_txt(&self, mut install: Install) -> String {
        // The file's other requirements still need the default index.
        if let Some((kind @ IndexKind::IndexUrl, _)) = &mut install.index {
            *kind = IndexKind::ExtraIndexUrl;
        }
        let mut lines = install.index_lines();
        let is_default = self
            .lead_build()
            .is_some_and(|build| build.channel == Channel::Default);
        for line in install.requirements {
            // `===` refuses an installed variant.
            let is_forced = is_default && install.replace.iter().any(|name| name == name_in(&line));
            lines.push(if is_forced {
                line.replacen("==", "===", 1)
            } else {
                line
            });
        }
        lines.join("\n")
    }

    fn pyproject(&self, mut install: Install) -> String {
        let quoted: Vec<_> = install
            .requirements
            .iter()
            .map(|need| format!("\"{need}\""))
            .collect();
        let own_index = install.index.take();
        install.pools_indexes = self.indexes.pools_indexes || !install.only_wheels.is_empty();
        let mut text = format!(
            "[project]\ndependencies = [{}]{}",
            quoted.join(", "),
            install.uv_table()
        );
        let (Some((kind, address)), Some(build)) = (own_index, self.lead_build()) else {
            return text;
        };
        if !build.is_tagged() && build.facts().by_address.is_some() {
            return text;
        }
        let name = format!("{}-{}", build.family.publishing().index_name, build.variant);
        text += &format!("\n\n[[tool.uv.index]]\nname = \"{name}\"\nurl = \"{address}\"");
        if kind == IndexKind::FindLinks {
            text += "\nformat = \"flat\"";
        }
        text += "\nexplicit = true\n\n[tool.uv.sources]";
        for put in self.puts().filter(|put| put.offer.build().is_some()) {
            text += &format!("\n{} = {{ index = \"{name}\" }}", put.name);
        }
        text
    }

    /// The plan as a fix, with all its steps in one command.
    pub fn fix(&self, request: &Request) -> Fix {
        let conda = self.conda_install(request);
        let mut printer = printer_for(request, conda.is_some());
        let is_conda_s = conda.is_some();
        let mut commands = Vec::new();
        if let (Some(python), None) = (self.other_python(), &conda) {
            commands.push(printer.move_to_a_new_environment(python));
        }
        let install = self.with_its_indexes(self.install(request));
        for step in &self.steps {
            if let Step::Remove { name, .. } = step {
                commands.push(Command::Uninstall(name.clone()));
            }
        }
        match conda {
            Some(conda) => commands.push(Command::Conda(conda)),
            None if install.requirements.is_empty() => {}
            None => commands.push(Command::Install(install)),
        }
        commands.extend(self.search_path(&printer));
        let action = match self.other_python() {
            Some(_) => Action::InstallElsewhere,
            None if self.verdict.runs() || is_conda_s => Action::Install,
            None => Action::Advice,
        };
        let summary = self.summary(request);
        Fix {
            breaks: self
                .casualties
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            ..Fix::new(action, summary, printer.print(&Command::Then(commands)))
        }
    }

    /// The command that the user has to run afterwards, if there is one.
    pub fn search_path(&self, printer: &CommandPrinter) -> Option<Command> {
        match self.steps.last()? {
            Step::AddToSearchPath(folders) => Some(printer.add_to_search_path(folders)),
            _ => None,
        }
    }

    /// `None` for a plan that changes nothing.
    pub fn offered(&self, request: &Request) -> Option<Offered> {
        if self.steps.is_empty() {
            return None;
        }
        let versions = self
            .puts()
            .map(|put| (put.name.clone(), put.offer.version.clone()));
        Some(Offered {
            fix: self.fix(request),
            versions: versions.collect(),
        })
    }

    fn summary(&self, request: &Request) -> String {
        let first = self.puts().find(|put| put.is_principal);
        let before = |put: &Put| {
            let installed = request.base.package(&known::canonical(&put.name));
            installed
                .and_then(|own| own.parsed_version())
                .or(request.near.get(&put.name).cloned())
        };
        let mut summary = match (first, self.steps.last()) {
            (None, Some(Step::Conda(install, _))) if install.reinstall => {
                "Install it again".to_owned()
            }
            (None, Some(Step::Conda(install, _))) if !self.after.unread.is_empty() => {
                return format!(
                    "Have conda pick a build for this GPU from {}. `kernelfit fix` does the same, and judges that build first",
                    install.channels.join(" and ")
                );
            }
            (None, Some(Step::Conda(..))) => "Install the libraries that it needs".to_owned(),
            (None, Some(Step::Remove { name, reason, .. })) if self.puts().next().is_none() => {
                format!("Remove {name}: {reason}")
            }
            (None, _) => format!(
                "Install {}",
                crate::words::list(self.install(request).requirements, "and")
            ),
            (Some(put), _) if put.from == Some(put.offer.version.to_string()) => {
                format!("Install {} again", put.name)
            }
            (Some(put), _) => {
                let choice = self.choice(request, None);
                let is_the_same = |own: Version| {
                    Version::new(own.release()) == Version::new(put.offer.version.release())
                };
                let keeps_it =
                    before(put).is_some_and(is_the_same) && put.offer.version.post().is_none();
                if keeps_it && Family::of(&put.name).is_some() {
                    format!("Keep this version and install its {} build", choice.variant)
                } else if request.goal == Goal::Nearest && before(put).is_some() {
                    format!("Install the nearest build that runs, {choice}")
                } else {
                    format!("Install the newest build that runs, {choice}")
                }
            }
        };
        if let Some(python) = self.other_python() {
            summary += &format!(", in a new environment with Python {python}");
        } else if request.want().python.is_none() && self.lead_build().is_some() {
            summary += &format!(", for Python {}", self.choice(request, None).python_range());
        }
        if let Some(Step::AddToSearchPath(_)) = self.steps.last() {
            summary += ", and put the libraries on the search path";
        }
        if self.is_from_the_catalog {
            summary += match self.verdict != Verdict::Unknown {
                true => " (planned from the catalog alone)",
                false => " (advice: the catalog alone cannot judge the result)",
            };
        }
        for (_, reason) in &self.casualties {
            summary += &format!(". {}", reason.trim_end_matches('.'));
        }
        summary
    }
}

fn printer_for(request: &Request, is_conda: bool) -> CommandPrinter {
    let printer = CommandPrinter::of(&request.base);
    if is_conda || printer.installer == Installer::Uv {
        return printer;
    }
    printer.using(Installer::Pip)
}

/// Whether an installer may find the requirement met by another build of the release, or by a damaged copy.
fn is_met_already(put: &Put, request: &Request) -> bool {
    let release = put.offer.version.clone().without_local();
    let has_a_label = put
        .offer
        .build()
        .map_or(put.offer.version.is_local(), Build::is_tagged);
    let from = put
        .from
        .as_ref()
        .and_then(|from| from.parse::<Version>().ok());
    match from.filter(|_| request.base.kind == TargetKind::Environment) {
        Some(from) => from == put.offer.version || !has_a_label && from.without_local() == release,
        // Nothing says which build of a family the environment holds.
        None => !has_a_label && put.offer.build().is_some(),
    }
}

fn tags(build: &Build, python: Release) -> String {
    let abi = match python {
        _ if python.major == 2 => "mu",
        _ if python < Release::new(3, 8) => "m",
        _ => "",
    };
    let platform = if build.platform.os() == Os::Windows {
        "win_amd64"
    } else {
        "linux_x86_64"
    };
    format!(
        "cp{0}{1}-cp{0}{1}{abi}-{platform}",
        python.major, python.minor
    )
}

/// conda would take the newest cuDNN that the build allows, which may have dropped the GPU.
fn cudnn_pin(build: &Build, request: &Request) -> Option<String> {
    let (cudnn, floor) = known::cudnn().floors.last()?;
    let oldest = conda_cudnn(&build.package(build.name())?);
    let is_open = build.channel == Channel::CondaForge
        && oldest.is_none_or(|oldest| oldest.major == cudnn.major);
    (is_open && request.capabilities().first() < Some(floor)).then(|| format!("cudnn<{cudnn}"))
}

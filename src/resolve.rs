//! `resolve`: the newest published build of PyTorch that runs on the given machines.

pub(crate) mod advise;
mod command;
mod fresh;
mod limits;
pub(crate) mod resolution;
mod search;
#[cfg(test)]
mod tests;

use pep440_rs::VersionSpecifiers;

use self::resolution::*;
use self::search::{Lifted, Search};
use crate::catalog::TORCH_FAMILY;
use crate::catalog::builds::Channel;
use crate::check::report::{JudgedGpu, SCHEMA};
use crate::error::{Error, Result};
use crate::model::known;
use crate::sources::env::Environment;
use crate::sources::requirements;
use crate::sources::target::Sources;
use crate::words::list;
use crate::{Machine, Options};

const JETSON_WHEELS: &str = "Up to JetPack 6, a Jetson needs the wheels that NVIDIA publishes for it. The ordinary ones need JetPack 7.";

/// Finds the newest matching set of `packages` that runs on every GPU of `machines`.
///
/// `packages` are torch, torchvision and torchaudio, each with or without bounds, such as `torch<2`.
pub fn resolve(
    packages: &[impl AsRef<str>],
    machines: &[Machine],
    options: &Options,
    request: &ResolveRequest,
) -> Result<Resolution> {
    let wanted = packages.iter().map(|text| parse_wanted(text.as_ref())).collect::<Result<Vec<_>>>()?;
    let sources = Sources::new(options, machines);
    Resolver::new(wanted, &sources, machines, request)?.resolution(request.all)
}

fn parse_wanted(text: &str) -> Result<(String, VersionSpecifiers)> {
    let requirement = requirements::parse(text).map_err(|_| {
        Error::new(format!("\"{text}\" is not a package with bounds, such as torch or \"torch<2\""))
    })?;
    let name = known::canonical(requirement.name.as_ref());
    if TORCH_FAMILY.contains(&name.as_str()) {
        return Ok((name, requirements::bounds(&requirement)));
    }
    let error =
        Error::new(format!("resolve knows the builds of {}, not of {name}", list(TORCH_FAMILY, "and")));
    Err(error.with_hint(
        match TORCH_FAMILY.iter().find(|known| strsim::damerau_levenshtein(known, &name) <= 2) {
            Some(known) => format!("did you mean {known}?"),
            None => format!("any one release can be judged: kernelfit check {name}==VERSION"),
        },
    ))
}

struct Resolver<'a> {
    search: Search<'a>,
    environment: Option<&'a Environment>,
    format: InstallFormat,
    /// Whether the format was only inferred from the environment.
    may_change_format: bool,
    gpus: Vec<JudgedGpu>,
    notes: Vec<String>,
}

impl<'a> Resolver<'a> {
    fn new(
        wanted: Vec<(String, VersionSpecifiers)>,
        sources: &'a Sources<'a>,
        machines: &[Machine],
        request: &ResolveRequest,
    ) -> Result<Self> {
        let gpus = JudgedGpu::all_known(machines)?;
        let mut notes: Vec<_> = gpus.iter().filter(|gpu| gpu.cc.len() > 1).map(ambiguity).collect();
        let mut settled = machines.to_vec();
        for machine in &mut settled {
            machine.gpus.iter_mut().for_each(|gpu| drop(gpu.cc.drain(..gpu.cc.len() - 1)));
            // A driver that serves no build at all has to be replaced whatever is installed.
            if let Some(trouble) =
                machine.gpus.iter().find_map(|gpu| crate::check::driver_trouble(machine, gpu))
            {
                notes.push(format!(
                    "{} {}. The answer assumes the newest driver for it.",
                    trouble.message, trouble.fixes[0].summary
                ));
                machine.set_driver(None);
            }
        }
        notes.dedup();
        notes.extend(
            gpus.iter()
                .flat_map(|gpu| &gpu.cc)
                .any(|&cc| crate::model::facts::is_tegra(cc))
                .then(|| JETSON_WHEELS.to_owned()),
        );

        let environment = sources.environment()?;
        let format = request.format.or(environment.map(Environment::installer)).unwrap_or(InstallFormat::Pip);
        let mut search = Search::new(wanted, sources.installer()?, settled);
        notes.extend(fresh::add_newer_release(&mut search));
        search.check_bounds()?;
        Ok(Self { search, environment, format, may_change_format: request.format.is_none(), gpus, notes })
    }

    /// The channels that the pick comes from.
    fn is_at_home(&self, channel: Channel) -> bool {
        if self.format == InstallFormat::Conda { channel.is_conda() } else { channel.is_official_wheel() }
    }

    fn best(&self, lifted: Lifted) -> Option<Choice> {
        self.search.best(|channel| self.is_at_home(channel), lifted).map(|found| self.choice(found, lifted))
    }

    fn pick(&mut self) -> Option<Choice> {
        if self.format == InstallFormat::Conda
            && self.may_change_format
            && self.best(Lifted::NOTHING).is_none()
        {
            self.format = InstallFormat::Pip;
        }
        self.best(Lifted::NOTHING)
    }

    fn resolution(mut self, all: bool) -> Result<Resolution> {
        let choice = self.pick();
        let elsewhere = self.elsewhere(choice.as_ref());
        let want = &self.search.installer.want;
        Ok(Resolution {
            schema: SCHEMA,
            python: want.python,
            platform: want.platform,
            glibc: want.glibc,
            environment: self.environment.map(|environment| environment.root.clone()),
            limits: self.limits(choice.as_ref()),
            by_retargeting: self.by_retargeting(choice.as_ref()),
            from_source: choice.is_none().then(|| self.source_build()).flatten(),
            builds: all.then(|| self.search.survey()),
            choice,
            elsewhere,
            gpus: self.gpus,
            notes: self.notes,
        })
    }

    /// The best of each other kind of source, if it is newer than the pick.
    fn elsewhere(&self, choice: Option<&Choice>) -> Vec<Choice> {
        let kinds: [fn(Channel) -> bool; 3] =
            [Channel::is_official_wheel, Channel::is_conda, |channel| channel == Channel::Community];
        let best_of = |kind: fn(Channel) -> bool| {
            let is_other = |channel| kind(channel) && !self.is_at_home(channel);
            // conda brings its own Python along, so the user's is no limit there.
            let attempts = if kind(Channel::CondaForge) {
                &[Lifted::PYTHON][..]
            } else {
                &[Lifted::NOTHING, Lifted::PYTHON]
            };
            attempts.iter().find_map(|&lifted| Some(self.choice(self.search.best(is_other, lifted)?, lifted)))
        };
        kinds.into_iter().filter_map(best_of).filter(|other| other.is_newer_than(choice)).collect()
    }
}

fn ambiguity(gpu: &JudgedGpu) -> String {
    let (usual, others) = gpu.cc.split_last().expect("an ambiguous name has capabilities");
    format!(
        "The {} was sold with different chips. This answer is for the usual one, of compute capability {usual}, and not for {}. To tell them apart, run `kernelfit gpus` or `lspci | grep -i nvidia` on that machine.",
        gpu.name,
        list(others, "or")
    )
}

//! Picks the newest build of a family that runs, among the catalog's and any that it is handed. It does no
//! I/O.

mod instructions;
mod limits;
mod search;

use pep440_rs::VersionSpecifiers;

pub(crate) use self::limits::retarget_command;
pub(crate) use self::search::{Relaxed, Search};
use crate::catalog::dependencies::Reader;
use crate::catalog::family::Family;
use crate::error::Result;
use crate::model::facts;
use crate::model::installation::{Installation, Installer};
use crate::model::wheel_tags::Want;
use crate::report::SCHEMA;
use crate::report::command::CommandPrinter;
use crate::report::findings::driver;
use crate::words::list;
use crate::{Channel, Choice, InstallFormat, JudgedGpu, Machine, Resolution};

pub(crate) const JETSON_WHEELS: &str = "Up to JetPack 6, a Jetson needs the wheels that NVIDIA publishes \
                                        for it. The ordinary ones need JetPack 7";

/// Members of one family, each with its bounds.
pub(crate) type Wanted = Vec<(String, VersionSpecifiers)>;

pub(crate) struct Chooser<'a> {
    pub search: Search<'a>,
    printer: CommandPrinter,
    format: InstallFormat,
    /// Whether the format was only inferred from the environment.
    may_change_format: bool,
    gpus: Vec<JudgedGpu>,
    pub notes: Vec<String>,
}

impl<'a> Chooser<'a> {
    /// `destination` is what the choice would be installed into. `read` gets what the catalog lacks.
    pub fn new(
        family: &'static Family,
        wanted: Wanted,
        destination: &Installation,
        machines: &[Machine],
        read: &'a Reader<'a>,
    ) -> Result<Self> {
        let gpus = JudgedGpu::all_known(machines)?;
        let mut notes: Vec<_> = gpus
            .iter()
            .filter(|gpu| gpu.cc.len() > 1)
            .map(ambiguity)
            .collect();
        for machine in machines {
            // A driver that serves no build at all has to be replaced whatever is installed.
            if let Some(trouble) = machine
                .gpus
                .iter()
                .find_map(|gpu| driver::trouble(machine, gpu))
            {
                let (cause, fix) = (&trouble.message, &trouble.fixes[0].summary);
                notes.push(format!(
                    "{cause} {fix}. The answer assumes the newest driver for it."
                ));
            }
        }
        notes.dedup();
        let format = match destination.installer {
            Installer::Pip => InstallFormat::Pip,
            Installer::Uv => InstallFormat::Uv,
            Installer::Conda | Installer::Mamba | Installer::Micromamba => InstallFormat::Conda,
        };
        let want = Want::of(&destination.interpreter, machines);
        let search = Search::new(
            family,
            wanted,
            want,
            machines.iter().map(Machine::as_target).collect(),
            read,
        );
        Ok(Self {
            search,
            printer: CommandPrinter::of(destination),
            format,
            may_change_format: true,
            gpus,
            notes,
        })
    }

    pub fn insist_on(&mut self, format: InstallFormat) {
        (self.format, self.may_change_format) = (format, false);
    }

    pub fn is_for_a_jetson(&self) -> bool {
        self.gpus
            .iter()
            .flat_map(|gpu| &gpu.cc)
            .any(|&cc| facts::is_tegra(cc))
    }

    /// The channels that the pick comes from.
    fn is_preferred(&self, channel: Channel) -> bool {
        if self.format == InstallFormat::Conda {
            channel.is_conda()
        } else {
            channel.is_official_wheel()
        }
    }

    fn best(&self, relaxed: Relaxed) -> Option<Choice> {
        let found = self
            .search
            .best(|channel| self.is_preferred(channel), relaxed)?;
        Some(self.choice(found, relaxed))
    }

    /// In a conda environment, a wheel serves where no conda package does.
    pub fn pick(&mut self) -> Option<Choice> {
        let choice = self.best(Relaxed::NOTHING);
        if choice.is_none() && self.format == InstallFormat::Conda && self.may_change_format {
            self.format = InstallFormat::Pip;
            return self.best(Relaxed::NOTHING);
        }
        choice
    }

    /// The pick under other bounds, from the same kind of source as the last one.
    pub fn pick_again(&self) -> Option<Choice> {
        self.best(Relaxed::NOTHING)
    }

    /// The pick, what stops anything newer, and the other ways. `all` also judges every build.
    pub fn resolution(&mut self, all: bool) -> Resolution {
        let choice = self.pick();
        let mut notes = self.notes.clone();
        if self.is_for_a_jetson() {
            notes.push(format!("{JETSON_WHEELS}."));
        }
        Resolution {
            schema: SCHEMA,
            python: self.search.want.python,
            platform: self.search.want.platform,
            glibc: self.search.want.glibc,
            environment: self.printer.interpreter.root.clone(),
            elsewhere: self.elsewhere(choice.as_ref()),
            limits: self.limits(choice.as_ref()),
            by_retargeting: self.by_retargeting(choice.as_ref()),
            from_source: if choice.is_none() {
                self.source_build()
            } else {
                None
            },
            builds: all.then(|| self.search.survey()),
            choice,
            gpus: self.gpus.clone(),
            notes,
        }
    }

    /// The best of each other kind of source, if it is newer than the pick.
    fn elsewhere(&self, pick: Option<&Choice>) -> Vec<Choice> {
        type IsOfKind = fn(Channel) -> bool;
        let kinds: [(IsOfKind, &[Relaxed]); 3] = [
            (
                Channel::is_official_wheel,
                &[Relaxed::NOTHING, Relaxed::PYTHON],
            ),
            // conda brings its own Python along, so the user's is no limit there.
            (Channel::is_conda, &[Relaxed::PYTHON]),
            (
                |channel| channel == Channel::Community,
                &[Relaxed::NOTHING, Relaxed::PYTHON],
            ),
        ];
        let mut choices = Vec::new();
        for (is_of_kind, attempts) in kinds {
            for &relaxed in attempts {
                let is_other = |channel| is_of_kind(channel) && !self.is_preferred(channel);
                if let Some(found) = self.search.best(is_other, relaxed) {
                    choices.push(self.choice(found, relaxed));
                    break;
                }
            }
        }
        choices.retain(|other| other.is_newer_than(pick));
        choices
    }
}

fn ambiguity(gpu: &JudgedGpu) -> String {
    let (usual, others) = gpu
        .cc
        .split_last()
        .expect("an ambiguous name has capabilities");
    format!(
        "The {} was sold with different chips. This answer is for the usual one, of compute capability \
         {usual}, and not for {}. To tell them apart, run `kernelfit gpus` or `lspci | grep -i nvidia` on \
         that machine.",
        gpu.name,
        list(others, "or")
    )
}

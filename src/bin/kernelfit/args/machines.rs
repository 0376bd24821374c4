//! The arguments that say which machines are meant.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use kernelfit::internal::Node;
use kernelfit::{DriverVersion, Error, Gpu, Machine, Options};

use super::{Cli, Command};
use crate::Failure;
use crate::show::{UNSURE, plain};

#[derive(Args)]
#[command(next_help_heading = "Which machine (default: this one)")]
pub struct MachineArgs {
    /// A GPU by name or compute capability: "Tesla K40", 1080ti, 8.6, sm_86 (repeatable)
    #[arg(long = "gpu", global = true, value_name = "NAME")]
    gpus: Vec<String>,
    /// The NVIDIA driver's version, as nvidia-smi prints it [default with --gpu: the newest that supports the GPU]
    #[arg(long, global = true, value_name = "VERSION", value_parser = with_hint::<DriverVersion>)]
    driver: Option<DriverVersion>,
    /// A snapshot from `kernelfit gpus --save`, a folder of them, or kubectl's JSON of nodes (repeatable)
    #[arg(long = "machine", global = true, value_name = "FILE")]
    snapshots: Vec<PathBuf>,
    /// The nodes that Slurm's sinfo lists
    #[arg(long, global = true)]
    slurm: bool,
    /// Only those of these Slurm partitions
    #[arg(long, global = true, value_name = "NAMES")]
    partition: Option<String>,
    /// Ask each Slurm node itself, with a short job, for its exact GPUs and driver
    #[arg(long, global = true)]
    probe: bool,
    /// The nodes that kubectl lists
    #[arg(long, global = true, alias = "k8s")]
    kubernetes: bool,
}

fn with_hint<T: std::str::FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Error| {
        error
            .hint()
            .map_or_else(|| error.to_string(), |hint| format!("{error}: {hint}"))
    })
}

fn is_on_path(program: &str) -> bool {
    kernelfit::internal::programs(program).next().is_some()
}

impl Cli {
    fn gpu_names(&self) -> impl Iterator<Item = &String> {
        let required = if let Command::Check { require, .. } = &self.command {
            &require[..]
        } else {
            &[]
        };
        self.machine.gpus.iter().chain(required)
    }

    fn names_slurm(&self) -> bool {
        self.machine.slurm || self.machine.probe || self.machine.partition.is_some()
    }

    pub fn names_a_machine(&self) -> bool {
        self.gpu_names().next().is_some() || self.names_other_machines()
    }

    /// `--gpu` alone puts a card into this machine.
    pub fn names_other_machines(&self) -> bool {
        !self.machine.snapshots.is_empty() || self.names_slurm() || self.machine.kubernetes
    }

    /// What the flags say about a machine, without a look at this one.
    pub fn stated_machine(&self, options: &Options) -> Result<Option<Machine>, Failure> {
        match &self.machine.driver {
            _ if self.names_a_machine() => self.one_machine(options).map(Some),
            driver => Ok(driver
                .as_ref()
                .map(|driver| Machine::new(Vec::new(), Some(driver.clone())))),
        }
    }

    /// With no machine named, the scheduler that is installed here is asked.
    pub fn nodes_as_they_are(&self, options: &Options) -> Result<Vec<Node>, Failure> {
        let args = &self.machine;
        let is_open = !self.names_a_machine();
        let mut nodes = args
            .snapshots
            .iter()
            .map(|path| Node::load(path))
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        if self.names_slurm() || is_open && is_on_path("sinfo") {
            let program = std::env::current_exe()
                .map_err(|error| format!("the path of kernelfit itself: {error}"))?;
            nodes.extend(Node::from_slurm(
                args.partition.as_deref(),
                args.probe.then_some(&program),
                options,
            )?);
        }
        if args.kubernetes || is_open && nodes.is_empty() && is_on_path("kubectl") {
            nodes.extend(Node::from_kubernetes()?);
        }
        let gpus = self
            .gpu_names()
            .map(|name| Gpu::named(name))
            .collect::<Result<Vec<_>, _>>()?;
        match self.command {
            Command::Fleet { .. } => nodes.extend(
                gpus.into_iter()
                    .map(|gpu| Node::new(gpu.name.clone(), Machine::new(vec![gpu], None))),
            ),
            _ => nodes
                .extend((!gpus.is_empty()).then(|| Node::new("--gpu", Machine::new(gpus, None)))),
        }
        if nodes.is_empty() {
            let hint = Some(
                "name the nodes with --machine FILE_OR_FOLDER, --slurm or --kubernetes".to_owned(),
            );
            return Err(Failure {
                message: "neither sinfo nor kubectl is on PATH".into(),
                hint,
            });
        }
        Ok(nodes)
    }

    /// The same nodes with the driver, the platform and the glibc of the flags.
    pub fn amended(&self, mut nodes: Vec<Node>) -> Vec<Node> {
        for node in &mut nodes {
            self.amend(node.machine_mut());
        }
        nodes
    }

    pub fn states_a_driver(&self) -> bool {
        self.machine.driver.is_some()
    }

    fn amend(&self, machine: &mut Machine) {
        if self.machine.driver.is_some() {
            machine.set_driver(self.machine.driver.clone());
        }
        machine.platform = self.packages.platform.or(machine.platform);
        machine.glibc = self.packages.glibc.or(machine.glibc);
    }

    pub fn machines(&self, options: &Options) -> Result<Vec<Machine>, Failure> {
        if !self.names_a_machine() {
            let mut machine = Machine::detect();
            self.amend(&mut machine);
            return Ok(vec![machine]);
        }
        let mut nodes = self.amended(self.nodes_as_they_are(options)?);
        // Machines that were named one by one stay as they are, and in their order.
        let is_fleet = self.names_slurm()
            || self.machine.kubernetes
            || nodes.len() > self.machine.snapshots.len() + 1
            || self.machine.snapshots.iter().any(|path| path.is_dir());
        if !is_fleet {
            return Ok(nodes
                .iter_mut()
                .map(|node| node.machine_mut().clone())
                .collect());
        }
        if nodes.iter().any(Node::hides_gpus) {
            let names = plain(&Node::names(nodes.iter().filter(|node| node.hides_gpus())));
            let _ = writeln!(
                anstream::stderr(),
                "{UNSURE}warning:{UNSURE:#} The GPUs of {names} are not known, so the answer does not cover \
                 them."
            );
        }
        Ok(Node::machines(&nodes))
    }

    pub fn one_machine(&self, options: &Options) -> Result<Machine, Failure> {
        let [machine] = self.machines(options)?.try_into().map_err(|_| {
            "this command takes one machine: give one --machine, or --gpu".to_owned()
        })?;
        Ok(machine)
    }
}

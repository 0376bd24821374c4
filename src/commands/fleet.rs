//! `fleet`: many machines, judged once for each kind, with the way to keep jobs off those where they would
//! fail.

mod builds;
mod hostlist;
mod kubernetes;
mod modules;
mod placement;
mod slurm;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::Path;

use serde::Serialize;

use self::builds::FleetBuild;
pub use self::modules::{ModuleReport, ModulesReport, modules};
use self::placement::Placement;
use super::check::{self, Found};
use crate::error::{Context, Error, Result};
use crate::{Gpu, Machine, Options, Report, Verdict, files};

/// In the snapshot of a node that did not answer, the reason.
const UNKNOWN_FIELD: &str = "unknown";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scheduler {
    Slurm,
    Kubernetes,
}

/// One machine of a fleet.
#[derive(Clone, Debug)]
pub struct Node {
    name: String,
    machine: Machine,
    /// Why nothing certain is known about it.
    unknown: Option<String>,
    scheduler: Option<Scheduler>,
    /// What a job can select it by: Slurm's features, or Kubernetes's labels with their values.
    tags: BTreeMap<String, String>,
}

impl Node {
    /// A node that is this machine.
    pub fn new(name: impl Into<String>, machine: Machine) -> Self {
        Self {
            name: name.into(),
            machine,
            unknown: None,
            scheduler: None,
            tags: BTreeMap::new(),
        }
    }

    /// The nodes in a snapshot, in a folder of snapshots, or in the saved output of `kubectl get nodes -o
    /// json`.
    pub fn load(path: &Path) -> Result<Vec<Self>> {
        if path.is_dir() {
            let snapshots = files::children(path)
                .into_iter()
                .filter(|file| is_snapshot_name(&files::name_of(file)) && file.is_file());
            // A node that did not answer leaves an empty or broken file.
            let or_unknown = |file: std::path::PathBuf| {
                Self::load(&file).unwrap_or_else(|error| {
                    vec![Self {
                        unknown: Some(
                            error
                                .to_string()
                                .replace(&file.display().to_string(), "its file"),
                        ),
                        ..Self::of_file(&file, Machine::default())
                    }]
                })
            };
            let nodes: Vec<_> = snapshots.flat_map(or_unknown).collect();
            return if nodes.is_empty() {
                Err(Error::new(format!(
                    "{}: it holds no .json snapshot",
                    path.display()
                )))
            } else {
                Ok(nodes)
            };
        }
        let text = files::read_named_text(path).about(path.display())?;
        match kubernetes::is_listing(&text) {
            true => kubernetes::nodes(&text).about(path.display()),
            false => {
                let unknown = serde_json::from_str::<serde_json::Value>(&text)
                    .ok()
                    .and_then(|document| Some(document[UNKNOWN_FIELD].as_str()?.to_owned()));
                Ok(vec![Self {
                    unknown,
                    ..Self::of_file(path, Machine::parse(&text, path)?)
                }])
            }
        }
    }

    fn of_file(path: &Path, machine: Machine) -> Self {
        Self::new(
            path.file_stem().unwrap_or_default().to_string_lossy(),
            machine,
        )
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its machine, as far as that is known.
    pub fn machine_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }

    /// Whether it may have GPUs that nothing tells about.
    pub fn hides_gpus(&self) -> bool {
        let gpus = &self.machine.gpus;
        self.unknown.is_some() && gpus.is_empty() || gpus.iter().any(|gpu| gpu.cc.is_empty())
    }

    /// One machine for each kind among `nodes`, with the GPUs that are known. Nodes that are down count too.
    pub fn machines(nodes: &[Self]) -> Vec<Machine> {
        let mut machines: Vec<Machine> = Vec::new();
        for (first, _) in kinds(nodes) {
            let machine = with_every_chip(&first.kind().0);
            machines.extend(
                Some(machine)
                    .filter(|machine| !machine.gpus.is_empty() && !machines.contains(machine)),
            );
        }
        machines
    }

    /// Their names in Slurm's short form, such as `gpu[01-04,07]`.
    pub fn names<'a>(nodes: impl IntoIterator<Item = &'a Self>) -> String {
        hostlist::compress(nodes.into_iter().map(Self::name))
    }

    /// All that a verdict depends on. A job may get any of its GPUs, whichever the snapshot's shell could
    /// see.
    fn kind(&self) -> (Machine, Option<&str>) {
        let mut gpus: Vec<_> = self
            .machine
            .gpus
            .iter()
            .chain(&self.machine.hidden_gpus)
            .cloned()
            .collect();
        gpus.sort_by(|a, b| (&a.cc, &a.name).cmp(&(&b.cc, &b.name)));
        gpus.dedup();
        (
            Machine {
                gpus,
                hidden_gpus: Vec::new(),
                found_by: None,
                ..self.machine.clone()
            },
            self.unknown.as_deref(),
        )
    }
}

/// Notepad adds .txt to the name that it is given.
fn is_snapshot_name(name: &str) -> bool {
    name.to_ascii_lowercase()
        .trim_end_matches(".txt")
        .ends_with(".json")
}

/// The first node of each kind, with all of them.
fn kinds(nodes: &[Node]) -> Vec<(&Node, Vec<&Node>)> {
    let mut places = HashMap::new();
    let mut kinds = Vec::new();
    for node in nodes {
        let place = *places.entry(node.kind()).or_insert_with(|| {
            kinds.push((node, Vec::new()));
            kinds.len() - 1
        });
        kinds[place].1.push(node);
    }
    kinds.sort_by_cached_key(|(first, _)| {
        let (machine, unknown) = first.kind();
        (
            machine.gpus.is_empty(),
            unknown.is_some(),
            machine
                .gpus
                .first()
                .map(|gpu| (gpu.cc.clone(), gpu.name.clone())),
            machine.driver,
        )
    });
    kinds
}

/// The answer of [`fleet`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FleetReport {
    /// The verdicts, with one entry in `gpus` for each GPU of each group. `verdict` also counts the unknown
    /// nodes.
    #[serde(flatten)]
    pub report: Report,
    /// Every node, by kind.
    pub groups: Vec<NodeGroup>,
    /// How to keep a job on the nodes where it runs. `None` if that is all of them, or none.
    pub placement: Option<Placement>,
    /// The fewest builds that serve all the known GPUs.
    pub builds: Vec<FleetBuild>,
    /// With `--driver`, what that driver would change on nodes that have another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_change: Option<DriverChange>,
}

/// The nodes on which another driver would change the answer.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DriverChange {
    /// The nodes on which it would start to run, in Slurm's short form.
    pub gains: String,
    /// Those on which it would stop.
    pub loses: String,
}

impl FleetReport {
    /// Notes what changes from `today`, which is the answer for the same nodes with their own drivers.
    pub fn compare_with(&mut self, today: &Self) {
        let running = |report: &Self| -> BTreeSet<String> {
            let groups = report
                .groups
                .iter()
                .filter(|group| group.verdict.is_some_and(Verdict::runs));
            groups.flat_map(|group| group.nodes.clone()).collect()
        };
        let before = running(today);
        let after = running(self);
        self.driver_change = Some(DriverChange {
            gains: hostlist::compress(after.difference(&before).map(String::as_str)),
            loses: hostlist::compress(before.difference(&after).map(String::as_str)),
        });
    }
}

/// Nodes with the same GPUs and driver.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct NodeGroup {
    /// Their names.
    pub nodes: Vec<String>,
    /// The same in Slurm's short form.
    pub hostlist: String,
    /// Their GPUs, each kind once.
    pub gpus: Vec<Gpu>,
    /// Their driver, where it is known.
    pub driver: Option<crate::DriverVersion>,
    /// Why nothing certain is known about them, such as "down".
    pub unknown: Option<String>,
    /// The worst verdict over the packages. `None` for nodes without a GPU.
    pub verdict: Option<Verdict>,
    /// One for each of `packages`. For unknown nodes, what their listed GPUs would give.
    pub verdicts: Vec<Verdict>,
}

/// Judges `targets`, which are those of [`check`](crate::check()), on every node.
pub fn fleet(
    targets: &[impl AsRef<OsStr>],
    nodes: &[Node],
    options: &Options,
) -> Result<FleetReport> {
    let machines = machines_of(&kinds(nodes));
    let found = Found::read(targets, &machines, options)?;
    let (report, _) = check::judge(&found, targets, &machines, options)?;
    by_node(&found, report, nodes, options)
}

fn machines_of(kinds: &[(&Node, Vec<&Node>)]) -> Vec<Machine> {
    kinds.iter().map(|(first, _)| first.kind().0).collect()
}

/// `report` is on `found`, for one machine of each kind among `nodes`.
fn by_node(
    found: &Found,
    mut report: Report,
    nodes: &[Node],
    options: &Options,
) -> Result<FleetReport> {
    let kinds = kinds(nodes);
    let machines = machines_of(&kinds);
    let mut next = 0;
    let mut group = |((first, nodes), machine): (&(&Node, Vec<&Node>), &Machine)| {
        let own = next..next + machine.gpus.len();
        next = own.end;
        let worst = |package: &crate::PackageReport| {
            package.results[own.clone()]
                .iter()
                .map(|result| result.verdict)
                .max()
        };
        let verdicts: Vec<_> = report.packages.iter().filter_map(worst).collect();
        let known = verdicts
            .iter()
            .copied()
            .max()
            .or((!own.is_empty()).then_some(report.verdict));
        NodeGroup {
            nodes: nodes.iter().map(|node| node.name.clone()).collect(),
            hostlist: Node::names(nodes.iter().copied()),
            gpus: machine.gpus.clone(),
            driver: machine.driver.clone(),
            unknown: first.unknown.clone(),
            verdict: first.unknown.as_ref().map(|_| Verdict::Unknown).or(known),
            verdicts,
        }
    };
    let groups: Vec<_> = kinds.iter().zip(&machines).map(&mut group).collect();
    report.verdict = groups
        .iter()
        .filter_map(|group| group.verdict)
        .max()
        .unwrap_or(Verdict::Unknown);
    // A node that is down will come back with the GPUs that it is listed with.
    let suits = |group: &NodeGroup| {
        group.verdict.map(|_| {
            !group.verdicts.is_empty() && group.verdicts.iter().all(|verdict| verdict.runs())
        })
    };
    let sorted: Vec<_> = kinds
        .iter()
        .zip(&groups)
        .filter_map(|((_, nodes), group)| Some((suits(group)?, &nodes[..])))
        .collect();
    let mut builds = builds::fewest(found, &report, &machines, options)?;
    for build in &mut builds {
        let mut sides = Vec::new();
        for (place, ((_, nodes), group)) in kinds.iter().zip(&groups).enumerate() {
            sides.extend(
                group
                    .verdict
                    .map(|_| (build.groups.contains(&place), &nodes[..])),
            );
        }
        build.placement = placement::choose(&sides);
    }
    Ok(FleetReport {
        driver_change: None,
        placement: placement::choose(&sorted),
        builds,
        groups,
        report,
    })
}

/// Writes a snapshot for each node, for [`Node::load`] to read.
pub fn save_nodes(nodes: &[Node], folder: &Path) -> Result<()> {
    nodes.iter().try_for_each(|node| {
        let path = folder.join(format!("{}.json", node.name.replace(['/', '\\'], "_")));
        let mut document: serde_json::Value =
            serde_json::from_str(&node.machine.to_json()).about(path.display())?;
        node.unknown
            .iter()
            .for_each(|why| document[UNKNOWN_FIELD] = why.as_str().into());
        files::write_atomically(&path, format!("{document:#}\n").as_bytes()).about(path.display())
    })
}

/// In a cluster, a name such as "rtx6000" may mean any of its chips, and none is the usual one.
fn with_every_chip(machine: &Machine) -> Machine {
    let chips = |gpu: &Gpu| {
        let is_plausible =
            |cc: &&crate::ComputeCapability| cc.major >= 3 || Some(*cc) == gpu.cc.last();
        gpu.cc
            .iter()
            .filter(is_plausible)
            .map(|&cc| Gpu {
                name: gpu.name.clone(),
                cc: vec![cc],
            })
            .collect::<Vec<_>>()
    };
    Machine {
        gpus: machine.gpus.iter().flat_map(chips).collect(),
        ..machine.clone()
    }
}

/// Runs a scheduler's client, which may wait long for a busy controller.
fn ask(command: &mut std::process::Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(std::process::Stdio::null())
        .output()
        .about(&name)?;
    let complaint = || {
        crate::decode::text(&output.stderr)
            .lines()
            .rfind(|line| !line.trim().is_empty())
            .map_or(output.status.to_string(), str::to_owned)
    };
    output
        .status
        .success()
        .then(|| crate::decode::text(&output.stdout))
        .ok_or_else(complaint)
        .about(name)
}

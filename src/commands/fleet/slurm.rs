//! Nodes from Slurm: what `sinfo` lists, and what a probe on each node reports.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use regex::Regex;

use super::{Node, Scheduler, ask};
use crate::error::{Context, Error, Result};
use crate::machine::command;
use crate::{Gpu, Machine, Options};

const FORMAT: &str = "%N|%T|%G|%f|%R";
/// The states in which a node tells nothing about itself. `*` after any state means that it does not respond.
const SILENT: [&str; 5] = ["down", "fail", "future", "inval", "unknown"];
/// What a probe needs in order to reach the controller and be allowed to run.
const PROBE_SETTINGS: [&str; 6] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_ACCOUNT",
    "SLURM_QOS",
    "SLURM_CLUSTERS",
];
/// Each probe mostly waits, and a controller should not get thousands at once.
const PROBES_AT_ONCE: usize = 32;

/// A feature may be anything, such as a Dell r740, which a lenient reading would take for a GeForce GT 740.
static GPU_FEATURE: LazyLock<Regex> = LazyLock::new(|| {
    let model = concat!(
        r"(?:[kmpt][0-9]{1,2}|p100|(?:[valhb]|g[hbv])[0-9]{1,4})[a-z]{0,2}(?:[_-].*)?",
        r"|(?:gtx|rtx|titan).*|[0-9]{3,4}_?ti"
    );
    Regex::new(&format!(
        r"^(?:(?:gpu|sku|nvidia|tesla|geforce|quadro)[_:-]?)*((?:sm|cc)[_:-]?[0-9.]{{2,4}}|{model})$"
    ))
    .expect("the pattern is constant")
});

pub(super) fn gpu_in_feature(feature: &str) -> Option<Gpu> {
    let feature = feature.to_ascii_lowercase();
    let model = GPU_FEATURE.captures(&feature)?;
    Gpu::named(&feature).or_else(|_| Gpu::named(&model[1])).ok()
}

/// The types in `gpu:k40:2(S:0,1),gpu:1,mps:100`, where `gpu:1` has none.
fn gpu_types(gres: &str) -> Vec<Option<&str>> {
    let mut depth = 0;
    let entries = gres.split(move |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let gpus = entries.filter_map(|entry| {
        let mut parts: Vec<_> = entry
            .split('(')
            .next()?
            .trim()
            .split(':')
            .filter(|part| *part != "no_consume")
            .collect();
        let count = parts.pop_if(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
        (parts.first()?.eq_ignore_ascii_case("gpu") && count != Some("0"))
            .then(|| parts.get(1).copied())
    });
    gpus.collect()
}

fn gpus(gres: &str, features: &str) -> Vec<Gpu> {
    let by_features = || {
        let named: Vec<_> = features.split(',').filter_map(gpu_in_feature).collect();
        let mut cc: Vec<_> = named.iter().flat_map(|gpu| gpu.cc.clone()).collect();
        cc.sort();
        cc.dedup();
        // Features that agree narrow an ambiguous name down. Those that do not leave every reading open.
        let common: Vec<_> = cc
            .iter()
            .copied()
            .filter(|cc| named.iter().all(|gpu| gpu.cc.contains(cc)))
            .collect();
        let name = named
            .iter()
            .find(|gpu| !gpu.name.starts_with("sm_"))
            .or(named.first())?
            .name
            .clone();
        Some(if common.is_empty() {
            Gpu {
                name: crate::words::list(named.iter().map(|gpu| &gpu.name), "or"),
                cc,
            }
        } else {
            Gpu { name, cc: common }
        })
    };
    let one = |kind: Option<&str>| {
        // A letter that NVIDIA does not use marks another maker's card, such as Xilinx's u250.
        let is_foreign = |kind: &str| {
            kind.len() > 1
                && kind.starts_with(|c| "cdefijoqrsuwxyz".contains(c))
                && kind.as_bytes()[1].is_ascii_digit()
        };
        let by_type = kind
            .filter(|kind| !is_foreign(kind))
            .and_then(|kind| Gpu::named(kind).ok());
        let narrowed = |gpu: Gpu| match by_features()
            .filter(|other| other.cc.iter().all(|cc| gpu.cc.contains(cc)))
        {
            Some(other) => Gpu {
                cc: other.cc,
                ..gpu
            },
            None => gpu,
        };
        by_type
            .map(narrowed)
            .or_else(by_features)
            .unwrap_or_else(|| Gpu {
                name: kind.unwrap_or("unnamed GPU").to_owned(),
                cc: Vec::new(),
            })
    };
    gpu_types(gres).into_iter().map(one).collect()
}

/// A node, with its GRES and the partitions to reach it by.
struct Listed<'a> {
    node: Node,
    gres: &'a str,
    partitions: Vec<&'a str>,
}

fn parse(listing: &str) -> Result<Vec<Listed<'_>>> {
    let mut nodes = BTreeMap::new();
    let mut known = BTreeMap::new();
    for line in listing
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        let [name, state, gres, features, partition] =
            line.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            return Err(Error::new(format!(
                "sinfo: this is not a line of the form {FORMAT}: {line}"
            )));
        };
        let state = state.to_ascii_lowercase();
        let silence = SILENT
            .iter()
            .find(|word| state.starts_with(**word))
            .map(|word| format!("state {word}"));
        let silence = silence.or_else(|| state.contains('*').then(|| "not responding".to_owned()));
        let gpus: &Vec<Gpu> = known
            .entry((gres, features))
            .or_insert_with(|| gpus(gres, features));
        let tags = features
            .split(',')
            .filter(|feature| *feature != "(null)" && !feature.is_empty())
            .map(|feature| (feature.to_owned(), String::new()));
        let node = Node {
            // What Slurm has configured without a GPU gets none by coming back.
            unknown: silence.filter(|_| !gpus.is_empty()),
            scheduler: Some(Scheduler::Slurm),
            tags: tags.collect(),
            ..Node::new(name, Machine::new(gpus.clone(), None))
        };
        // A node has a line for each of its partitions.
        nodes
            .entry(name)
            .or_insert(Listed {
                node,
                gres,
                partitions: Vec::new(),
            })
            .partitions
            .push(partition);
    }
    Ok(nodes.into_values().collect())
}

impl Listed<'_> {
    /// A job sees only the GPUs that it is given, so each type is asked for once.
    fn probe(&self, program: &Path) -> Result<Machine, String> {
        let mut machines = gpu_types(self.gres).into_iter().map(|kind| {
            let gres = kind.map_or("--gres=gpu:1".to_owned(), |kind| {
                format!("--gres=gpu:{kind}:1")
            });
            let mut srun = Command::new("srun");
            // Inside a job these would make the probe a step of that job, or change its output.
            let is_of_a_job = |name: &str| {
                (name.starts_with("SLURM_") || name.starts_with("SRUN_"))
                    && !PROBE_SETTINGS.contains(&name)
            };
            for (name, _) in
                std::env::vars_os().filter(|(name, _)| is_of_a_job(&name.to_string_lossy()))
            {
                srun.env_remove(name);
            }
            srun.args([
                "--nodes=1",
                "--ntasks=1",
                "--time=1",
                "--immediate=12",
                "--quiet",
                "--job-name=kernelfit",
                &gres,
            ]);
            srun.args([
                format!("--nodelist={}", self.node.name),
                format!("--partition={}", self.partitions.join(",")),
            ])
            .arg(program)
            .args(["gpus", "--json"]);
            let text = command::run(&mut srun)
                .map_err(|error| format!("srun: {error}"))?
                .text;
            // A site's prolog may print around it.
            let document = text
                .find('{')
                .zip(text.rfind('}'))
                .and_then(|(start, end)| text.get(start..=end));
            let machine = document.and_then(|document| Machine::parse(document, program).ok());
            let complaint = || {
                // Without the job's number and the node's name, nodes that fail alike form one group.
                let line = text
                    .lines()
                    .find(|line| line.contains("error"))
                    .unwrap_or("no answer");
                line.rsplit(": ")
                    .next()
                    .unwrap_or(line)
                    .replace(&self.node.name, "it")
            };
            machine
                .filter(|machine| machine.gpus.len() + machine.hidden_gpus.len() > 0)
                .ok_or_else(|| document.map_or_else(complaint, |_| "it found no GPU".into()))
        });
        let first = machines
            .next()
            .unwrap_or_else(|| Err("it has no GPU".into()))?;
        machines.try_fold(first, |mut all, next| {
            all.gpus.extend(next?.gpus);
            Ok(all)
        })
    }
}

impl Node {
    /// The nodes that `sinfo` lists, in `partitions` or in all.
    ///
    /// With `probe`, the path of kernelfit on the nodes, `srun` takes a snapshot of each one that has a GPU.
    pub fn from_slurm(
        partitions: Option<&str>,
        probe: Option<&Path>,
        options: &Options,
    ) -> Result<Vec<Self>> {
        let mut sinfo = Command::new("sinfo");
        sinfo
            .args(["--noheader", "--Node", &format!("--format={FORMAT}")])
            .args(partitions.map(|names| format!("--partition={names}")));
        let listing = ask(sinfo.env_remove("SINFO_PARTITION"))?;
        let mut listed = parse(&listing)?;
        if listed.is_empty() {
            return Err(Error::new("sinfo lists no node"));
        }
        if let Some(program) = probe {
            let mut asked: Vec<_> = listed
                .iter_mut()
                .filter(|listed| {
                    listed.node.unknown.is_none() && !listed.node.machine.gpus.is_empty()
                })
                .collect();
            let done = AtomicU64::new(0);
            let total = asked.len() as u64;
            let pool = rayon::ThreadPoolBuilder::new()
                .num_threads(PROBES_AT_ONCE.min(asked.len()).max(1))
                .build()
                .about("the probes")?;
            pool.install(|| {
                asked.par_iter_mut().with_max_len(1).for_each(|listed| {
                    match listed.probe(program) {
                        Ok(machine) => listed.node.machine = machine,
                        Err(why) => listed.node.unknown = Some(format!("the probe failed: {why}")),
                    }
                    options.report_step(
                        "Probe the nodes",
                        done.fetch_add(1, Ordering::Relaxed) + 1,
                        total,
                    );
                });
            });
        }
        Ok(listed.into_iter().map(|listed| listed.node).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn gres_and_features_name_gpus_and_nothing_else_does() {
        let read = |gres, features| {
            let each = gpus(gres, features)
                .into_iter()
                .map(|gpu| crate::words::list(gpu.cc, "or"));
            each.collect::<Vec<_>>().join(" + ")
        };
        assert_eq!(
            read("gpu:k40:2(S:0,1),gpu:a100_3g.20gb:4(S:0),mps:100", "(null)"),
            "3.5 + 8.0"
        );
        assert_eq!(
            read("gpu:nvidia_geforce_rtx_2080_ti:no_consume:1", "v100"),
            "7.5"
        );
        assert_eq!(read("gpu:4", "r740,ib,gold6230,v100-32gb"), "7.0");
        assert_eq!(read("gpu:tesla:4", "GPU_SKU:A100_SXM4,GPU_CC:8.0"), "8.0");
        assert_eq!(read("gpu:1", "1080ti,sm_61"), "6.1");
        assert_eq!(read("gpu:rtx6000:4", "turing,sm_75"), "7.5");
        assert_eq!(
            read("gpu:mi210:4,gpu:mi250x:1,gpu:u250:1", "m1000"),
            " +  + "
        );
        assert_eq!(read("gpu:1", "k40,p100"), "3.5 or 6.0");
        assert_eq!(read("gpu:2", "r740,e5-2680,m630,2080,100g,32gb"), "");
        assert!(gpus("(null)", "v100").is_empty() && gpus("gpu:0,shard:4", "").is_empty());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_line_is_read_or_refused(line in "n[0-9]\\|(idle|down)\\*?\\|[gpuk40:(),é]{0,16}\\|[ -{é]{0,12}\\|p") {
            prop_assert_eq!(parse(&line).unwrap().len(), 1);
        }
    }
}

//! The options that keep a job on the nodes where it runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::kubernetes::{DRIVER_LABELS, HOST_LABEL, PRODUCT_LABELS};
use super::slurm::gpu_in_feature;
use super::{Node, Scheduler};
use crate::report::command::quote;

/// A longer constraint is more likely a coincidence than a meaning.
const MAX_FEATURES: usize = 16;

/// Ways to keep a job off the nodes where it fails or whose GPUs are not known. Any one is enough.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Placement {
    /// Slurm's `--constraint=...`, where features tell the nodes apart.
    pub constraint: Option<String>,
    /// Slurm's `--exclude=...`.
    pub exclude: Option<String>,
    /// YAML for a pod's `spec`.
    pub affinity: Option<String>,
}

/// `groups` holds the nodes that have GPUs, with whether the job runs on them.
pub(super) fn choose(groups: &[(bool, &[&Node])]) -> Option<Placement> {
    let with = |wanted| {
        groups
            .iter()
            .filter(|(suits, _)| *suits == wanted)
            .flat_map(|(_, nodes)| nodes.iter().copied())
            .collect::<Vec<_>>()
    };
    let good = with(true);
    let bad = with(false);
    let under = |scheduler: &dyn Fn(Option<Scheduler>) -> bool| {
        let [good, bad] = [&good, &bad].map(|nodes| {
            nodes
                .iter()
                .copied()
                .filter(|node| scheduler(node.scheduler))
                .collect::<Vec<_>>()
        });
        Some((good, bad)).filter(|(_, bad)| !bad.is_empty())
    };
    // Snapshots are taken to be named after their nodes.
    let slurm = under(&|scheduler| scheduler != Some(Scheduler::Kubernetes));
    let placement = Placement {
        constraint: slurm
            .as_ref()
            .and_then(|(good, bad)| features(good, bad))
            .map(|features| format!("--constraint={}", quote(&features.join("|")))),
        exclude: slurm.map(|(_, bad)| format!("--exclude={}", quote(&Node::names(bad)))),
        affinity: under(&|scheduler| scheduler == Some(Scheduler::Kubernetes))
            .map(|(good, bad)| affinity(&good, &bad)),
    };
    (!good.is_empty() && !bad.is_empty()).then_some(placement)
}

/// Features that no bad node has, of which every good node has one.
fn features<'a>(good: &[&'a Node], bad: &[&Node]) -> Option<Vec<&'a str>> {
    let taken: BTreeSet<_> = bad.iter().flat_map(|node| node.tags.keys()).collect();
    let own = |node: &&'a Node| {
        node.tags
            .keys()
            .filter(|feature| !taken.contains(feature))
            .map(String::as_str)
            .collect::<Vec<_>>()
    };
    let (mut left, mut chosen): (BTreeSet<_>, _) = (good.iter().map(own).collect(), Vec::new());
    while !left.is_empty() && chosen.len() < MAX_FEATURES {
        let mut counts = BTreeMap::new();
        left.iter()
            .flatten()
            .for_each(|feature| *counts.entry(*feature).or_insert(0) += 1);
        // A feature that names a GPU will still be right when nodes are added.
        let (best, _) = counts
            .into_iter()
            .max_by_key(|(feature, count)| (gpu_in_feature(feature).is_some(), *count))?;
        left.retain(|features| !features.contains(&best));
        chosen.push(best);
    }
    chosen.sort_unstable();
    Some(chosen).filter(|chosen| left.is_empty() && !chosen.is_empty())
}

fn affinity(good: &[&Node], bad: &[&Node]) -> String {
    let singles = PRODUCT_LABELS.iter().map(|product| vec![*product]);
    let pairs = PRODUCT_LABELS
        .iter()
        .flat_map(|product| DRIVER_LABELS.map(|driver| vec![*product, driver]));
    let by_labels = singles.chain(pairs).find_map(|keys| {
        let values = |node: &Node| {
            keys.iter()
                .map(|key| node.tags.get(*key).cloned())
                .collect::<Option<Vec<_>>>()
        };
        let allowed: BTreeSet<_> = good
            .iter()
            .map(|node| values(node))
            .collect::<Option<_>>()?;
        let separates = !allowed.is_empty()
            && bad
                .iter()
                .all(|node| values(node).is_none_or(|values| !allowed.contains(&values)));
        // Terms are alternatives, and the expressions of one must all hold.
        separates.then(|| match keys[..] {
            [key] => vec![vec![expression(key, "In", allowed.iter().flatten())]],
            _ => allowed
                .iter()
                .map(|values| {
                    keys.iter()
                        .zip(values)
                        .map(|(key, value)| expression(key, "In", [value].into_iter()))
                        .collect()
                })
                .collect(),
        })
    });
    let hosts = bad
        .iter()
        .map(|node| node.tags.get(HOST_LABEL).unwrap_or(&node.name));
    let terms: Vec<Vec<String>> =
        by_labels.unwrap_or_else(|| vec![vec![expression(HOST_LABEL, "NotIn", hosts)]]);
    let terms: String = terms
        .iter()
        .map(|expressions| format!("\n      - matchExpressions:{}", expressions.concat()))
        .collect();
    format!(
        "affinity:\n  nodeAffinity:\n    requiredDuringSchedulingIgnoredDuringExecution:\n      \
         nodeSelectorTerms:{terms}"
    )
}

fn expression<'a>(key: &str, operator: &str, values: impl Iterator<Item = &'a String>) -> String {
    // JSON's strings are YAML's too.
    format!(
        "\n        - key: {key}\n          operator: {operator}\n          values: {}",
        serde_json::json!(values.collect::<Vec<_>>())
    )
}

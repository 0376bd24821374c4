//! Nodes from Kubernetes, by the labels of NVIDIA's GPU Feature Discovery or of a cloud.

use std::collections::{BTreeMap, HashMap};
use std::process::Command;

use serde::Deserialize;

use super::{Node, Scheduler, ask};
use crate::error::{Context, Error, Result};
use crate::{Gpu, Machine};

/// Labels that name a node's GPU, the most exact first.
pub(super) const PRODUCT_LABELS: [&str; 7] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "gpu.nvidia.com/class",
    "accelerator",
];
pub(super) const DRIVER_LABELS: [&str; 3] = [
    "nvidia.com/cuda.driver-version.major",
    "nvidia.com/cuda.driver.major",
    "nvidia.com/cuda.driver-version.full",
];
pub(super) const HOST_LABEL: &str = "kubernetes.io/hostname";

/// A list of nodes, or one node.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    kind: String,
    items: Vec<Object>,
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: BTreeMap<String, serde_json::Value>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

pub(super) fn is_listing(text: &str) -> bool {
    text.contains("\"apiVersion\"") || text.contains("\"items\"")
}

pub(super) fn nodes(text: &str) -> Result<Vec<Node>> {
    let document: Object = serde_json::from_str(text).about("not the JSON of kubectl")?;
    let objects = if document.kind == "Node" {
        vec![document]
    } else {
        document.items
    };
    if objects.is_empty()
        || objects
            .iter()
            .any(|object| !["Node", ""].contains(&object.kind.as_str()))
    {
        return Err(Error::new("it lists no nodes")
            .with_hint("save the output of: kubectl get nodes -o json"));
    }
    let mut known = HashMap::new();
    Ok(objects
        .into_iter()
        .map(|object| node(object, &mut known))
        .collect())
}

fn node(
    Object {
        metadata: Metadata { name, mut labels },
        status,
        ..
    }: Object,
    known: &mut HashMap<String, Option<Gpu>>,
) -> Node {
    let label = |key: &str| {
        labels
            .get(&format!("nvidia.com/{key}"))
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    };
    let joined = |stem: &str, parts: &[&str]| {
        let parts: Vec<_> = parts
            .iter()
            .map_while(|part| label(&format!("{stem}.{part}")))
            .collect();
        Some(parts.join(".")).filter(|joined| !joined.is_empty())
    };
    let product = PRODUCT_LABELS.iter().find_map(|key| labels.get(*key));
    let named = product.and_then(|product| {
        known
            .entry(product.clone())
            .or_insert_with(|| Gpu::named(product).ok())
            .clone()
    });
    let stated = joined("gpu.compute", &["major", "minor"])
        .and_then(|cc| cc.parse().ok())
        .map(crate::model::facts::renamed);
    let has_capacity = status.capacity.iter().any(|(resource, count)| {
        ["nvidia.com/gpu", "nvidia.com/mig-"]
            .iter()
            .any(|start| resource.starts_with(start))
            && *count != "0"
            && *count != 0
    });
    let has_gpu = stated.is_some()
        || named.is_some()
        || has_capacity
        || label("gpu.product").is_some()
        || label("gpu.present") == Some("true");
    let gpu = has_gpu.then(|| Gpu {
        name: product.map_or("unnamed GPU".to_owned(), |product| {
            product.replace('-', " ")
        }),
        cc: stated
            .map(|cc| vec![cc])
            .or(named.map(|gpu| gpu.cc))
            .unwrap_or_default(),
    });
    // The labels were renamed in version 0.15 of the device plugin.
    let driver = label("cuda.driver-version.full")
        .map(str::to_owned)
        .or_else(|| joined("cuda.driver", &["major", "minor", "rev"]));
    let mut machine = Machine::new(
        gpu.into_iter().collect(),
        driver.and_then(|driver| driver.parse().ok()),
    );
    let runtime = label("cuda.runtime-version.full")
        .map(str::to_owned)
        .or_else(|| joined("cuda.runtime", &["major", "minor"]));
    machine.driver_cuda = runtime
        .filter(|_| machine.driver.is_none())
        .and_then(|cuda| cuda.parse().ok());
    let architecture = labels.get("kubernetes.io/arch").filter(|_| has_gpu);
    machine.platform = architecture.and_then(|cpu| {
        format!("linux-{}", cpu.replace("amd64", "x86_64"))
            .parse()
            .ok()
    });
    let is_ready = status
        .conditions
        .iter()
        .all(|condition| condition.r#type != "Ready" || condition.status == "True");
    labels.retain(|key, _| {
        PRODUCT_LABELS
            .iter()
            .chain(&DRIVER_LABELS)
            .chain([&HOST_LABEL])
            .any(|known| known == key)
    });
    Node {
        unknown: (!is_ready && has_gpu).then(|| "not ready".to_owned()),
        scheduler: Some(Scheduler::Kubernetes),
        tags: labels,
        ..Node::new(name, machine)
    }
}

impl Node {
    /// The nodes of the cluster that `kubectl` is set up for.
    pub fn from_kubernetes() -> Result<Vec<Self>> {
        nodes(&ask(Command::new("kubectl").args([
            "get",
            "nodes",
            "--output=json",
            "--request-timeout=120s",
        ]))?)
        .about("kubectl")
    }
}

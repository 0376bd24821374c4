//! The solver's proof that there is no solution, in plain words.

use std::collections::{HashMap, HashSet};

use pep440_rs::Version;
use pubgrub::{DerivationTree, External, Ranges};

use super::provider::Node;
use crate::model::requirement::{Requirement, bounds, title};
use crate::model::wheel_tags::Want;

const MAX_SENTENCES: usize = 6;

type Tree = DerivationTree<Node, Ranges<Version>, String>;

/// For each pair of packages, what the releases of one were seen to ask of the other.
#[derive(Default)]
pub(super) struct Wording(HashMap<(String, String), Vec<(Version, Requirement)>>);

impl Wording {
    pub fn add(&mut self, from: &Node, version: &Version, need: &Requirement) {
        let pair = (from.name().to_owned(), need.name.to_string());
        self.0
            .entry(pair)
            .or_default()
            .push((version.clone(), need.clone()));
    }

    fn sentence(&self, from: &Node, versions: &Ranges<Version>, to: &Node) -> Option<String> {
        let all = self
            .0
            .get(&(from.name().to_owned(), to.name().to_owned()))?;
        let own = all.iter().filter(|(version, _)| versions.contains(version));
        let (version, need) =
            own.max_by_key(|(version, need)| (version, !bounds(need).is_empty()))?;
        match from {
            Node::Root if bounds(need).is_empty() => None,
            Node::Root => Some(format!("{} is asked for", title(need))),
            _ => Some(format!("{from} {version} needs {}", title(need))),
        }
    }
}

/// The facts that the proof starts from. One stands for all that differ from it in versions alone.
pub(super) fn in_words(tree: &Tree, wording: &Wording, want: &Want) -> String {
    let mut pending = vec![tree];
    let mut shared = HashSet::new();
    let mut kinds = HashSet::new();
    let mut needs = Vec::new();
    let mut causes = Vec::new();
    while let Some(next) = pending.pop() {
        match next {
            Tree::Derived(step) if step.shared_id.is_some_and(|id| !shared.insert(id)) => {}
            Tree::Derived(step) => pending.extend([&*step.cause2, &*step.cause1]),
            Tree::External(External::FromDependencyOf(from, versions, to, range)) => {
                if kinds.insert(format!("{from} {to}")) {
                    needs.extend(wording.sentence(from, versions, to));
                }
                if range.is_empty() && kinds.insert(to.to_string()) {
                    causes.push(format!("no such release of {to} installs on {want}"));
                }
            }
            Tree::External(External::Custom(node, _, reason)) => {
                let kind: String = reason.replace(|c: char| !c.is_alphabetic(), "");
                if kinds.insert(format!("{node} {kind}")) {
                    causes.push(reason.clone());
                }
            }
            Tree::External(_) => {}
        }
    }
    needs.truncate(MAX_SENTENCES - causes.len().min(MAX_SENTENCES / 2));
    needs.extend(causes);
    needs.truncate(MAX_SENTENCES);
    if needs.is_empty() {
        "no release is left".to_owned()
    } else {
        needs.join("; ")
    }
}

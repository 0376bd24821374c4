//! Sorts the posts of a thread by whose machine they describe.

use super::case::Case;
use super::evidence::Post;
use super::facts::{Fact, Found};

fn is_symptom(found: &Found) -> bool {
    matches!(found.fact, Fact::Symptom { .. } | Fact::Known(_))
}

fn gpus_of(facts: &[Found]) -> impl Iterator<Item = &crate::Gpu> {
    facts.iter().filter_map(|found| {
        if let Fact::Gpu(mention) = &found.fact {
            (!mention.is_bystander).then_some(&mention.gpu)
        } else {
            None
        }
    })
}

/// "Same problem here" starts another person's report even where nothing marks the posts.
fn split_at_echoes(post: Post) -> Vec<(String, Vec<Found>)> {
    let mut parts = vec![(post.speaker, Vec::<Found>::new())];
    for found in post.facts {
        let current = &parts[parts.len() - 1].1;
        let is_complete = current.iter().any(is_symptom) && gpus_of(current).next().is_some();
        let says_here = ["here", "me too", "+1", "also"]
            .iter()
            .any(|word| found.quote.contains(word));
        if found.fact == Fact::SameProblem && says_here && is_complete {
            parts.push((String::new(), Vec::new()));
        }
        parts
            .last_mut()
            .expect("there is always a part")
            .1
            .push(found);
    }
    parts
}

pub(super) fn cases(posts: Vec<Post>) -> Vec<Case> {
    let mut cases: Vec<(String, Vec<Found>)> = Vec::new();
    for (speaker, mut facts) in posts
        .into_iter()
        .flat_map(split_at_echoes)
        .filter(|(_, facts)| !facts.is_empty())
    {
        // What stands before the first numbered post is that post's title.
        if speaker == "#1" && cases.len() == 1 {
            cases[0].1.extend(facts);
            continue;
        }
        let returning = cases
            .iter()
            .position(|(known, _)| !speaker.is_empty() && *known == speaker);
        let complains = facts
            .iter()
            .any(|found| is_symptom(found) || found.fact == Fact::SameProblem);
        let is_known = |gpu: &crate::Gpu| {
            cases
                .iter()
                .any(|(_, facts)| gpus_of(facts).any(|other| other.cc == gpu.cc))
        };
        let brings_a_machine = gpus_of(&facts).any(|gpu| !speaker.is_empty() || !is_known(gpu));
        // Until the first report has a GPU and a symptom, a rule across the page only divides it.
        let first_is_open = cases.first().is_some_and(|(_, first)| {
            speaker.is_empty()
                && cases.len() == 1
                && (gpus_of(first).next().is_none() || !first.iter().any(is_symptom))
        });
        match returning.or(first_is_open.then_some(0)) {
            Some(place) => cases[place].1.extend(facts),
            None if cases.is_empty() => cases.push((speaker, facts)),
            None if complains && brings_a_machine => {
                if !facts.iter().any(is_symptom) {
                    facts.extend(
                        cases[0]
                            .1
                            .iter()
                            .filter(|found| {
                                is_symptom(found) || matches!(found.fact, Fact::Uses(_))
                            })
                            .cloned(),
                    );
                }
                cases.push((speaker, facts));
            }
            // A reply's prose is advice. Its guesses at a capability are kept, to be corrected.
            None => {
                let about = |(_, known): &(String, Vec<Found>)| {
                    gpus_of(known).any(|gpu| gpus_of(&facts).any(|other| other.cc == gpu.cc))
                };
                let place = cases.iter().position(about).unwrap_or(cases.len() - 1);
                let is_guess =
                    |found: &Found| matches!(found.fact, Fact::Capability(_) | Fact::EditsBuilder);
                cases[place].1.extend(
                    facts
                        .into_iter()
                        .filter(|found| is_guess(found) || found.by_tool && speaker.is_empty()),
                );
            }
        }
    }
    cases
        .into_iter()
        .map(|(_, facts)| Case::new(facts))
        .collect()
}

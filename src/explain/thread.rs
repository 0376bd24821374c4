//! Sorts the posts of a thread by whose machine they describe.

use super::evidence::Post;
use super::facts::{Fact, Found};
use super::posts::ASIDE;

fn is_symptom(found: &Found) -> bool {
    match &found.fact {
        Fact::Symptom { .. } | Fact::Known(..) => true,
        Fact::BuildFailure(failure) => failure.is_specific(),
        _ => false,
    }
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

/// A title says all it has in one line.
fn is_a_title(facts: &[Found]) -> bool {
    let mut telling = facts
        .iter()
        .filter(|found| is_symptom(found) || matches!(found.fact, Fact::Gpu(_)));
    let first = telling.next().map(|found| (found.line, &found.fact));
    // A page repeats its title.
    telling.all(|found| first.is_some_and(|(line, fact)| found.line == line || found.fact == *fact))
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

/// The facts about each machine.
pub(super) fn machines(posts: Vec<Post>) -> Vec<Vec<Found>> {
    let mut cases: Vec<(String, Vec<Found>)> = Vec::new();
    for (speaker, mut facts) in posts
        .into_iter()
        .flat_map(split_at_echoes)
        .filter(|(speaker, facts)| !facts.is_empty() && speaker != ASIDE)
    {
        // What stands before the first post is its title. It is a post of its own only if it has all that one needs.
        if let [(author, title)] = &mut cases[..]
            && (author.is_empty() || author == "#1" && !speaker.starts_with('#'))
            && !speaker.is_empty()
            && (speaker == "#1" || is_a_title(title))
        {
            title.extend(facts);
            *author = speaker;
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
                                let is_of_the_message = match &found.fact {
                                    Fact::Uses(_) | Fact::Signed(_) => true,
                                    Fact::SelfBuilt(_) => found.by_tool,
                                    _ => false,
                                };
                                is_symptom(found) || is_of_the_message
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
                let place = match cases.iter().position(about) {
                    Some(place) => place,
                    // It is right about a GPU that nobody has reported.
                    None if gpus_of(&facts).flat_map(|gpu| &gpu.cc).any(|cc| {
                        facts
                            .iter()
                            .any(|found| found.fact == Fact::Capability(*cc))
                    }) =>
                    {
                        continue;
                    }
                    None => cases.len() - 1,
                };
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
    cases.into_iter().map(|(_, facts)| facts).collect()
}

//! Slurm's short form for many names.

use std::collections::BTreeSet;

/// `gpu01 gpu02 gpu04 login` becomes `gpu[01-02,04],login`.
pub(super) fn compress<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let split = |name: &'a str| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        let number = digits.parse::<u32>().ok().filter(|_| digits.len() <= 10);
        number.map_or((name, None), |number| (stem, Some((digits.len(), number))))
    };
    let sorted: Vec<_> = names
        .map(split)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let families = sorted
        .chunk_by(|a, b| a.0 == b.0 && a.1.is_some())
        .map(|family| {
            let numbers: Vec<_> = family.iter().filter_map(|(_, number)| *number).collect();
            let written = |(width, number): (usize, u32)| format!("{number:0width$}");
            // A range takes its width from its start: 9-10 is fine, and 9-010 is not.
            let runs = numbers.chunk_by(|&(width, number), &next| {
                number
                    .checked_add(1)
                    .is_some_and(|number| written((width, number)) == written(next))
            });
            let runs: Vec<_> = runs
                .map(|run| {
                    if run.len() == 1 {
                        written(run[0])
                    } else {
                        format!("{}-{}", written(run[0]), written(run[run.len() - 1]))
                    }
                })
                .collect();
            if numbers.len() > 1 {
                format!("{}[{}]", family[0].0, runs.join(","))
            } else {
                format!("{}{}", family[0].0, runs.concat())
            }
        });
    families.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand(list: &str) -> BTreeSet<String> {
        let families = regex::Regex::new(r"([a-z0-9-]+)(?:\[([0-9,-]+)\])?").unwrap();
        let mut names = BTreeSet::new();
        for family in families.captures_iter(list) {
            let Some(runs) = family.get(2) else {
                names.insert(family[1].to_owned());
                continue;
            };
            for (first, last) in runs
                .as_str()
                .split(',')
                .map(|run| run.split_once('-').unwrap_or((run, run)))
            {
                names.extend(
                    (first.parse::<u32>().unwrap()..=last.parse().unwrap())
                        .map(|number| format!("{}{number:01$}", &family[1], first.len())),
                );
            }
        }
        names
    }

    #[test]
    fn ranges_are_short() {
        assert_eq!(
            compress("gpu02 login gpu01 gpu04 n9 n10 n".split(' ')),
            "gpu[01-02,04],login,n,n[9-10]"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_short_form_names_the_same_nodes(names in prop::collection::btree_set("(n|a1-)[0189]{0,3}", 1..30)) {
            prop_assert_eq!(expand(&compress(names.iter().map(String::as_str))), names);
        }
    }
}

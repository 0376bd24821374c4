//! One line of an environment file: conda's `CHANNEL::NAME VERSION BUILD`, in each of its spellings.

use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use regex::Regex;

use crate::CudaVersion;
use crate::model::address::without_secrets;
use crate::model::known;
use crate::model::requirement::name_in;

pub(crate) struct Spec {
    /// As it was written.
    pub text: String,
    pub channel: Option<String>,
    pub name: String,
    /// A version has to meet one of these. Any will do if there is none.
    alternatives: Vec<VersionSpecifiers>,
    pub build: String,
}

impl Spec {
    /// `None` for a form that is not understood.
    pub fn parse(line: &str) -> Option<Self> {
        static KEYED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([a-z_]+) *= *(?:"([^"]*)"|'([^']*)'|([^,\]]*))"#)
                .expect("the pattern is constant")
        });
        static SPACED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r" *([,|]) *|([<>=]) +").expect("the pattern is constant"));
        let (head, keyed) = line.trim().split_once('[').unwrap_or((line.trim(), ""));
        let (channel, head) = head
            .rsplit_once("::")
            .map_or((None, head), |(channel, rest)| (Some(channel), rest));
        let (name, rest) = head.split_at(name_in(head).len());
        let rest = SPACED.replace_all(rest.trim(), "$1$2");

        // The build follows a space, or an = that is no part of an operator.
        let is_separator = |(place, c): &(usize, char)| {
            *c == ' '
                || *c == '='
                    && rest[..*place].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '*')
        };
        let (version, build) = match rest.char_indices().find(is_separator) {
            Some((place, _)) => (&rest[..place], rest[place + 1..].trim()),
            None => (&*rest, ""),
        };
        let mut version = version.to_owned();
        let mut spec = Self {
            text: without_secrets(line.trim()),
            channel: channel.map(str::to_owned),
            name: name.to_ascii_lowercase(),
            alternatives: Vec::new(),
            build: build.to_owned(),
        };
        for found in KEYED.captures_iter(keyed) {
            let value = found.iter().skip(2).flatten().next()?.as_str().trim();
            match &found[1] {
                "version" => version = SPACED.replace_all(value, "$1$2").into_owned(),
                "build" => spec.build = value.to_owned(),
                "channel" => spec.channel = Some(value.to_owned()),
                _ => {}
            }
        }
        if name.is_empty() || rest.starts_with([':', '/']) {
            return None;
        }
        // Only the versions of the packages that are judged have to be PEP 440's. Others look like 9e or 2024a.
        match alternatives(&version) {
            Some(all) => spec.alternatives = all,
            None if spec.bears_on_the_verdict() => return None,
            None => {}
        }
        Some(spec)
    }

    fn bears_on_the_verdict(&self) -> bool {
        self.name == "python"
            || self.name.contains("cuda")
            || known::package(&self.package()).is_some()
    }

    /// The package's name on an index. conda-forge chooses a build by a suffix, as in `NAME-gpu`.
    pub fn package(&self) -> String {
        let stem = self
            .name
            .strip_suffix("-gpu")
            .or(self.name.strip_suffix("-cpu"));
        known::canonical(
            stem.filter(|stem| known::host(stem).is_some())
                .unwrap_or(&self.name),
        )
    }

    /// Its bounds as pip writes them. Of alternatives, the last stands for all.
    pub fn bounds(&self) -> String {
        self.alternatives
            .last()
            .map(ToString::to_string)
            .unwrap_or_default()
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.alternatives.is_empty()
            || self
                .alternatives
                .iter()
                .any(|bounds| bounds.contains(version))
    }

    /// Whether it allows some patch of a release such as 11.3.
    pub fn allows_series(&self, series: &Version) -> bool {
        let mut named = self
            .alternatives
            .iter()
            .flat_map(|bounds| bounds.iter())
            .map(|bound| bound.version());
        self.allows(series)
            || named.any(|version| {
                version.release().starts_with(series.release()) && self.allows(version)
            })
    }

    /// Whether it names one release, down to the patch.
    pub fn is_one_series(&self) -> bool {
        match &self.alternatives[..] {
            [only] => {
                crate::model::requirement::is_pinned(only)
                    && only.iter().all(|bound| bound.version().release().len() > 2)
            }
            _ => false,
        }
    }

    /// The CUDA release in a build such as `cuda118_py310*` or `py3.8_cuda11.3_cudnn8*`.
    pub fn cuda(&self) -> Option<CudaVersion> {
        let digits = self
            .build
            .split_once("cuda")?
            .1
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        if digits.contains('.') {
            digits.trim_end_matches('.').parse().ok()
        } else {
            CudaVersion::from_tag(digits).filter(|cuda| cuda.major > 7)
        }
    }
}

fn alternatives(version: &str) -> Option<Vec<VersionSpecifiers>> {
    let mut all = Vec::new();
    for alternative in version.split('|').filter(|_| !version.is_empty()) {
        let mut bounds = Vec::new();
        for term in alternative.split(',') {
            let numbers = term.trim_start_matches(['<', '>', '=', '!', '~']);
            let operator = &term[..term.len() - numbers.len()];
            let plain = numbers.trim_end_matches(['*', '.']);
            // `=1.2` and a bare `1.2` stand for the series, and `==1.2` for that version alone.
            let is_series = ["", "="].contains(&operator)
                || numbers.ends_with('*') && ["==", "!="].contains(&operator);
            let operator = if ["", "="].contains(&operator) {
                "=="
            } else {
                operator
            };
            if !plain.is_empty() {
                let series = format!("{operator}{plain}.*")
                    .parse()
                    .ok()
                    .filter(|_| is_series);
                bounds.push(series.or_else(|| format!("{operator}{plain}").parse().ok())?);
            }
        }
        all.push(bounds.into_iter().collect());
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_is_not_understood_is_no_spec() {
        for line in [
            "python >=3.8,(<3.9|>3.10)",
            "https://a.example/x.conda",
            "=1",
        ] {
            assert!(Spec::parse(line).is_none(), "{line}");
        }
        assert!(Spec::parse("jpeg=9e=h7f8727e_0").is_some());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_spelling_means_the_same(minor in 1..20u64, patch in 0..9u64, form in 0..7usize) {
            let next = minor + 1;
            let line = [
                format!("ops=2.{minor}=cuda118*"),
                format!("ops 2.{minor}.* *cuda118*"),
                format!("forge::ops==2.{minor}.{patch}=py3.8_cuda11.8_0"),
                format!("ops >= 2.{minor}, <2.{next} cuda118_*"),
                format!("ops=1.0|2.{minor}=cuda118"),
                format!("ops[version='>=2.{minor},<2.{next}', build=cuda118*]"),
                format!("ops=2.{minor}[build=\"cuda118*\"]"),
            ];
            let spec = Spec::parse(&line[form]).unwrap();
            prop_assert_eq!((&*spec.name, spec.cuda()), ("ops", Some(CudaVersion::new(11, 8))));
            prop_assert!(spec.allows(&Version::new([2, minor, patch])) && !spec.allows(&Version::new([2, next])));
        }

        #[test]
        fn no_line_makes_it_panic(line in r#"[a-c0-2=<>|,.*\[\]'": é]{0,16}"#) {
            prop_assert!(Spec::parse(&line).is_none_or(|spec| !spec.name.is_empty()));
        }
    }
}

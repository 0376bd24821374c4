//! Requirements such as `torch==2.5.1`, and which of them bear on GPUs.

use pep440_rs::{Operator, Version, VersionSpecifiers};
use pep508_rs::VersionOrUrl;
use serde::{Deserialize, Serialize};

use super::address::{shown, without_secrets};
use crate::error::{Error, Result};
use crate::model::known;

pub(crate) type Requirement = pep508_rs::Requirement<url::Url>;

/// It holds nothing, and its extras pin NVIDIA's libraries.
pub(crate) const TOOLKIT_METAPACKAGE: &str = "cuda-toolkit";

/// For messages that show what a requirement looks like.
pub(crate) const EXAMPLE: &str = "torch==2.5.1";

const MAX_MARKER_TERMS: usize = 64;
const MAX_FREE_TERMS: usize = 20;

/// The parser recurses at each bracket, and its work may double with each condition that is a variable of its
/// own.
fn is_too_intricate(marker: &str) -> bool {
    let words = marker.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    marker.matches('(').count() > MAX_MARKER_TERMS
        || marker.matches(['\'', '"']).count() > 2 * MAX_MARKER_TERMS
        || words.filter(|word| ["extra", "in"].contains(word)).count() > MAX_FREE_TERMS
}

/// The parser panics on a package or an extra whose name ends in `-`, `_` or `.`.
fn has_unfinished_name(text: &str) -> bool {
    const JOINERS: [char; 3] = ['-', '_', '.'];
    let names = text
        .split(['@', ';', '<', '>', '=', '!', '~', '('])
        .next()
        .unwrap_or_default();
    let mut words = names.split(|c: char| !c.is_ascii_alphanumeric() && !JOINERS.contains(&c));
    words.any(|word| word.ends_with(JOINERS) && !word.starts_with(JOINERS))
}

/// The parser panics on `'text' ~= os_name`: the operator is for versions.
fn compares_text_as_version(marker: &str) -> bool {
    marker.split("~=").skip(1).any(|right| {
        let variable = right
            .trim_start()
            .split(|c: char| !c.is_ascii_alphabetic() && !"_.".contains(c))
            .next();
        ![
            "",
            "python_version",
            "python_full_version",
            "implementation_version",
        ]
        .contains(&variable.unwrap_or_default())
    })
}

/// The parser cuts text within a character and panics. Only an address may hold more than ASCII, and can be
/// escaped.
fn in_ascii(text: &str) -> String {
    let spaced = text.replace(|c: char| c.is_whitespace(), " ");
    percent_encoding::utf8_percent_encode(&spaced, &percent_encoding::AsciiSet::EMPTY).to_string()
}

pub(crate) fn parse(text: &str) -> Result<Requirement> {
    // The parser's own message quotes the text, which may be an address with a password.
    let shown = text
        .rsplit('@')
        .next()
        .and_then(|tail| tail.split('?').next())
        .unwrap_or_default();
    let marker = text.split_once(';').map_or("", |(_, marker)| marker);
    if is_too_intricate(marker) {
        return Err(Error::new(format!(
            "past a size limit: a marker of more than {MAX_MARKER_TERMS} conditions, or {MAX_FREE_TERMS} on \
             extras and substrings"
        )));
    }
    let refuse = |cause: &str| {
        Error::new(format!(
            "\"{shown}\" is neither a file here nor a requirement such as {EXAMPLE}: {cause}"
        ))
    };
    if has_unfinished_name(text) {
        return Err(refuse("a name must end in a letter or a digit"));
    }
    if compares_text_as_version(marker) {
        return Err(refuse("~= compares versions only"));
    }
    in_ascii(text)
        .trim()
        .parse()
        .map_err(|error: pep508_rs::Pep508Error<url::Url>| {
            match text.chars().find(|c| !c.is_ascii() && !c.is_whitespace()) {
                _ if text.contains('@') => refuse("a bad address"),
                Some(foreign) => refuse(&format!("it holds the character {foreign}")),
                None => refuse(&error.message.to_string()),
            }
        })
}

/// A requirement in a package's metadata, in pip's or conda's form. It is stored as written, and parsed on
/// demand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Dependency(String);

impl Dependency {
    /// An address loses its secrets, since this is cached and printed.
    pub fn new(text: impl Into<String>) -> Self {
        Self(without_secrets(&text.into()))
    }

    pub fn name(&self) -> &str {
        name_in(&self.0)
    }

    /// Whether only an extra asks for it.
    pub fn is_optional(&self) -> bool {
        let marker = self.0.split_once(';').map_or("", |(_, marker)| marker);
        marker
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .any(|word| word == "extra")
    }

    /// The extra that asks for it.
    pub fn extra(&self) -> Option<&str> {
        let (_, marker) = self.0.split_once(';')?;
        marker.split_once("extra")?.1.split(['"', '\'']).nth(1)
    }

    /// Whether it asks for extras of the package, as `cuda-toolkit[cublas]` does.
    pub fn has_extras(&self) -> bool {
        self.0.contains('[')
    }

    /// Whether it is a name and nothing else.
    pub fn is_bare(&self) -> bool {
        self.name() == self.0
    }

    /// Old packages have bounds such as `>=1.7.*`.
    pub fn parsed(&self) -> Option<Requirement> {
        parse(&self.0)
            .or_else(|_| parse(&self.0.replace(".*", "")))
            .ok()
    }

    pub fn bounds(&self) -> VersionSpecifiers {
        if let Some(requirement) = self.parsed() {
            return bounds(&requirement);
        }
        // conda writes `NAME BOUNDS BUILD`, where a bare version stands for its series.
        let word = self.0.split_whitespace().nth(1).unwrap_or_default();
        let as_series = || format!("=={}.*", word.trim_end_matches(['*', '.'])).parse();
        word.parse()
            .or_else(|_| as_series())
            .unwrap_or_else(|_| VersionSpecifiers::empty())
    }
}

/// The name that a requirement such as `nvidia-cudnn-cu12==9.1; extra == "cuda"` starts with.
pub(crate) fn name_in(requirement: &str) -> &str {
    let mut words = requirement
        .trim_start()
        .split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    words.next().unwrap_or_default()
}

/// Whether `bounds` name one version.
pub(crate) fn is_exact(bounds: &VersionSpecifiers) -> bool {
    bounds
        .iter()
        .any(|bound| matches!(bound.operator(), Operator::Equal | Operator::ExactEqual))
}

/// The same, or one series, as `==9.1.*` does.
pub(crate) fn is_pinned(bounds: &VersionSpecifiers) -> bool {
    is_exact(bounds)
        || bounds
            .iter()
            .any(|bound| *bound.operator() == Operator::EqualStar)
}

/// Whether `version` is within `bounds`, whatever variant either names.
pub(crate) fn within(bounds: &VersionSpecifiers, version: &Version) -> bool {
    let version = version.clone().without_local();
    bounds.iter().all(|bound| {
        if bound.version().is_local() {
            (bound.version().clone().without_local() == version)
                == (*bound.operator() != Operator::NotEqual)
        } else {
            bound.contains(&version)
        }
    })
}

pub(crate) fn bounds(requirement: &Requirement) -> VersionSpecifiers {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(bounds)) => bounds.clone(),
        _ => VersionSpecifiers::empty(),
    }
}

pub(crate) fn title(requirement: &Requirement) -> String {
    match &requirement.version_or_url {
        Some(VersionOrUrl::Url(url)) => format!("{} @ {}", requirement.name, shown(url)),
        _ => format!("{}{}", requirement.name, bounds(requirement)),
    }
}

/// Whether a dependency can change the verdict or earn a note.
pub(crate) fn bears_on_gpus(name: &str) -> bool {
    name == TOOLKIT_METAPACKAGE
        || known::vendor_of_wheel(name).is_some()
        || known::package(name).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_dependency_is_read_in_pip_s_and_conda_s_form() {
        for (text, name, bounds, is_optional) in [
            ("torch (==1.3.1)", "torch", "==1.3.1", false),
            ("torch>=1.7.*", "torch", ">=1.7", false),
            (
                "torch-extras<2; python_version > '3'",
                "torch-extras",
                "<2",
                false,
            ),
            ("torch; extra == 'gpu'", "torch", "", true),
            ("pytorch 2.5.1 cuda*", "pytorch", "==2.5.1.*", false),
            (
                "libcudnn >=9.3.0.75,<10.0a0 *",
                "libcudnn",
                ">=9.3.0.75, <10.0a0",
                false,
            ),
        ] {
            let need = Dependency::new(text);
            assert_eq!(
                (need.name(), &*need.bounds().to_string(), need.is_optional()),
                (name, bounds, is_optional)
            );
        }
    }

    #[test]
    fn what_the_parser_would_panic_on_is_an_error() {
        assert!(
            parse("a; 'nt' ~= os.name")
                .unwrap_err()
                .to_string()
                .ends_with("versions only")
        );
        assert!(
            parse("a; os_name == 'nt' ßß")
                .unwrap_err()
                .to_string()
                .ends_with("the character ß")
        );
        assert_eq!(
            title(&parse("a\u{a0}@ file:///é.whl").unwrap()),
            "a @ file:///é.whl"
        );
        assert!(parse("a; '3.1' ~= python_version and python_version ~= '3.1'").is_ok());
        for text in [
            "torch-==2.5.1",
            "cupy-\u{b7}x",
            "torch_ >1",
            "jax[cuda.]",
            "jax[a, b-]==1",
            "torch.;",
        ] {
            assert!(
                parse(text)
                    .unwrap_err()
                    .to_string()
                    .contains("must end in a letter"),
                "{text}"
            );
        }
        assert!(parse("a-b.c[d_e]==1.*; extra == 'f-'").is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

        #[test]
        fn a_marker_leaves_the_name_alone(
            marker in r"((extra|os_name|python_version|python_full_version|'(|é|3|3\.1|3\.\*|3\.1\.0\.\*|1!2a1|3\+x|3 4)') (==|===|!=|~=|<|>=|in|not in) (extra|os_name|python_version|'(|é|3|3\.1|3\.0\.0|3\.\*|3\.1\.0\.\*|1!2a1|3\+x|3 4)') (and|or) ){1,2}"
        ) {
            let parsed = parse(&format!("a; {marker}os_name == 'nt'"));
            prop_assert!(parsed.is_err() || parsed.is_ok_and(|requirement| title(&requirement) == "a"));
        }

        #[test]
        fn what_parses_is_printed_as_the_same_requirement(
            text in r#"a(a|1|[-_.,; \[\]()*+!é\u{a0}'"]|==|>=|~=|===| in | and |extra|python_version|os_name|'1.0'){0,10}"#
        ) {
            if let Ok(requirement) = parse(&text) {
                prop_assert_eq!(parse(&title(&requirement)).ok().map(|again| again.name), Some(requirement.name));
            }
        }
    }
}

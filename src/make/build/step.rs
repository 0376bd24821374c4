//! The steps of a plan. Their words may hold variables, which the machine that runs them fills in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

/// No path or setting holds this character: `words::quote` and the plan's input drop it.
const MARK: char = '\u{1}';

pub(crate) fn variable(name: &str) -> String {
    format!("{MARK}{name}{MARK}")
}

/// Joins the plain pieces and the variables of a word, each in the form that its function gives it.
pub(crate) fn render(
    word: &str,
    plain: impl Fn(&str) -> String,
    variable: impl Fn(&str) -> String,
) -> String {
    let piece = |(place, text): (usize, &str)| match place % 2 {
        0 if text.is_empty() && !word.is_empty() => String::new(),
        0 => plain(text),
        _ => variable(text),
    };
    word.split(MARK).enumerate().map(piece).collect()
}

pub(crate) fn shown(word: &str) -> String {
    render(word, str::to_owned, |name| format!("${name}"))
}

pub(super) fn shown_variables<S: Serializer>(
    variables: &BTreeMap<String, String>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(variables.iter().map(|(name, value)| (name, shown(value))))
}

/// The phases of a build, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stage {
    /// The toolkit and the compilers are fetched.
    Provision,
    /// A tiny kernel is compiled and linked.
    Preflight,
    /// The source is copied and the Python tools are installed.
    Prepare,
    /// The project's build system is configured.
    Configure,
    /// The project is compiled.
    Compile,
    /// The wheel is made to stand alone, and imported in a fresh environment.
    Verify,
}

/// One thing that a plan does.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Step {
    /// Its phase.
    pub stage: Stage,
    /// What it does.
    pub title: String,
    #[serde(skip)]
    pub(crate) action: Action,
    /// A file that says that it is done, for a step that need not be repeated.
    #[serde(skip)]
    pub(crate) marker: Option<String>,
    /// Whether the build can do without it.
    #[serde(skip)]
    pub(crate) optional: bool,
    /// Whether its failure speaks against the host compiler.
    #[serde(skip)]
    pub(crate) tests_compiler: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Commands that are tried in turn until one succeeds.
    Run {
        ways: Vec<Vec<String>>,
        folder: Option<String>,
    },
    Write {
        path: String,
        text: String,
    },
    /// Brings `to` up to date with `from`. Only a plan for this machine has it.
    Copy {
        from: PathBuf,
        to: String,
        /// Keeps other runs from changing `from` meanwhile.
        guard: Option<PathBuf>,
    },
    /// Makes a wheel of what a CMake project has built.
    PackCmake,
    /// `lint --fix` on the copy, where no wrapper overrides the project's flags.
    Lint {
        folder: String,
        cuda: crate::CudaVersion,
    },
}

pub(crate) fn words<S: ToString>(words: impl IntoIterator<Item = S>) -> Vec<String> {
    words.into_iter().map(|word| word.to_string()).collect()
}

impl Step {
    pub(crate) fn new(stage: Stage, title: impl Into<String>, action: Action) -> Self {
        Self {
            stage,
            title: title.into(),
            action,
            marker: None,
            optional: false,
            tests_compiler: false,
        }
    }

    pub(crate) fn run(
        stage: Stage,
        title: impl Into<String>,
        command: Vec<String>,
        folder: Option<&str>,
    ) -> Self {
        Self::new(
            stage,
            title,
            Action::Run {
                ways: vec![command],
                folder: folder.map(str::to_owned),
            },
        )
    }

    pub(crate) fn testing_compiler(self) -> Self {
        Self {
            tests_compiler: true,
            ..self
        }
    }

    pub(crate) fn once(self, marker: String) -> Self {
        Self {
            marker: Some(marker),
            ..self
        }
    }
}

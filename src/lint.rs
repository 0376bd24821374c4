//! `lint`: architectures that a project's build files hard-code, judged by the same rules as a binary.
//!
//! `text` masks comments and splits statements, `find` reads the lists of targets, `assess` judges one list, and
//! `edit` mends it.

mod assess;
mod edit;
mod find;
#[cfg(test)]
mod tests;
mod text;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::assess::Assessor;
use self::text::{Language, Text};
use crate::check::report::SCHEMA;
use crate::error::{Context, Error, Result};
use crate::flags::Compiler;
use crate::flags::demand::Demand;
use crate::sources::folder;
use crate::{CudaVersion, Finding, JudgedGpu, Machine, Severity, files};

/// Build files are far smaller. Anything larger is data or generated.
const MAX_FILE_LEN: u64 = 1 << 20;

/// The answer of [`lint`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Lint {
    /// The version of this document's format.
    pub schema: u32,
    /// The GPUs that the project should serve.
    pub gpus: Vec<JudgedGpu>,
    /// The toolkit that must accept the targets, if one is known.
    pub cuda: Option<CudaVersion>,
    /// How many build files were read.
    pub files_read: usize,
    /// How many lists of targets they hold.
    pub lists_read: usize,
    /// What is wrong, in the order of the files.
    pub findings: Vec<LintFinding>,
    /// The changes that [`Lint::apply`] makes.
    pub edits: Vec<Edit>,
}

/// A finding and its place.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LintFinding {
    /// What is wrong. Its `gpus` are those that are left out.
    #[serde(flatten)]
    pub finding: Finding,
    /// The file, or `None` for a finding about the toolkit.
    pub path: Option<PathBuf>,
    /// The line, from 1.
    pub line: usize,
    /// The text of that line.
    pub text: String,
    /// Where in `text` the target starts, in characters from 1.
    pub column: usize,
    /// How many characters it has.
    pub width: usize,
    /// Whether an edit mends it.
    pub fixable: bool,
}

/// The change to one file.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Edit {
    /// The file.
    pub path: PathBuf,
    /// The change as a unified diff, with paths from the linted folder.
    pub diff: String,
    #[serde(skip)]
    before: Vec<u8>,
    #[serde(skip)]
    after: Vec<u8>,
}

impl Lint {
    /// Whether a GPU is left out or a target is rejected.
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|located| located.finding.severity == Severity::Error)
    }

    /// Makes the edits. Each file is replaced whole or not at all, and keeps every other byte.
    pub fn apply(&self) -> Result<()> {
        self.edits.iter().try_for_each(|edit| {
            if std::fs::read(&edit.path).about(edit.path.display())? != edit.before {
                return Err(Error::new(format!("{}: it has changed since it was read", edit.path.display())));
            }

            files::write_atomically(&edit.path, &edit.after).about(edit.path.display())
        })
    }
}

impl LintFinding {
    fn unplaced(finding: Finding, path: Option<PathBuf>) -> Self {
        Self { finding, path, line: 0, text: String::new(), column: 0, width: 0, fixable: false }
    }
}

fn read(path: &Path, len: u64) -> std::io::Result<Vec<u8>> {
    let refusal = |cause| Err(std::io::Error::other(cause));
    if len > MAX_FILE_LEN {
        return refusal("it is larger than 1 MiB");
    }
    let bytes = std::fs::read(path)?;
    if bytes.contains(&b'\r') && !bytes.contains(&b'\n') {
        refusal("its lines end in carriage returns alone")
    } else {
        Ok(bytes)
    }
}

/// Finds the hard-coded architectures under `root`, a folder or one file, that fail the GPUs or the toolkit.
pub fn lint(root: &Path, machines: &[Machine], compiler: &Compiler) -> Result<Lint> {
    let is_folder = root.metadata().about(root.display())?.is_dir();
    let toolkit = compiler.toolkit()?;
    // Without a GPU there is still something to say about a toolkit.
    let demand = match Demand::new(machines, false) {
        Err(_) if toolkit.is_some() && JudgedGpu::all(machines).is_empty() => None,
        demand => Some(demand?),
    };
    let assessor = Assessor::new(demand.as_ref(), toolkit, compiler.stated_torch()?);
    let is_foreign = |entry: &walkdir::DirEntry| {
        let signs = ["pyvenv.cfg", "conda-meta", "cmake_install.cmake"];
        let is_generated = || {
            signs.iter().any(|sign| entry.path().join(sign).exists())
                && !entry.path().join("CMakeLists.txt").exists()
        };
        entry.file_type().is_dir()
            && (["node_modules", "site-packages", "CMakeFiles"].iter().any(|name| entry.file_name() == *name)
                || is_generated())
    };
    let paths = match is_folder {
        // A link may lead out of the project, and its target is read anyway if it does not.
        true => folder::walk(root, root, |entry| entry.path_is_symlink() || is_foreign(entry))?,
        false => vec![(files::name_of(root).into_owned(), root.to_owned())],
    };
    let mut lint = Lint {
        schema: SCHEMA,
        gpus: JudgedGpu::all(machines),
        cuda: toolkit.map(|toolkit| toolkit.version),
        files_read: 0,
        lists_read: 0,
        findings: assessor
            .impossible()
            .map(|finding| LintFinding::unplaced(finding, None))
            .into_iter()
            .collect(),
        edits: Vec::new(),
    };
    for (name, path) in paths {
        let path = path.strip_prefix(".").ok().filter(|_| is_folder).unwrap_or(&path);
        let language = Language::of(&name)
            .or_else(|| Language::of_script(path))
            .or((!is_folder).then_some(Language::Shell));
        let Some((language, metadata)) =
            language.zip(path.metadata().ok().filter(std::fs::Metadata::is_file))
        else {
            continue;
        };
        match read(path, metadata.len()) {
            Ok(bytes) => {
                let text = Text::new(language, &bytes);
                let own = text
                    .base_toolkit()
                    .filter(|_| compiler.cuda.is_none())
                    .map(|toolkit| assessor.with(toolkit));
                let about_image = |finding: Finding| Finding {
                    message: format!("{name} starts from an image of its own. {}", finding.message),
                    ..finding
                };
                lint.findings.extend(
                    own.as_ref()
                        .and_then(Assessor::impossible)
                        .map(|finding| LintFinding::unplaced(about_image(finding), Some(path.to_owned()))),
                );
                lint.add_file(&name, path, text, bytes, own.as_ref().unwrap_or(&assessor));
            }
            Err(cause) => {
                let note = Finding::note(&name, format!("{} was not read: {cause}.", path.display()));
                lint.findings.push(LintFinding::unplaced(note, Some(path.to_owned())));
            }
        }
    }
    Ok(lint)
}

impl Lint {
    fn add_file(&mut self, name: &str, path: &Path, text: Text, before: Vec<u8>, assessor: &Assessor) {
        let settings = find::settings(&text);
        self.files_read += 1;
        self.lists_read += settings.iter().filter(|setting| !setting.items.is_empty()).count();
        let has_edit: Vec<_> =
            settings.iter().map(|setting| edit::next(&text, setting, assessor).is_some()).collect();
        let mended = has_edit.contains(&true).then(|| edit::mend(&text, assessor)).flatten();
        for (setting, has_edit) in settings.iter().zip(has_edit) {
            for (span, finding) in assessor.findings(setting, name) {
                let (line, shown, column, width) = text.place(&span);
                let fixable = has_edit && mended.is_some() && finding.severity == Severity::Error;
                self.findings.push(LintFinding {
                    finding,
                    path: Some(path.to_owned()),
                    line,
                    text: shown,
                    column,
                    width,
                    fixable,
                });
            }
        }
        if let Some(mended) = mended {
            let (old, new) = (text.readable(), mended.readable());
            let diff = similar::TextDiff::from_lines(&old, &new)
                .unified_diff()
                .header(&format!("a/{name}"), &format!("b/{name}"))
                .to_string();
            self.edits.push(Edit { path: path.to_owned(), diff, before, after: mended.encoded() });
        }
    }
}

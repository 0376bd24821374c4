//! `lint`: architectures that a project's build files hard-code, judged by the same rules as a binary.
//!
//! `text` masks comments and splits statements, `find` reads the lists of targets, `assess` judges one list,
//! and `edit` mends it.

/// Declares a regular expression over ASCII bytes, which is compiled at its first use.
macro_rules! pattern {
    ($name:ident, $($text:expr),+) => {
        static $name: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            let text = [$($text),+].concat();
            regex::bytes::RegexBuilder::new(&text).unicode(false).build().expect("the pattern is constant")
        });
    };
}

mod assess;
mod conditions;
mod edit;
mod find;
mod saved;
#[cfg(test)]
mod tests;
mod text;
mod toolkit;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::assess::Assessor;
use self::saved::Form;
use self::text::{Language, Text};
use self::toolkit::Readers;
use crate::error::{Context, Error, Result};
use crate::make::flags::Compiler;
use crate::report::SCHEMA;
use crate::rules::compile::CompileTargets;
use crate::sources::folder;
use crate::{Code, CudaVersion, Finding, JudgedGpu, Machine, Severity, files};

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
    /// How many could not be read. Each has a finding.
    pub files_unread: usize,
    /// How many lists of targets they hold.
    pub lists_read: usize,
    /// How many of those are written out whole, and do not hang on which toolkit reads them.
    #[serde(skip)]
    lists_settled: usize,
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
    #[serde(serialize_with = "crate::report::as_text::optional_path")]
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
    #[serde(serialize_with = "crate::report::as_text::path")]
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
        self.findings
            .iter()
            .any(|located| located.finding.severity == Severity::Error)
    }

    /// Whether a build file went unread, or all that was found is in doubt.
    pub fn cannot_tell(&self) -> bool {
        let has_doubt = self
            .findings
            .iter()
            .any(|located| located.finding.code == Code::NeedMoreInfo);
        self.files_read == 0 || self.files_unread > 0 || has_doubt && self.lists_settled == 0
    }

    /// Makes the edits. Each file keeps every other byte, its owner and its hard links.
    pub fn apply(&self) -> Result<()> {
        for edit in &self.edits {
            let now = std::fs::read(&edit.path).about(edit.path.display())?;
            // Another name of the same file has been edited already.
            if now == edit.after {
                continue;
            }
            if now != edit.before {
                return Err(Error::new(format!(
                    "{}: it has changed since it was read",
                    edit.path.display()
                )));
            }
            files::edit(&edit.path, &edit.after).about(edit.path.display())?;
        }
        Ok(())
    }
}

impl LintFinding {
    fn unplaced(finding: Finding, path: Option<PathBuf>) -> Self {
        Self {
            finding,
            path,
            line: 0,
            text: String::new(),
            column: 0,
            width: 0,
            fixable: false,
        }
    }
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let refusal = |cause| Err(std::io::Error::other(cause));
    if files::open(path)?.metadata()?.len() > MAX_FILE_LEN {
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
    let demand = match CompileTargets::new(machines, false) {
        Err(_) if toolkit.is_some() && JudgedGpu::all(machines).is_empty() => None,
        demand => Some(demand?),
    };
    let assessor = Assessor::new(
        demand.as_ref(),
        toolkit,
        compiler.cuda.is_some(),
        compiler.stated_torch()?,
    );
    let is_foreign = |entry: &walkdir::DirEntry| {
        let signs = ["pyvenv.cfg", "conda-meta", "cmake_install.cmake"];
        let is_generated = || {
            signs.iter().any(|sign| entry.path().join(sign).exists())
                && !entry.path().join("CMakeLists.txt").exists()
        };
        entry.file_type().is_dir()
            && (["node_modules", "site-packages", "CMakeFiles"]
                .iter()
                .any(|name| entry.file_name() == *name)
                || is_generated())
    };
    let paths = match is_folder {
        true => folder::walk(root, root, is_foreign)?,
        false => vec![(files::name_of(root).into_owned(), root.to_owned())],
    };
    let mut lint = Lint {
        schema: SCHEMA,
        gpus: JudgedGpu::all(machines),
        cuda: toolkit.map(|toolkit| toolkit.version),
        files_read: 0,
        files_unread: 0,
        lists_read: 0,
        lists_settled: 0,
        findings: assessor
            .impossible()
            .map(|finding| LintFinding::unplaced(finding, None))
            .into_iter()
            .collect(),
        edits: Vec::new(),
    };
    let real_root = root.canonicalize().about(root.display())?;
    for (name, path) in paths {
        let path = path
            .strip_prefix(".")
            .ok()
            .filter(|_| is_folder)
            .unwrap_or(&path);
        let language = Language::of(&name)
            .or_else(|| Language::of_script(path))
            .or((!is_folder).then_some(Language::Shell));
        let Some(language) = language.filter(|_| !path.is_dir()) else {
            continue;
        };
        // A link's target is read under its own name if it lies in the project. If not, it is not ours to
        // edit.
        let is_link = is_folder && path.is_symlink();
        let target = if is_link {
            path.canonicalize().ok()
        } else {
            None
        };
        if target.is_some_and(|target| {
            target.starts_with(&real_root)
                && Language::of(&target.to_string_lossy())
                    .or_else(|| Language::of_script(&target))
                    .is_some()
        }) {
            continue;
        }
        match read(path) {
            Ok(bytes) => {
                let assessor = if is_link {
                    assessor.without_edits()
                } else {
                    assessor.clone()
                };
                lint.add_file(&name, path, Text::new(language, &bytes), bytes, &assessor);
            }
            Err(cause) => {
                let message = format!("{} was not read: {cause}.", path.display());
                let finding = Finding::new(Code::UnreadableFile, Severity::Warning, &name, message);
                lint.findings
                    .push(LintFinding::unplaced(finding, Some(path.to_owned())));
                lint.files_unread += 1;
            }
        }
    }
    Ok(lint)
}

impl Lint {
    fn add_file(
        &mut self,
        name: &str,
        path: &Path,
        text: Text,
        before: Vec<u8>,
        assessor: &Assessor,
    ) {
        let mut settings = find::settings(&text);
        let readers = Readers::of(&text);
        if text::is_presets(name) {
            for item in settings.iter_mut().flat_map(|setting| &mut setting.items) {
                item.guarded = true;
            }
        }
        self.files_read += 1;
        self.lists_read += settings
            .iter()
            .filter(|setting| !setting.items.is_empty())
            .count();
        self.lists_settled += settings
            .iter()
            .filter(|setting| assess::is_settled(setting))
            .count();
        let mut lists = Vec::new();
        // A path in a file without targets compiles nothing. An image is what the whole project is built in.
        if text.language == Language::Docker || !settings.is_empty() {
            for finding in readers
                .toolkits()
                .into_iter()
                .filter_map(|toolkit| assessor.with(toolkit).impossible())
            {
                let message = format!("{name} names a toolkit of its own. {}", finding.message);
                self.findings.push(LintFinding::unplaced(
                    Finding { message, ..finding },
                    Some(path.to_owned()),
                ));
            }
        }
        for setting in &settings {
            let assessor = assessor.for_list(setting, readers.at(setting.start()));
            let has_edit = edit::next(&text, setting, &assessor).is_some();
            lists.push((setting, assessor, has_edit));
        }
        let has_edits = lists.iter().any(|(.., has_edit)| *has_edit);
        let form = if has_edits {
            Form::giving(&before, &text.bytes)
        } else {
            None
        };
        let mended = form.and_then(|form| {
            let mended = edit::mend(&text, assessor)?;
            Some((
                form.encode(&mended.bytes)?,
                form.mark.to_owned() + &mended.readable(),
            ))
        });
        for (setting, assessor, has_edit) in lists {
            let mut findings = assessor.findings(setting, name);
            if let Some(doubt) = assessor.toolkit_doubt(setting, name) {
                findings = vec![doubt];
                self.lists_settled -= 1;
            }
            for (span, finding) in findings {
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
        if let (Some(form), Some((after, new))) = (form, mended) {
            let old = form.mark.to_owned() + &text.readable();
            let diff = similar::TextDiff::from_lines(&old, &new)
                .unified_diff()
                .header(&format!("a/{name}"), &format!("b/{name}"))
                .to_string();
            self.edits.push(Edit {
                path: path.to_owned(),
                diff,
                before,
                after,
            });
        }
    }
}

//! Finds the commands and the versions in a README, an INSTALL file, a shell script or a Dockerfile.
//!
//! The headings above a command, and the sentence or comment before it, say whether it is for everyone.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::commands::{self, Folder, Shell};
use super::statement::{Context, Standing};
use super::{Reader, tables};
use crate::error::{Context as _, Result};
use crate::files::{self, children, name_of};
use crate::model::platform::Os;

fn pattern(text: &str) -> Regex {
    let regex = RegexBuilder::new(text)
        .unicode(false)
        .case_insensitive(true)
        .build();
    regex.expect("the pattern is constant")
}

static INSTALLING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"install|set.?up|requirement|requisite|dependenc|environment|get(ting)? started|quick.?start|prepar",
    )
});
static OPTIONAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"optional|additional|alternativ|if you (want|wish|plan|need|would|intend)|only (needed|required|if)|contribut|develop(er|ment)|deprecated",
    )
});
static NOT_NVIDIA: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(mac ?os|osx|mac|apple|rocm|amd|cpu.only|colab|jetson)\b"));
static WINDOWS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bwindows\b"));
static LINUX: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(linux|ubuntu|unix|debian)\b"));
/// A name and a version, as in "PyTorch >= 1.7", "Python 3.8" or "TensorFlow 1.14 or later".
static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b([a-z]+)(?:\]\([^)]*\))?[\]*` :(]*(?:version[ :]*)?(>=|\xE2\x89\xA5|>|==|=|v)? *([0-9]\.[0-9]+(?:\.[0-9]+)?)(\+[^c]|\+$|[ (]*(?:or|and) (?:later|newer|higher|above|greater))?",
    )
});
static SCRIPT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"([a-z0-9_./-]+\.py)\b|python3? -m +([a-z0-9_.]+)"));

/// Lines that end in a backslash are joined to the next. Each has the number of its first.
fn joined_lines(text: &str) -> Vec<(usize, String)> {
    let text = text
        .replace(['\u{a0}', '\t'], " ")
        .replace(['“', '”'], "\"")
        .replace(['‘', '’'], "'")
        .replace(['\u{200b}', '\u{feff}'], "");
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut goes_on = false;
    for (number, line) in (1..).zip(text.lines()) {
        let part = line.trim().trim_end_matches('\\');
        match lines.last_mut().filter(|_| goes_on) {
            Some(_) if part.starts_with('#') => continue,
            Some((_, last)) => *last += &format!(" {part}"),
            None => lines.push((number, part.to_owned())),
        }
        goes_on = line.trim_end().ends_with('\\');
    }
    lines
}

/// The text with blank lines in place of its HTML comments.
fn without_comments(text: &str) -> String {
    let mut pieces = text.split("<!--");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (comment, rest) = piece.split_once("-->").unwrap_or(("", piece));
        kept.extend(comment.matches('\n'));
        kept += rest;
    }
    kept
}

/// The level and the text of a heading of Markdown or reStructuredText.
fn heading<'t>(line: &'t str, next: &str) -> Option<(usize, &'t str)> {
    let text = line.trim_start_matches('#');
    if text.len() < line.len() {
        return Some((line.len() - text.len(), text));
    }
    let level = ["===", "---", "~~~~", "^^^"]
        .iter()
        .position(|rule| next.starts_with(rule))?;
    (!line.is_empty() && !commands::is_a_command(line)).then_some((level + 1, line))
}

/// A page that is about using the project too, as a README is.
fn is_a_guide(stem: &str) -> bool {
    ["getstarted", "gettingstarted", "quickstart"].contains(&&*stem.replace(['-', '_'], ""))
}

impl Reader<'_> {
    pub(super) fn read_instructions(&mut self) -> Result<()> {
        let root = self.root;
        let mut documents = [
            children(root),
            children(&root.join("docs")),
            children(&root.join("doc")),
        ]
        .concat();
        documents.retain(|path| {
            let name = name_of(path).to_lowercase();
            let (stem, suffix) = name.split_once('.').unwrap_or((&name, ""));
            let is_wanted = ["install", "installation", "setup"].contains(&stem)
                || is_a_guide(stem)
                || stem == "readme" && path.parent() == Some(root);
            is_wanted && ["", "md", "rst", "txt"].contains(&suffix) && path.is_file()
        });
        for path in documents {
            let count = self.statements.len();
            self.read_document(&path)?;
            // Its date counts only where no file lists the requirements, as a README changes for many reasons.
            if self.statements[count..]
                .iter()
                .any(|own| own.context.standing == Standing::Instructed)
            {
                self.instructions.push(path);
            }
        }
        for path in children(root)
            .iter()
            .filter(|path| name_of(path).ends_with(".sh"))
        {
            self.note_scripts(&files::read_text(path).unwrap_or_default(), path);
        }
        Ok(())
    }

    /// The install scripts that the instructions do not name, and the Dockerfiles.
    pub(super) fn read_recipes(&mut self) -> Result<()> {
        let root = self.root;
        let is_all_that_there_is = self.files.is_empty() && self.instructions.is_empty();
        let folders = [root.to_owned(), root.join("docker"), root.join("scripts")];
        for path in folders
            .iter()
            .flat_map(|folder| children(folder))
            .filter(|path| path.is_file())
        {
            let name = name_of(&path).to_lowercase();
            let is_a_script = name.ends_with(".sh")
                && INSTALLING.is_match(name.as_bytes())
                && !name.contains("prepar");
            let is_read = self.done.iter().any(|(done, _)| *done == path);
            if is_read || !is_a_script && !name.contains("dockerfile") {
                continue;
            }
            let standing = if is_all_that_there_is {
                Standing::Instructed
            } else {
                Standing::Recipe
            };
            self.read_script(&path, &[], root, &Context::of(standing))?;
            self.instructions
                .extend(is_all_that_there_is.then_some(path));
        }
        Ok(())
    }

    fn read_document(&mut self, path: &Path) -> Result<()> {
        let text = without_comments(&files::read_text(path).about(path.display())?);
        self.note_scripts(&text, path);
        let lines = joined_lines(&text);
        let name = name_of(path).to_lowercase();
        let is_all_about_it =
            !name.starts_with("readme") && !is_a_guide(name.split('.').next().unwrap_or_default());
        let has_a_section = lines.iter().enumerate().any(|(place, (_, line))| {
            let next = lines.get(place + 1).map_or("", |(_, next)| next);
            heading(line, next).is_some_and(|(_, text)| INSTALLING.is_match(text.as_bytes()))
        });
        let mut shell = Shell::new(self.root);
        let mut headings: Vec<(usize, &str)> = Vec::new();
        let mut is_in_code = false;
        // The sentence before a block of code, and the comment before a command in it.
        let mut sentence = "";
        let mut comment = "";
        for (place, (number, line)) in lines.iter().enumerate() {
            let next = lines.get(place + 1).map_or("", |(_, next)| next);
            if line.starts_with("```") && line.matches("```").count() == 1 || line.is_empty() {
                is_in_code ^= !line.is_empty();
                comment = "";
                continue;
            }
            if let Some((level, text)) = heading(line, next).filter(|_| !is_in_code) {
                headings.retain(|(above, _)| *above < level);
                headings.push((level, text));
                shell.folder = Folder::Here(self.root.to_owned());
                sentence = "";
                continue;
            }
            let mut found: Vec<_> = line
                .split('`')
                .filter(|_| line.contains('`') && !is_in_code)
                .collect();
            let bare = line.trim_start_matches(|c: char| {
                c.is_ascii_digit()
                    || "-*+. ".contains(c) && !line.starts_with(". ") && !line.starts_with("./")
            });
            found.extend(found.is_empty().then_some(bare));
            found.retain(|text| commands::is_a_command(text));
            if is_in_code && line.starts_with('#') {
                comment = line;
            } else if !is_in_code
                && (found.is_empty() || line.contains('`'))
                && !line.starts_with(['.', '='])
                && !line.starts_with("--")
            {
                sentence = line;
            }
            // The title of the page says nothing about its parts.
            let above = headings
                .iter()
                .filter(|(level, _)| *level > 1 || headings.len() == 1)
                .map(|(_, text)| *text);
            let above = above.collect::<Vec<_>>().join(" / ");
            let is_installing = is_all_about_it
                || !has_a_section
                || headings
                    .iter()
                    .any(|(_, text)| INSTALLING.is_match(text.as_bytes()));
            let trailing = line.split_once(" #").map_or("", |(_, comment)| comment);
            // What follows a command in its sentence is about something else.
            let lead = sentence.split('`').next().unwrap_or_default();
            let standing = self.standing_under(&[&above, lead, comment, trailing], is_installing);
            if found.is_empty() && !is_in_code && standing == Standing::Instructed {
                self.read_versions(line, path, *number);
            }
            for words in found.into_iter().flat_map(commands::split) {
                self.read_command(
                    &words,
                    &mut shell,
                    &self.place(path, *number),
                    &Context::of(standing),
                )?;
            }
        }
        Ok(())
    }

    fn standing_under(&self, texts: &[&str], is_installing: bool) -> Standing {
        let (here, elsewhere) = match self.want.platform.os() {
            Os::Linux => (&LINUX, &WINDOWS),
            Os::Windows => (&WINDOWS, &LINUX),
        };
        let mut standing = if is_installing {
            Standing::Instructed
        } else {
            Standing::Optional
        };
        for text in texts.iter().map(|text| text.as_bytes()) {
            // Most projects give Linux's commands alone, and those mostly serve on Windows too.
            let is_for_another = NOT_NVIDIA.is_match(text)
                || elsewhere.is_match(text) && self.want.platform.os() == Os::Linux;
            if is_for_another && !here.is_match(text) {
                return Standing::OtherSystem;
            }
            if OPTIONAL.is_match(text) {
                standing = Standing::Optional;
            }
        }
        standing
    }

    fn read_versions(&mut self, line: &str, path: &Path, number: usize) {
        let context = Context::of(Standing::Mentioned);
        for found in VERSION.captures_iter(line.as_bytes()) {
            let group = |index| {
                found
                    .get(index)
                    .map_or("".into(), |own| String::from_utf8_lossy(own.as_bytes()))
            };
            let name = group(1).to_lowercase();
            let version = group(3);
            let is_a_floor = [">=", ">", "≥"].contains(&&*group(2)) || !group(4).is_empty();
            let bounds = if is_a_floor {
                format!(">={version}")
            } else {
                format!("=={version}.*")
            };
            if name == "python" {
                self.add_python(&bounds, self.place(path, number), &context);
            } else if let Some(framework) = tables::framework(&name) {
                self.add_requirement(
                    &format!("{}{bounds}", framework.name),
                    self.place(path, number),
                    &context,
                );
            } else if group(2) == "=="
                && !line[..found.get(1).map_or(0, |own| own.start())].ends_with(['-', '_', '.'])
            {
                self.add_requirement(
                    &format!("{name}=={version}"),
                    self.place(path, number),
                    &context,
                );
            }
        }
    }

    /// A shell script may be meant to be started in any folder above it.
    fn note_scripts(&mut self, text: &str, file: &Path) {
        // One that is run comes before one that is only linked to.
        let mut all: Vec<_> = SCRIPT.captures_iter(text.as_bytes()).collect();
        all.sort_by_key(|found| {
            let before = &text.as_bytes()[..found.get(0).map_or(0, |whole| whole.start())];
            found.get(2).is_none()
                && !before.ends_with(b"python ")
                && !before.ends_with(b"python3 ")
        });
        for found in all {
            let name = match (found.get(1), found.get(2)) {
                (Some(file), _) => String::from_utf8_lossy(file.as_bytes()).into_owned(),
                (_, Some(module)) => {
                    String::from_utf8_lossy(module.as_bytes()).replace('.', "/") + ".py"
                }
                _ => continue,
            };
            let mut folders = file
                .ancestors()
                .skip(1)
                .map(|folder| Folder::Here(folder.to_owned()));
            self.scripts
                .extend(folders.find_map(|folder| self.existing(&name, &folder)));
        }
    }

    /// `words` are the script and its arguments.
    pub(super) fn follow_script(
        &mut self,
        words: &[&str],
        folder: &Folder,
        context: &Context,
    ) -> Result<()> {
        let Some(path) = self
            .existing(words[0], folder)
            .filter(|path| path.is_file())
        else {
            return Ok(());
        };
        let here = match folder {
            Folder::Here(here) => here,
            Folder::Unknown => self.root,
            Folder::Cloned(_) => return Ok(()),
        };
        self.note_scripts(&files::read_text(&path).about(path.display())?, &path);
        self.read_script(&path, &words[1..], here, context)
    }

    /// A shell script or a Dockerfile. What stands under an `if` or a `case` is optional, unless one of `flags` is named
    /// like the variable that it tests, as `--flash-attn` is like `$FLASHATTN`.
    fn read_script(
        &mut self,
        path: &Path,
        flags: &[&str],
        folder: &Path,
        context: &Context,
    ) -> Result<()> {
        if !self.begin(path, context) {
            return Ok(());
        }
        let letters = |text: &str| {
            text.to_lowercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "")
        };
        let is_asked_for = |condition: &String| {
            let variable = condition
                .split('$')
                .nth(1)
                .and_then(|rest| rest.split([' ', '"']).next());
            variable.is_some_and(|name| flags.iter().any(|flag| letters(flag) == letters(name)))
        };
        let mut shell = Shell::new(folder);
        let mut conditions: Vec<String> = Vec::new();
        for (number, line) in joined_lines(&files::read_text(path).about(path.display())?) {
            let first = line.split([' ', ';']).next().unwrap_or_default();
            if ["fi", "esac", "elif"].contains(&first) {
                conditions.pop();
            }
            if ["if", "case", "elif"].contains(&first) && !line.ends_with("fi") {
                conditions.push(line.replace("hip", "rocm"));
            }
            let mut context = context.clone();
            let texts: Vec<_> = conditions.iter().map(String::as_str).collect();
            let is_elsewhere = line.contains("/rocm")
                || self.standing_under(&texts, true) == Standing::OtherSystem;
            if is_elsewhere {
                context.standing = Standing::OtherSystem;
            } else if conditions
                .first()
                .is_some_and(|outermost| !is_asked_for(outermost))
            {
                context.standing = context.standing.max(Standing::Recipe);
            }
            if let Some(image) = line.strip_prefix("FROM ") {
                let name = image.rsplit('/').next().unwrap_or_default();
                self.read_versions(&name.replacen(':', " ", 1), path, number);
            }
            for words in commands::split(&line) {
                self.read_command(&words, &mut shell, &self.place(path, number), &context)?;
            }
        }
        Ok(())
    }
}

//! Reads shell commands as data: what pip and conda are told to install, and in which folder.

use std::path::{Path, PathBuf};

use super::Reader;
use super::statement::{Address, Context, Location, Place, Repository, Subject};
use crate::error::Result;
use crate::files::{name_of, without_dots};
use crate::model::address::without_secrets;
use crate::model::known::normalise;
use crate::model::requirement::name_in;
use crate::model::wheel_name::WheelName;
use crate::sources::http::file_address;

/// The options of pip and conda that take the next word, and say nothing of what to install.
const WITH_A_VALUE: [&str; 27] = [
    "-i",
    "--index-url",
    "--extra-index-url",
    "-f",
    "--find-links",
    "--trusted-host",
    "--no-binary",
    "--only-binary",
    "--global-option",
    "--install-option",
    "--config-settings",
    "-C",
    "--target",
    "-t",
    "--prefix",
    "-p",
    "--python",
    "--cache-dir",
    "--timeout",
    "--default-timeout",
    "--upgrade-strategy",
    "--use-feature",
    "--use-deprecated",
    "-c",
    "--channel",
    "-n",
    "--name",
];

/// Where the commands so far have led.
#[derive(Clone)]
pub(super) enum Folder {
    Here(PathBuf),
    /// In the clone of another repository.
    Cloned(Repository),
    /// In some folder that the user makes or downloads.
    Unknown,
}

/// The state of a shell that follows one document.
pub(super) struct Shell {
    pub folder: Folder,
    /// Each clone with the name of its folder. `None` is a clone of the project itself.
    clones: Vec<(String, Option<Repository>)>,
}

impl Shell {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: Folder::Here(folder.to_owned()),
            clones: Vec::new(),
        }
    }
}

/// The commands of one line, each as its words from the program on.
pub(super) fn split(line: &str) -> Vec<Vec<String>> {
    const BEFORE: [&str; 10] = [
        "$", ">", "%", "sudo", "then", "do", "else", "RUN", "time", "uv",
    ];
    let mut commands = vec![Vec::new()];
    for word in shlex::Shlex::new(line) {
        let ends_it = ["&&", "||", "|"].contains(&word.as_str())
            || word.ends_with(';') && !word.contains(' ');
        let word = word
            .trim_end_matches([';', '&', '|'])
            .trim_start_matches('!');
        let words = commands.last_mut().expect("there is always one");
        // A variable, an option of RUN, a label of `case`, or a prompt such as "(base)".
        let is_before = BEFORE.contains(&word) || word.contains('=') || word.ends_with(')');
        let is_skipped = word.is_empty() || words.is_empty() && is_before;
        if !is_skipped {
            words.push(word.to_owned());
        }
        if ends_it {
            commands.push(Vec::new());
        }
    }
    commands.retain(|words| !words.is_empty());
    commands
}

/// Whether a line starts with a program that [`Reader::read_command`] knows.
pub(super) fn is_a_command(line: &str) -> bool {
    const PROGRAMS: [&str; 13] = [
        "pip",
        "mim",
        "conda",
        "mamba",
        "micromamba",
        "python",
        "git",
        "cd",
        "sh",
        "bash",
        "source",
        ".",
        "pushd",
    ];
    split(line).first().is_some_and(|words| {
        words.len() > 1 && PROGRAMS.contains(&program_of(&words[0]))
            || words[0].starts_with("./") && words[0].ends_with(".sh")
    })
}

/// `python3.8` and `/opt/conda/bin/pip3` are `python` and `pip`.
fn program_of(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or_default();
    match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "" => name,
        stem => stem,
    }
}

/// The values of an option, whether they follow it or are joined to it by `=`.
fn values_of<'w>(words: &'w [String], options: &[&str]) -> Vec<&'w str> {
    let mut values = Vec::new();
    for (place, word) in words.iter().enumerate() {
        match word.split_once('=') {
            Some((option, value)) if options.contains(&option) => values.push(value),
            _ if options.contains(&word.as_str()) => {
                values.extend(words.get(place + 1).map(String::as_str))
            }
            _ => {}
        }
    }
    values
}

/// The words that are neither an option nor its value, each with the word before it.
fn operands(words: &[String]) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut before = "";
    for word in words {
        // The rest of the line goes to the shell.
        if word.starts_with('>') || word.starts_with("2>") {
            break;
        }
        if !word.starts_with('-') && !WITH_A_VALUE.contains(&before) {
            found.push((before, word.as_str()));
        }
        before = word;
    }
    found
}

impl Reader<'_> {
    pub(super) fn read_command(
        &mut self,
        words: &[String],
        shell: &mut Shell,
        place: &Place,
        context: &Context,
    ) -> Result<()> {
        let plain: Vec<_> = words.iter().map(String::as_str).collect();
        let folder = shell.folder.clone();
        match (program_of(plain[0]), &plain[1..]) {
            ("python", ["-m", "pip" | "mim", ..]) => {
                self.read_command(&words[2..], shell, place, context)?
            }
            ("pip" | "mim", ["install", ..]) => {
                let mut context = context.clone();
                context.address = self.address_in(words, &folder);
                self.read_pip_line(&words[2..], shell, place, &context)?;
            }
            ("conda" | "mamba" | "micromamba", ["install" | "create" | "env", ..]) => {
                for file in values_of(words, &["-f", "--file"]) {
                    self.add_list(file, &folder, place, context)?;
                }
                if plain[1] != "env" {
                    for (_, spec) in operands(&words[2..])
                        .into_iter()
                        .filter(|(before, _)| *before != "--file")
                    {
                        self.add_conda_spec(spec, place.clone(), context);
                    }
                }
            }
            ("python", [script, rest @ ..]) if script.ends_with("setup.py") => {
                let mut context = context.clone();
                context.is_editable = rest.contains(&"develop");
                let below = format!("./{}", script.trim_end_matches("setup.py"));
                self.add_path(&below, &folder, place.clone(), &context)?;
            }
            ("git", ["clone", ..]) => self.note_clone(words, shell),
            ("git", ["checkout", .., revision]) | ("git", ["reset", "--hard", revision]) => {
                if let Folder::Cloned(repository) = &mut shell.folder {
                    repository.revision = Some(revision.trim_start_matches("tags/").to_owned());
                }
            }
            ("cd" | "pushd", [path, ..]) => {
                shell.folder = self.folder_at(path, shell).unwrap_or(Folder::Unknown)
            }
            ("sh" | "bash" | "source" | ".", [_, ..]) => {
                self.follow_script(&plain[1..], &folder, context)?
            }
            (script, _) if script.ends_with(".sh") => {
                self.follow_script(&plain, &folder, context)?
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn address_in(&self, words: &[String], folder: &Folder) -> Option<Address> {
        for option in [
            "-i",
            "--index-url",
            "--extra-index-url",
            "-f",
            "--find-links",
        ] {
            let Some(&text) = values_of(words, &[option]).first() else {
                continue;
            };
            let own = self
                .existing(text, folder)
                .and_then(|path| file_address(&path));
            return Some(Address {
                text: own
                    .map(String::from)
                    .or(text.contains("://").then(|| text.to_owned()))?,
                is_one_page: ["-f", "--find-links"].contains(&option),
                is_the_only_one: ["-i", "--index-url"].contains(&option),
            });
        }
        None
    }

    /// On a command line, a path may also lead into a clone.
    fn read_pip_line(
        &mut self,
        words: &[String],
        shell: &Shell,
        place: &Place,
        context: &Context,
    ) -> Result<()> {
        let mut rest = Vec::new();
        for word in words {
            match self
                .folder_at(word, shell)
                .filter(|_| word.contains('/') && !word.contains("://"))
            {
                Some(Folder::Cloned(repository)) if !word.ends_with(".txt") => {
                    self.add(
                        Subject::Source(Location::Git(repository)),
                        place.clone(),
                        context,
                    );
                    rest.pop_if(|last| last == "-e");
                }
                _ => rest.push(word.clone()),
            }
        }
        self.read_pip_arguments(&rest, &shell.folder, place, context)
    }

    pub(super) fn read_pip_arguments(
        &mut self,
        words: &[String],
        folder: &Folder,
        place: &Place,
        context: &Context,
    ) -> Result<()> {
        for file in values_of(words, &["-r", "--requirement"]) {
            self.add_list(file, folder, place, context)?;
        }
        for file in values_of(words, &["-c", "--constraint"]) {
            if let Some(path) = self
                .existing(file, folder)
                .filter(|_| context.is_required())
            {
                self.read_constraints(&path)?;
            }
        }
        for (before, word) in operands(words) {
            let mut context = context.clone();
            context.is_editable = ["-e", "--editable"].contains(&before);
            if !["-r", "--requirement", "--constraint"].contains(&before) {
                self.add_word(word, folder, place.clone(), &context)?;
            }
        }
        Ok(())
    }

    fn add_list(
        &mut self,
        name: &str,
        folder: &Folder,
        place: &Place,
        context: &Context,
    ) -> Result<()> {
        // A clone's own requirements are read once it is fetched.
        if matches!(folder, Folder::Cloned(_)) {
            return Ok(());
        }
        match self.existing(name, folder).filter(|path| path.is_file()) {
            Some(path) => self.read_list(&path, context),
            None => {
                let reason = "the project has no such file".to_owned();
                self.add(
                    Subject::Unusable(without_secrets(name), reason),
                    place.clone(),
                    context,
                );
                Ok(())
            }
        }
    }

    /// One word that pip is given: a requirement, a repository, the address of a wheel, or a folder.
    pub(super) fn add_word(
        &mut self,
        word: &str,
        folder: &Folder,
        place: Place,
        context: &Context,
    ) -> Result<()> {
        let named = word
            .split_once('@')
            .filter(|(name, _)| !name.contains([':', '/']));
        let (name, target) =
            named.map_or(("", word), |(name, target)| (name_in(name), target.trim()));
        let target = target.split(" ;").next().unwrap_or_default();
        let wheel = WheelName::parse(
            &target
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .split('#')
                .next()
                .unwrap_or_default()
                .replace("%2B", "+"),
        );
        if word.contains(['$', '{', '`']) {
            let reason = "it depends on a variable".to_owned();
            self.add(
                Subject::Unusable(without_secrets(word), reason),
                place,
                context,
            );
        } else if target.starts_with("git+")
            && let Some(mut repository) = Repository::parse(target)
        {
            repository.name = repository.name.or(named.map(|_| name.to_owned()));
            self.add(Subject::Source(Location::Git(repository)), place, context);
        } else if target.starts_with("file://") && super::tables::is_well_known(&normalise(name)) {
            // `pip freeze` writes this for what conda has installed.
            self.add_requirement(name, place, context);
        } else if let Some(wheel) = wheel.filter(|_| target.contains("://")) {
            self.add_requirement(&format!("{} @ {target}", wheel.name), place, context);
        } else if target.contains("://") {
            let reason = "it is neither a wheel nor a git repository".to_owned();
            self.add(
                Subject::Unusable(without_secrets(word), reason),
                place,
                context,
            );
        } else if target.starts_with('.')
            || target.split(';').next().unwrap_or_default().contains('/')
        {
            self.add_path(target, folder, place, context)?;
        } else {
            // A package in the tree beats the index's namesake.
            let name = normalise(name_in(word));
            let mut tree = self.tree.iter();
            let own = tree.find(|own| {
                own.name == name || context.is_editable && name_of(&own.folder) == word
            });
            match own.map(|own| own.folder.clone()) {
                Some(path) => self.add_folder(&path, &[], place, context)?,
                None if context.is_editable => self.add_path(word, folder, place, context)?,
                None => self.add_requirement(word, place, context),
            }
        }
        Ok(())
    }

    fn add_path(
        &mut self,
        word: &str,
        folder: &Folder,
        place: Place,
        context: &Context,
    ) -> Result<()> {
        let (path, extras) = word.split_once('[').unwrap_or((word, ""));
        let extras: Vec<_> = extras
            .split([',', ']'])
            .filter(|name| !name.is_empty())
            .map(|name| name.trim().to_owned())
            .collect();
        if let Folder::Cloned(repository) = folder {
            let mut repository = repository.clone();
            repository.subfolder = inside(&repository.subfolder.join(path));
            self.add(Subject::Source(Location::Git(repository)), place, context);
            return Ok(());
        }
        let is_this_folder = inside(Path::new(path)).as_os_str().is_empty();
        match self.existing(path, folder) {
            _ if is_this_folder && matches!(folder, Folder::Unknown) => Ok(()),
            Some(found) if found.is_dir() => self.add_folder(&found, &extras, place, context),
            Some(found) if name_of(&found).ends_with(".whl") => {
                let address = file_address(&found).map(String::from);
                self.add_word(&address.unwrap_or_default(), folder, place, context)
            }
            _ => {
                let reason = "the project has no such folder".to_owned();
                self.add(Subject::Unusable(word.to_owned(), reason), place, context);
                Ok(())
            }
        }
    }

    /// A path of the project, from the shell's folder or else from the root: instructions are careless about that.
    /// One in a submodule that was not fetched counts too.
    pub(super) fn existing(&self, path: &str, folder: &Folder) -> Option<PathBuf> {
        let mut starts = vec![self.root];
        if let Folder::Here(here) = folder {
            starts.insert(0, here);
        }
        let is_there = |path: &PathBuf| {
            path.starts_with(self.root)
                && (path.exists() || self.submodules.iter().any(|(own, _)| path.starts_with(own)))
        };
        starts
            .into_iter()
            .map(|start| without_dots(&start.join(path)).components().collect())
            .find(is_there)
    }

    fn folder_at(&self, path: &str, shell: &Shell) -> Option<Folder> {
        let parts: Vec<_> = path.split('/').collect();
        for (name, clone) in shell.clones.iter().rev() {
            let Some(place) = parts.iter().position(|part| part == name) else {
                continue;
            };
            let rest = parts[place + 1..].join("/");
            return match clone {
                Some(repository) => Some(Folder::Cloned(Repository {
                    subfolder: inside(Path::new(&rest)),
                    ..repository.clone()
                })),
                None => self.existing(&rest, &Folder::Unknown).map(Folder::Here),
            };
        }
        if let Folder::Cloned(repository) = &shell.folder
            && !path.starts_with(['$', '~', '/'])
            && !path.starts_with("..")
        {
            return Some(Folder::Cloned(Repository {
                subfolder: inside(&repository.subfolder.join(path)),
                ..repository.clone()
            }));
        }
        // A variable, or a folder above the project, mostly stands for where the project lies.
        let is_outside = |part: &&str| {
            part.starts_with(['$', '~', '<']) || *part == ".." || **part == *name_of(self.root)
        };
        let rest = parts[parts
            .iter()
            .rposition(is_outside)
            .map_or(0, |place| place + 1)..]
            .join("/");
        let found = self
            .existing(path, &shell.folder)
            .or_else(|| self.existing(&rest, &Folder::Unknown));
        found.filter(|path| !path.is_file()).map(Folder::Here)
    }

    fn note_clone(&self, words: &[String], shell: &mut Shell) {
        let Some(at) = words
            .iter()
            .position(|word| Repository::parse(word).is_some())
        else {
            return;
        };
        let Some(mut repository) = Repository::parse(&words[at]) else {
            return;
        };
        repository.revision = values_of(words, &["-b", "--branch"])
            .first()
            .map(|own| (*own).to_owned());
        let target = words.get(at + 1).filter(|word| !word.starts_with('-'));
        let name = target
            .map_or(repository.folder_name().into(), |path| {
                name_of(Path::new(path))
            })
            .into_owned();
        let clone = (!self.is_the_project(&repository)).then_some(repository);
        shell.clones.push((name, clone));
    }

    /// Instructions mostly begin by cloning the project itself.
    fn is_the_project(&self, repository: &Repository) -> bool {
        let name = normalise(repository.folder_name());
        let mut own = vec![name_of(self.root).into_owned()];
        own.extend(super::git::origin(self.root).map(|origin| origin.folder_name().to_owned()));
        own.extend(
            self.tree
                .iter()
                .filter(|own| own.folder == self.root)
                .map(|own| own.name.clone()),
        );
        // An archive of a branch unpacks to NAME-main.
        own.iter().map(|own| normalise(own)).any(|own| {
            [
                &own,
                own.trim_end_matches("-main"),
                own.trim_end_matches("-master"),
            ]
            .contains(&name.as_str())
        })
    }
}

/// A relative path that cannot lead out of the folder that it is joined to.
fn inside(path: &Path) -> PathBuf {
    let plain = without_dots(path);
    plain
        .components()
        .filter(|part| matches!(part, std::path::Component::Normal(_)))
        .collect()
}

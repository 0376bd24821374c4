//! Carries a plan out: rewrites the libraries, writes the wheels, and gives them their names once they are
//! checked.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::library::{Rewriter, Stop};
use super::plan::Input;
use super::ptxas::{self, Assembler};
use super::{RetargetPlan, Retargeted, RewrittenFile};
use crate::error::{Context, Error, Result};
use crate::make::repack::{self, Packed, RECORD_NAME, RECORD_VERSION, install, with_local};
use crate::model::known;
use crate::model::wheel_name::WheelName;
use crate::rules::driver::Device;
use crate::rules::retarget::Means;
use crate::rules::retarget::Method;
use crate::sources::cache::Cache;
use crate::sources::open::Sources;
use crate::sources::wheel::Wheel;
use crate::words::list;
use crate::{Code, Finding, Options, Severity, files};

/// The start of a built-in list of targets that begins with the K80's.
const K80_LIST: &[u8] = b"\0sm_37 sm_";

/// One input's result, before it has its name.
struct Unchecked {
    file: tempfile::NamedTempFile,
    path: PathBuf,
}

struct Run<'a> {
    plan: &'a RetargetPlan,
    means: Means<'a>,
    options: &'a Options,
    output: &'a Path,
    done: Retargeted,
}

impl RetargetPlan {
    /// Writes the result into the folder `output`. The input is never changed.
    ///
    /// A refusal that only the images themselves reveal is no `Err`: the answer then has no outputs, and says
    /// why.
    pub fn run(&self, output: &Path, options: &Options) -> Result<Retargeted> {
        if !self.possible {
            return Err(Error::new(format!("{} cannot be retargeted", self.title)));
        }
        let devices = Device::all(&self.machines);
        let installed = ptxas::installed(options);
        let versions: Vec<_> = installed.iter().map(|(version, _)| *version).collect();
        let mut run = Run {
            plan: self,
            means: Means {
                devices: &devices,
                installed: &versions,
            },
            options,
            output,
            done: Retargeted::default(),
        };
        let results = match self
            .inputs
            .iter()
            .map(|input| run.input(input))
            .collect::<Result<Vec<_>, Stop>>()
        {
            Ok(results) => results,
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Refused(why)) => {
                let finding = Finding::new(
                    Code::ArchMissing,
                    Severity::Error,
                    &self.title,
                    format!("{why}."),
                );
                let finding = finding.fix(
                    "Choose another build with `kernelfit resolve`, or compile it with `kernelfit build`",
                    None,
                );
                return Ok(Retargeted {
                    findings: vec![finding],
                    ..Retargeted::default()
                });
            }
        };
        let mut done = run.done;
        let mut wheels = Vec::new();
        for (input, Unchecked { file, path }) in self.inputs.iter().zip(results) {
            files::keep_as(file, &path).about(path.display())?;
            if input.is_wheel {
                wheels.push(path.clone());
            }
            done.outputs.push(path);
        }
        if !wheels.is_empty() {
            let (command, notes) = install::advice(&wheels, options)?;
            done.install = Some(command);
            done.findings.extend(notes);
        }
        done.findings.extend(caveats(&done.files));
        Ok(done)
    }
}

impl Run<'_> {
    fn scratch(&self) -> io::Result<File> {
        Cache::new(self.options).scratch_file()
    }

    fn scratch_name(&self) -> String {
        Cache::new(self.options).scratch_name()
    }

    fn input(&mut self, input: &Input) -> Result<Unchecked, Stop> {
        let source = Sources::new(self.options, &[])
            .index()?
            .fetcher
            .keep(&input.link)?;
        let result = if input.is_wheel {
            self.wheel(input, &source)
        } else {
            self.library(input, &source)
        }?;
        if result
            .path
            .canonicalize()
            .is_ok_and(|path| source.canonicalize().is_ok_and(|source| source == path))
        {
            return Err(
                Error::new(format!("{}: the result would replace it", source.display()))
                    .with_hint("name another folder with -o")
                    .into(),
            );
        }
        self.options
            .report_step(&format!("Check {}", files::name_of(&result.path)), 0, 0);
        let mut package = match input.is_wheel {
            true => crate::sources::bundle::Bundle::Wheel(Wheel::at(result.file.path())?)
                .inventory(false)?,
            false => {
                let files = vec![(input.paths[0].clone(), result.file.path().to_owned())];
                crate::sources::bundle::Bundle::Files {
                    package: Default::default(),
                    files,
                }
                .inventory(false)?
            }
        };
        package.name.clone_from(&input.package.name);
        let report = crate::plan::advice::advise_alone(package, &self.plan.machines);
        match report
            .findings
            .iter()
            .find(|finding| finding.severity == Severity::Error)
        {
            Some(cause) if !input.is_dependency || cause.code == Code::UnreadableFile => {
                Err(Stop::Refused(format!(
                    "The result did not pass its check. {}",
                    cause.message.trim_end_matches('.')
                )))
            }
            _ => Ok(result),
        }
    }

    fn rewrite(&mut self, input: &Input, path: &str, source: &File) -> Result<File, Stop> {
        let name = |stop| match stop {
            Stop::Refused(why) => Stop::Refused(format!(
                "{} has no sound method: {why}",
                known::file_name(path)
            )),
            Stop::Failed(error) => Stop::Failed(Error::new(format!("{path}: {error}"))),
        };
        let library = input
            .package
            .libraries
            .iter()
            .find(|library| library.path == path)
            .expect("the plan took its paths from these");
        let binary = kernelfit_fatbin::scan(source, Default::default())
            .map_err(|error| name(error.into()))?;
        let wanted = Rewriter::remedies(self.means, &binary, library)
            .into_iter()
            .flatten()
            .filter_map(|remedy| Some(remedy.ptxas?.0.version));
        let assembler = Assembler::new(wanted, self.options)?;
        let rewriter = Rewriter {
            means: self.means,
            request: &self.plan.request,
            assembler: &assembler,
            options: self.options,
        };
        let (mut file, done) = rewriter.rewrite(source, binary, library).map_err(name)?;
        self.done.files.push(done);
        Ok(file.rewind().about(self.scratch_name()).map(|()| file)?)
    }

    fn library(&mut self, input: &Input, source: &Path) -> Result<Unchecked, Stop> {
        let original = File::open(source).about(source.display())?;
        let mut rewritten = self.rewrite(input, &input.paths[0], &original)?;
        let path = self.output.join(&*files::name_of(source));

        let file = files::temporary_beside(&path).and_then(|mut file| {
            io::copy(&mut rewritten, file.as_file_mut())?;
            file.as_file()
                .set_permissions(original.metadata()?.permissions())
                .map(|()| file)
        });
        Ok(Unchecked {
            file: file.about(path.display())?,
            path,
        })
    }

    fn wheel(&mut self, input: &Input, source: &Path) -> Result<Unchecked, Stop> {
        let wheel = Wheel::at(source)?;
        let first = self.done.files.len();
        let name = self.renamed(repack::name_of(&wheel)?);
        let mut replaced = HashMap::new();
        for member in wheel
            .members
            .iter()
            .filter(|member| input.paths.contains(&member.path))
        {
            self.options
                .report_step(&format!("Unpack {}", known::file_name(&member.path)), 0, 0);
            let unpacked = self.scratch().and_then(|mut file| {
                io::copy(&mut member.open(&*wheel.blob)?, &mut file).map(|_| file)
            });
            let rewritten = self.rewrite(
                input,
                &member.path,
                &unpacked.about(format_args!(
                    "unpacking {} of {} into {}",
                    member.path,
                    wheel.label,
                    self.scratch_name()
                ))?,
            )?;
            replaced.insert(
                member.path.clone(),
                self.scratch()
                    .and_then(|scratch| Packed::of(rewritten, scratch))
                    .about(self.scratch_name())?,
            );
        }
        self.options
            .report_step(&format!("Write {}", name.file_name()), 0, 0);
        let methods: Vec<_> = self.done.files[first..]
            .iter()
            .flat_map(|file| &file.changes)
            .map(|change| change.method)
            .collect();
        if known::host(&input.package.name).is_some() {
            self.mend_target_list(&wheel, &methods, &mut replaced)
                .about(&wheel.label)?;
        }
        let earlier = wheel
            .info(RECORD_NAME)?
            .and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let mut record = earlier
            .filter(Value::is_object)
            .unwrap_or_else(|| json!({"schema": RECORD_VERSION}));
        let mut runs = record["retarget"].as_array().cloned().unwrap_or_default();
        let gpus: Vec<_> = self.means.devices.iter().map(|device| device.cc).collect();
        runs.push(json!({
            "kernelfit": env!("CARGO_PKG_VERSION"),
            "original": input.link.file_name(),
            "gpus": gpus,
            "files": &self.done.files[first..],
        }));
        record["retarget"] = runs.into();
        let path = self.output.join(name.file_name());
        Ok(Unchecked {
            file: repack::relabel(&wheel, &name, replaced, &record, &path)?,
            path,
        })
    }

    /// A pin such as `==1.13.1` is met by any local version, and one such as `==1.13.1+cu117` by no other.
    fn renamed(&self, name: WheelName) -> WheelName {
        let numbers: std::collections::BTreeSet<_> = self
            .means
            .devices
            .iter()
            .map(|device| device.cc.number())
            .collect();
        let mut words: Vec<_> = numbers.iter().map(|number| format!("sm{number}")).collect();
        words.extend(self.plan.request.slim.then(|| "slim".to_owned()));
        if !name.version.is_local() {
            return WheelName {
                version: with_local(&name.version, &words.join(".")),
                ..name
            };
        }
        let number = name.build_order().0.unwrap_or(0).saturating_add(1);
        WheelName {
            build: format!("{number}{}", words.join("_")),
            ..name
        }
    }

    /// A host warns of a GPU that its built-in list of targets leaves out, whatever its libraries hold.
    fn mend_target_list(
        &mut self,
        wheel: &Wheel,
        methods: &[Method],
        replaced: &mut HashMap<String, Packed>,
    ) -> io::Result<()> {
        let mut lists =
            known::hosts().filter_map(|(name, host)| Some((name, host.target_list.as_ref()?)));
        let found = lists.find_map(|(name, list)| {
            Some((
                name,
                list,
                wheel
                    .members
                    .iter()
                    .find(|member| list.files.contains(&member.path))?,
            ))
        });
        let Some((name, list, member)) = found else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        member
            .open(&*wheel.blob)?
            .take(files::MAX_TEXT_LEN + 1)
            .read_to_end(&mut bytes)?;
        let starts: Vec<_> = memchr::memmem::find_iter(&bytes, K80_LIST).collect();
        let has_list = memchr::memmem::find(&bytes, list.sign.as_bytes()).is_some();
        let is_patched = matches!(starts[..], [_])
            && methods.contains(&Method::Relabel)
            && bytes.len() as u64 == member.len
            && !replaced.contains_key(&member.path);
        if is_patched {
            // The same length, so nothing else in the library moves.
            bytes[starts[0] + b"\0sm_3".len()] = b'5';
            replaced.insert(member.path.clone(), Packed::of_bytes(&bytes)?);
        }
        let is_outdated = methods.contains(&Method::Assemble)
            || methods.contains(&Method::Relabel) && !is_patched;
        if has_list && is_outdated {
            let message = format!(
                "{} does not show the new target, so {name} may still warn at its start that the GPU is \
                 unsupported. That warning is then wrong.",
                list.shown_by
            );
            self.done.findings.push(Finding::note(name, message));
        }
        Ok(())
    }
}

fn caveats(files: &[RewrittenFile]) -> Vec<Finding> {
    let mut notes = Vec::new();
    for file in files.iter().filter(|file| !file.dropped.is_empty()) {
        let message = format!(
            "To make room, {} lost {}. --keep-all lets an ELF file grow instead.",
            known::file_name(&file.path),
            list(&file.dropped, "and")
        );
        notes.push(Finding::new(
            Code::Caveat,
            Severity::Warning,
            &file.path,
            message,
        ));
    }
    let changes = || files.iter().flat_map(|file| &file.changes);
    if changes().any(|change| change.to.as_deref() == Some("sm_35") && change.from.ends_with("_37"))
    {
        let message = "Kernels that were tuned for the K80 may hold more registers than a build for 3.5 \
                       would, and so be slower. A K80 runs the new machine code too.";
        notes.push(Finding::note("relabel", message));
    }
    let newest = changes()
        .filter_map(|change| crate::model::facts::toolkit(change.ptxas?))
        .max_by_key(|toolkit| toolkit.version);
    notes.extend(newest.map(|toolkit| {
        Finding::note(
            "assemble",
            format!(
                "Machine code from ptxas {} needs a driver of CUDA {} or later.",
                toolkit.version, toolkit.version.major
            ),
        )
    }));
    notes
}

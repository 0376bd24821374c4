//! A plan as a batch file for Windows.

use crate::error::{Error, Result};
use crate::make::build::Setup;
use crate::make::build::step::{Action, render};
use crate::report::command::Command;

fn bare(word: &str) -> String {
    // Forward slashes in a path are options to cmd's own commands.
    let is_path = word.starts_with(char::is_control);
    render(
        word,
        |text| {
            if is_path {
                text.replace('/', "\\")
            } else {
                text.to_owned()
            }
            .replace('%', "%%")
        },
        |name| format!("%{name}%"),
    )
}

fn word(word: &str) -> String {
    let is_inert = word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-./:_".contains(c));
    if is_inert {
        word.to_owned()
    } else {
        format!("\"{}\"", bare(word))
    }
}

pub(super) fn file(setup: &Setup, title: &str) -> Result<String> {
    let inner = &setup.inner;
    let work = word(&setup.inner.work);
    let mut words = setup
        .variables
        .values()
        .chain(setup.steps.iter().flat_map(|step| match &step.action {
            Action::Run { ways, .. } => &ways[0][..],
            _ => &[],
        }));
    if let Some(word) = words.find(|word| word.contains('"')) {
        return Err(Error::new(format!(
            "{word} holds a quotation mark, which a batch file cannot pass on"
        )));
    }
    let toolset = &inner.toolset;
    let start = format!(
        r#"@echo off
rem Builds {title} into .\dist. Needs Visual Studio's C++ tools {toolset}, the CUDA toolkit, git and Python.
setlocal
set "cache=%LOCALAPPDATA%\kernelfit"
set "output=%CD%\dist"
set "jobs=%NUMBER_OF_PROCESSORS%"
set "vswhere=%ProgramFiles(x86)%\Microsoft Visual Studio\Installer\vswhere.exe"
for /f "usebackq delims=" %%s in (`"%vswhere%" -latest -products * -property installationPath`) do set "studio=%%s"
call "%studio%\VC\Auxiliary\Build\vcvarsall.bat" x64 -vcvars_ver={toolset} || exit /b 1
if not exist {work} mkdir {work}"#
    );
    let mut lines: Vec<_> = start.lines().map(str::to_owned).collect();
    lines.extend(inner.source_folder.iter().map(|_| {
        r#"if defined KERNELFIT_SOURCE (set "source=%KERNELFIT_SOURCE%") else set "source=%CD%""#.to_owned()
    }));
    lines.extend(
        setup
            .variables
            .iter()
            .map(|(name, value)| format!("set \"{name}={}\"", bare(value))),
    );
    for step in &setup.steps {
        match &step.action {
            Action::Write { path, text } => {
                let escaped = |line: &str| {
                    line.chars()
                        .flat_map(|c| ["^<>&|()".contains(c).then_some('^'), Some(c)])
                        .flatten()
                        .collect::<String>()
                };
                lines.push(format!("type nul >{}", word(path)));
                lines.extend(
                    text.lines()
                        .map(|line| format!(">>{} echo {}", word(path), escaped(line))),
                );
            }
            Action::Run { ways, folder } => {
                lines.extend(folder.iter().flat_map(|folder| {
                    [
                        format!("if not exist {0} mkdir {0}", word(folder)),
                        format!("cd /d {}", word(folder)),
                    ]
                }));
                lines.push(
                    ways[0]
                        .iter()
                        .map(|text| self::word(text))
                        .collect::<Vec<_>>()
                        .join(" ")
                        + " || exit /b 1",
                );
            }
            Action::PackCmake | Action::Copy { .. } | Action::Lint { .. } => {}
        }
    }
    lines.push(match inner.project.kind {
        crate::make::build::project::Kind::Cmake => format!(
            "cmake --install {} --prefix \"%output%\" || exit /b 1",
            word(&format!("{}/build", inner.work))
        ),
        _ => format!(
            "xcopy /y /i {} \"%output%\" || exit /b 1",
            word(&format!("{}/dist", inner.work))
        ),
    });
    let check = Command::run("kernelfit check").with_gpus(setup.capabilities.clone());
    lines.push(format!("echo Not checked yet. Run: {check} dist"));
    Ok(lines.join("\r\n") + "\r\n")
}

//! Chooses the C++ compiler that nvcc works with, or says why none will do.

use std::path::Path;

use super::builder::{Builder, Prompt, gcc_major};
use super::provision::Provision;
use super::recipe::Recipe;
use super::toolkit::{Located, Refusal};
use super::{BuildRequest, Tool};
use crate::files::name_of;
use crate::model::facts::Toolkit;
use crate::{Code, Finding, Severity};

pub(super) fn gcc(
    builder: &Builder,
    toolkit: &Toolkit,
    recipe: &Recipe,
    request: &BuildRequest,
) -> Result<Located, Refusal> {
    let newest = recipe.newest_gcc.min(toolkit.newest_gcc);
    let accepted = recipe.oldest_gcc.min(newest)..=newest;
    let range = format!(
        "With CUDA {}, this build takes gcc {} to {newest}",
        toolkit.version,
        accepted.start()
    );
    let error = |message: String| Finding::new(Code::HostCompiler, Severity::Error, "g++", message);
    if let Some(named) = &request.host_compiler {
        let is_bare_name = named.components().count() == 1;
        let path = builder
            .program(&named.to_string_lossy())
            .filter(|_| is_bare_name)
            .or_else(|| std::path::absolute(named).ok());
        let path = path.unwrap_or_else(|| named.clone());
        return match gcc_major(&path) {
            _ if builder.is_here && !path.is_file() => Err(Box::new(error(format!(
                "{} does not exist.",
                named.display()
            )))),
            Some(major) if !accepted.contains(&major) => Err(Box::new(
                error(format!("{range}, and {} is gcc {major}.", named.display()))
                    .fix("Leave the choice to kernelfit", None),
            )),
            // Whether nvcc takes another compiler, such as clang, is for the preflight to find out.
            major => Ok(Located::found(
                "g++",
                major.map_or("unknown".into(), |major| major.to_string()),
                &path,
            )),
        };
    }
    let mut candidates = Vec::new();
    let mut majors = Vec::new();
    for (major, path) in builder.compilers() {
        // g++ and g++-12 are often one program, and would fail alike.
        if accepted.contains(&major) && !majors.contains(&major) {
            majors.push(major);
            candidates.push(Located::found("g++", major, &path));
            if candidates.len() > request.unfit_compilers {
                break;
            }
        }
    }
    for (major, provision) in Provision::gccs(builder, accepted, toolkit.version) {
        candidates.push(Located::fetched("g++", major, "/bin/g++", provision));
    }
    match candidates.into_iter().nth(request.unfit_compilers) {
        Some(compiler) => Ok(compiler),
        None => Err(Box::new(
            error(format!("{range}, and this machine has none of them.")).fix(
                format!("Install g++-{newest}, or micromamba for kernelfit to fetch it with"),
                None,
            ),
        )),
    }
}

/// The C compiler beside a C++ one.
pub(super) fn c_compiler(cxx: &str) -> String {
    let name = name_of(Path::new(cxx));
    let renamed = name
        .replace("clang++", "clang")
        .replace("g++", "gcc")
        .replace("c++", "cc");
    format!("{}{renamed}", &cxx[..cxx.len() - name.len()])
}

/// The newest toolset of Visual Studio that a toolkit takes, as `vcvarsall.bat` names it.
pub(super) fn toolset(toolkit: &Toolkit) -> &'static str {
    // From 14.40 on the library's headers refuse any CUDA before 12.4, so older ones stay with Visual Studio
    // 2019's.
    match toolkit.msvc.end() {
        ..1920 => "14.16",
        ..1940 => "14.29",
        _ => "14.4",
    }
}

pub(super) fn msvc(toolkit: &Toolkit, prompt: Option<Prompt>) -> Result<Tool, Refusal> {
    let oldest = toolkit.msvc.start();
    let newest = toolkit.msvc.end();
    let (code, message) = match prompt {
        None => (
            Code::BuildTool,
            "This is not a Visual Studio developer prompt, so the build would not find cl.exe."
                .to_owned(),
        ),
        Some(Prompt { target, .. }) if target != "x64" => (
            Code::BuildTool,
            format!("This developer prompt compiles for {target}, and CUDA needs x64."),
        ),
        Some(Prompt { compiler, .. }) if !toolkit.msvc.contains(&compiler) => (
            Code::HostCompiler,
            format!(
                "CUDA {} takes MSVC {oldest} to {newest}, and this prompt has {compiler}.",
                toolkit.version
            ),
        ),
        Some(Prompt { compiler, .. }) => {
            return Ok(Tool::new("MSVC", compiler, "this developer prompt"));
        }
    };
    let fix = format!(
        "Install the C++ tools {} and the Windows SDK in the Visual Studio installer, and select them",
        toolset(toolkit)
    );
    let command = format!("vcvarsall.bat x64 -vcvars_ver={}", toolset(toolkit));
    Err(Box::new(
        Finding::new(code, Severity::Error, "msvc", message).fix(fix, command),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_developer_prompt_must_suit_the_toolkit() {
        let outcome = |cuda: &str, toolset: &str, target: &str| {
            let toolkit = crate::model::facts::toolkit(cuda.parse().unwrap()).unwrap();
            msvc(toolkit, Prompt::new(toolset, target.into()))
                .map(|tool| tool.version)
                .map_err(|finding| finding.code)
        };
        assert_eq!(outcome("11.8", "14.29.30133", "x64"), Ok("1929".into()));
        assert_eq!(
            outcome("11.8", "14.41.34120", "x64"),
            Err(Code::HostCompiler)
        );
        assert_eq!(outcome("12.4", "14.41.34120", "x64"), Ok("1941".into()));
        assert_eq!(outcome("12.4", "14.41.34120", "x86"), Err(Code::BuildTool));
        assert_eq!(outcome("12.4", "", ""), Err(Code::BuildTool));
    }
}

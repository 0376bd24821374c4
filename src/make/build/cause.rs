//! Why a project's own build failed, from its output, with a way on in terms of `build`.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::{Code, Finding, Severity};

/// In order of rank: one that comes earlier explains the later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    NoMemory,
    /// The build runs pip itself, which builds in an empty environment.
    IsolatedBuild,
    UsesGpu,
    MissingModule,
    /// A name or header of TH or THC that our headers do not bring back.
    RemovedThc,
    /// Another name that torch's C++ does not have.
    MissingInTorch,
    MissingHeader,
    SourceError,
    SetupError,
}

/// The first group that takes part is the culprit. gcc quotes with ‘ ’ or ' ', and nvcc with " ".
const SIGNS: [(Kind, &str); 12] = [
    (
        Kind::NoMemory,
        r"Killed signal terminated|died due to signal 9|^Killed$|cc1plus: out of memory|virtual memory exhausted|LLVM ERROR: out of memory|Catastrophic error: out of memory",
    ),
    (Kind::IsolatedBuild, r"No module named '(torch)'"),
    (
        Kind::UsesGpu,
        r"Error: .*(?:Found no NVIDIA driver|No CUDA GPUs are available|nvidia-smi)",
    ),
    (
        Kind::MissingModule,
        r"^ModuleNotFoundError: No module named '([\w.]+)'",
    ),
    (Kind::RemovedThc, r"error: (TH\w*/[\w./]+): No such file"),
    (
        Kind::RemovedThc,
        r"error: (?:identifier )?\W+(TH(?:C|[A-Z][a-z])\w*)\W+ (?:is undefined|was not declared|has not been declared|does not name)",
    ),
    (
        Kind::MissingInTorch,
        r"error: ((?:ATen|c10|torch)/[\w./]+): No such file",
    ),
    (
        Kind::MissingInTorch,
        r"error: \W+(\w+)\W+ (?:is not a member of|in namespace) \W+(?:at|c10|torch)\b|error: \W*(?:class|namespace|struct) \W*(?:at|c10|torch)\b.* has no member (?:named )?\W+(\w+)",
    ),
    (Kind::MissingHeader, r"fatal error: (\S+): No such file"),
    (Kind::SourceError, r"^(\S+:\d+):\d+: error: "),
    (Kind::SourceError, r"^(\S+\(\d+\)): error"),
    (
        Kind::SetupError,
        r"^((?:[A-Z]\w*Error|Exception): .{1,160})",
    ),
];

static PATTERNS: LazyLock<Vec<(Kind, Regex)>> = LazyLock::new(|| {
    let compile = |pattern| RegexBuilder::new(pattern).unicode(false).build();
    SIGNS
        .iter()
        .map(|(kind, pattern)| (*kind, compile(pattern).expect("the pattern is constant")))
        .collect()
});

#[derive(Debug)]
pub(super) struct Cause {
    kind: Kind,
    /// A name, a file or a message, as `kind` has it.
    culprit: String,
}

/// The cause of a failed build in words, from all that it has printed.
pub(crate) fn cause_in(output: &str) -> Option<String> {
    let cause = Cause::of(output.lines().map(|line| line.trim().to_owned()))?;
    Some(cause.finding(None).message)
}

impl Cause {
    /// The first of the highest rank.
    pub fn of(lines: impl Iterator<Item = String>) -> Option<Self> {
        let mut best: Option<Self> = None;
        for line in lines {
            for (kind, pattern) in PATTERNS.iter() {
                if best.as_ref().is_some_and(|best| best.kind <= *kind) {
                    break;
                }
                if let Some(found) = pattern.captures(line.as_bytes()) {
                    let group = found.iter().skip(1).flatten().next();
                    let culprit = group.map(|group| group.as_bytes()).unwrap_or_default();
                    best = Some(Self {
                        kind: *kind,
                        culprit: String::from_utf8_lossy(culprit).into_owned(),
                    });
                }
            }
        }
        best
    }

    /// Whether it says more than `explain` can, which knows many errors but not that `build` met them.
    pub fn is_specific(&self) -> bool {
        self.kind <= Kind::MissingInTorch
    }

    pub fn finding(&self, jobs: Option<usize>) -> Finding {
        let culprit = &self.culprit;
        let error = |name: &str, message: String| {
            Finding::new(Code::BuildTool, Severity::Error, name, message)
        };
        let edit = "Change that line in the project, and run it again. What has compiled is kept";
        let older_torch = "Or build for the torch that its authors used, if that runs on the GPU: add --torch VERSION";
        match self.kind {
            Kind::NoMemory => {
                let way_on = match jobs {
                    Some(jobs) if jobs > 1 => format!("Compile fewer files at once: add --jobs {}", jobs / 2),
                    _ => "Free some memory or add swap, or build on a larger machine with --emit script".into(),
                };
                error("memory", "The compiler ran out of memory.".into()).fix(way_on, None)
            }
            Kind::IsolatedBuild => error(
                "build isolation",
                "A part of the build ran in an environment without torch, as one that pip isolates is.".into(),
            )
            .fix(
                "If the project calls pip itself, turn that isolation off: add --set PIP_NO_BUILD_ISOLATION=0",
                None,
            )
            .fix(
                "If it does not say that it needs torch, add torch to the requires of [build-system] in its pyproject.toml",
                None,
            ),
            Kind::UsesGpu => error(
                "setup.py",
                "Its build uses a GPU or the driver, beyond asking torch which GPUs there are.".into(),
            )
            .fix("Build it on a machine with the GPU. --emit script writes the steps down", None),
            Kind::MissingModule => error(
                culprit,
                format!("Its build imports {culprit}, which it does not ask for and the environment lacks."),
            )
            .fix(
                format!("Install the package that has {culprit} into your environment, and run it again"),
                None,
            ),
            Kind::RemovedThc => error(
                culprit,
                format!(
                    "It uses {culprit}, from the TH and THC libraries that torch removed in 1.11. \
                     kernelfit stands in for their common calls, and not for this."
                ),
            )
            .fix("Replace it in the project with its counterpart in ATen, and run it again", None)
            .fix("Or build for a torch that has it, if that runs on the GPU: add --torch 1.10.2", None),
            Kind::MissingInTorch => error(
                culprit,
                format!("It uses {culprit}, which this torch's C++ lacks: it was written for another release."),
            )
            .fix(edit, None)
            .fix(older_torch, None),
            Kind::MissingHeader => error(
                culprit,
                format!("It includes {culprit}, which is neither in the project nor on this machine."),
            )
            .fix(
                "If it belongs to a submodule, fetch that in the project's folder",
                "git submodule update --init --recursive".to_owned(),
            )
            .fix(
                "Otherwise install the library that has it, or name its folder: add --set CPLUS_INCLUDE_PATH=FOLDER",
                None,
            ),
            Kind::SourceError => error(culprit, format!("The compiler rejects {culprit}.")).fix(edit, None),
            Kind::SetupError => error("setup.py", format!("Its build script stopped with \"{culprit}\".")).fix(
                "The log shows the line. If it wants a variable, pass that with --set NAME=VALUE",
                None,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_of_the_highest_rank_is_named() {
        #[rustfmt::skip]
        let cases = [
            ("a.cu(3): error: bad\ng++: fatal error: Killed signal terminated program cc1plus", Kind::NoMemory, ""),
            ("ModuleNotFoundError: No module named 'torch'", Kind::IsolatedBuild, "torch"),
            ("ModuleNotFoundError: No module named 'yaml'", Kind::MissingModule, "yaml"),
            ("RuntimeError: Found no NVIDIA driver on your system.", Kind::UsesGpu, ""),
            ("a.cu:1:10: fatal error: THC/THCTensor.h: No such file or directory", Kind::RemovedThc, "THC/THCTensor.h"),
            ("a.cu(9): error: identifier \"THCudaTensor\" is undefined", Kind::RemovedThc, "THCudaTensor"),
            ("a.cpp:9:3: error: ‘THFloatTensor’ was not declared in this scope", Kind::RemovedThc, "THFloatTensor"),
            ("a.cpp:9:3: error: ‘THREADS’ was not declared in this scope", Kind::SourceError, "a.cpp:9"),
            ("a.cpp:2:7: error: 'CUDA' is not a member of 'torch'", Kind::MissingInTorch, "CUDA"),
            ("a.cpp:2:7: error: ‘class at::Tensor’ has no member named ‘gone’", Kind::MissingInTorch, "gone"),
            ("a.cu(2): error: namespace \"at::cuda\" has no member \"gone\"", Kind::MissingInTorch, "gone"),
            ("a.cu:1:10: fatal error: glm/glm.hpp: No such file or directory", Kind::MissingHeader, "glm/glm.hpp"),
            ("a.cu(3): error: bad\nb.cu(4): error: bad\nRuntimeError: Error compiling", Kind::SourceError, "a.cu(3)"),
            ("KeyError: 'OPTIX'", Kind::SetupError, "KeyError: 'OPTIX'"),
        ];
        for (output, kind, culprit) in cases {
            let cause = Cause::of(output.lines().map(str::to_owned)).expect(output);
            assert_eq!((cause.kind, &*cause.culprit), (kind, culprit), "{output}");
        }
    }
}

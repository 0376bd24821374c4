//! The lines of a build's output that say what is wrong with the project or its surroundings. `build` and `explain`
//! both read them here, and each adds its own ways on. A compiler that does not suit is a row of `data/messages.tsv`.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::diagnose::error;
use crate::{Code, Finding};

/// In order of rank: one that comes earlier explains the later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    NoMemory,
    /// pip builds in an environment of its own, which has no torch or another one.
    IsolatedBuild,
    UsesGpu,
    /// A name or header of TH or THC.
    RemovedThc,
    /// `AT_DISPATCH_...(x.type(), ...)`.
    DispatchOnType,
    /// It asks for an older C++ than torch's headers are written in.
    OldStandard,
    /// Another name that torch's C++ does not have.
    MissingInTorch,
    MissingModule,
    MissingHeader,
    SourceError,
    SetupError,
}

/// The first group that takes part is the culprit. gcc quotes with ', and nvcc with ".
const SIGNS: [(Kind, &str); 16] = [
    (
        Kind::NoMemory,
        r"Killed signal terminated|died due to signal 9|^Killed$|\bKilled\s+\S*(?:nvcc|cicc|ptxas|ninja)|internal compiler error: Killed|cc1plus: out of memory|virtual memory exhausted|LLVM ERROR: out of memory|Catastrophic error: out of memory|C1060: compiler is out of heap",
    ),
    (Kind::IsolatedBuild, r"No module named '(torch)'"),
    (
        Kind::UsesGpu,
        r"Error: .*(?:Found no NVIDIA driver|No CUDA GPUs are available|nvidia-smi)",
    ),
    (
        Kind::RemovedThc,
        r"(?:error:|include file:|source file) \W?(TH\w*/[\w./]+)",
    ),
    (
        Kind::RemovedThc,
        r"error(?: C\d+)?: (?:identifier )?\W+(TH(?:C|[A-Z][a-z])\w*)\W+ (?:is undefined|was not declared|has not been declared|does not name|undeclared|identifier not found)",
    ),
    (
        Kind::DispatchOnType,
        r"error.*DeprecatedTypeProperties\W+ to \W+c10::ScalarType",
    ),
    (
        Kind::OldStandard,
        r"#error\W+(?:You need )?(C\+\+\d\d) (?:or later compatible compiler is required|to compile PyTorch)",
    ),
    (
        Kind::MissingInTorch,
        r"(?:error:|include file:) \W?((?:ATen|c10|torch)/[\w./]+)\W+ No such file",
    ),
    (
        Kind::MissingInTorch,
        r"error: \W+(\w+)\W+ (?:is not a member of|in namespace) \W+(?:at|c10|torch)\b|error: \W*(?:class|namespace|struct) \W*(?:at|c10|torch)\b.* has no member (?:named )?\W+(\w+)",
    ),
    (
        Kind::MissingInTorch,
        r"error(?: C\d+)?: (?:identifier )?\W+((?:AT|C10|TORCH)_[A-Z_]+)\W+ (?:is undefined|was not declared|identifier not found)",
    ),
    (
        Kind::MissingInTorch,
        r"Error: (torch\.utils\.ffi) is deprecated",
    ),
    (
        Kind::MissingModule,
        r"ModuleNotFoundError: No module named '([\w.]+)'",
    ),
    (
        Kind::MissingHeader,
        r"(?:fatal error:|include file:) \W?([\w./+-]+)\W+ No such file",
    ),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub kind: Kind,
    /// A name, a file or a message, as `kind` has it.
    pub culprit: String,
}

impl Failure {
    pub(super) fn in_line(line: &str) -> Option<Self> {
        let words = ["rror", "Killed", "memory", "Exception", "No module"];
        if !words.iter().any(|word| line.contains(word)) {
            return None;
        }
        for (kind, pattern) in PATTERNS.iter() {
            if let Some(found) = pattern.captures(line.as_bytes()) {
                let group = found.iter().skip(1).flatten().next();
                let culprit = group.map(|group| group.as_bytes()).unwrap_or_default();
                return Some(Self {
                    kind: *kind,
                    culprit: String::from_utf8_lossy(culprit).into_owned(),
                });
            }
        }
        None
    }

    /// Whether it is the cause whatever else the log shows. The others count only where nothing else is found.
    pub(super) fn is_specific(&self) -> bool {
        self.kind <= Kind::MissingInTorch
    }

    /// Whether only a compiler prints it. Any program may lack a module.
    pub(super) fn shows_a_build(&self) -> bool {
        (Kind::RemovedThc..=Kind::MissingInTorch).contains(&self.kind)
    }

    /// The cause in words, without a way on.
    pub fn finding(&self) -> Finding {
        let culprit = self.culprit.as_str();
        let of_the_build = |name: &str, message: String| error(Code::BuildTool, name, message);
        let too_old = |name: &str, message: String| error(Code::AbiMismatch, name, message);
        match self.kind {
            Kind::NoMemory => of_the_build("memory", "The compiler ran out of memory.".into()),
            Kind::IsolatedBuild => of_the_build(
                "build isolation",
                "The build ran in an environment without your torch, as one that pip isolates is.".into(),
            ),
            Kind::UsesGpu => of_the_build(
                "setup.py",
                "Its build uses a GPU or the driver, and finds none.".into(),
            ),
            Kind::RemovedThc => too_old(
                culprit,
                format!("It uses {culprit}, from the TH and THC libraries that torch removed in 1.11."),
            ),
            Kind::DispatchOnType => too_old(
                "AT_DISPATCH",
                "It passes a tensor's type() to an AT_DISPATCH macro, which torch has refused since 2.6.".into(),
            ),
            Kind::OldStandard => too_old(
                "-std",
                format!("It asks the compiler for an older C++ than the {culprit} that this torch's headers need."),
            ),
            Kind::MissingInTorch => too_old(
                culprit,
                format!("It uses {culprit}, which this torch lacks: it was written for another release."),
            ),
            Kind::MissingModule => of_the_build(
                culprit,
                format!("Its build imports {culprit}, which it does not ask for and the environment lacks."),
            ),
            Kind::MissingHeader => of_the_build(
                culprit,
                format!("It includes {culprit}, which is neither in the project nor on this machine."),
            ),
            Kind::SourceError => of_the_build(culprit, format!("The compiler rejects {culprit}.")),
            Kind::SetupError => of_the_build("setup.py", format!("Its build script stopped with \"{culprit}\".")),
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
            ("a.h:9:4: error: cannot convert 'const at::DeprecatedTypeProperties' to 'c10::ScalarType'", Kind::DispatchOnType, ""),
            ("a.cpp:9:3: error: 'AT_CHECK' was not declared in this scope", Kind::MissingInTorch, "AT_CHECK"),
            ("a.cu(1): fatal error C1083: Cannot open include file: 'THC/THC.h': No such file", Kind::RemovedThc, "THC/THC.h"),
            ("a.h:4:2: error: #error C++17 or later compatible compiler is required to use ATen.", Kind::OldStandard, "C++17"),
            ("a.cu:1:10: fatal error: glm/glm.hpp: No such file or directory", Kind::MissingHeader, "glm/glm.hpp"),
            ("a.cu(3): error: bad\nb.cu(4): error: bad\nRuntimeError: Error compiling", Kind::SourceError, "a.cu(3)"),
            ("KeyError: 'OPTIX'", Kind::SetupError, "KeyError: 'OPTIX'"),
        ];
        for (output, kind, culprit) in cases {
            let failures = output.lines().filter_map(Failure::in_line);
            let cause = failures.min_by_key(|failure| failure.kind).expect(output);
            assert_eq!((cause.kind, &*cause.culprit), (kind, culprit), "{output}");
        }
    }
}

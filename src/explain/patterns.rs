//! The patterns that find facts in plain lower-case text. Error messages have theirs in `data/messages.tsv`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::facts::Fact;
use super::gpus;
use super::text::pattern;
use crate::model::inventory::Image;
use crate::{ComputeCapability, CudaVersion, Platform};

/// A match, with the words around it.
pub(super) struct Hit<'a> {
    pub groups: Captures<'a>,
    pub before: &'a str,
    pub after: &'a str,
}

impl Hit<'_> {
    pub fn whole(&self) -> &str {
        &self.groups[0]
    }

    /// The groups that took part.
    fn parts(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().skip(1).flatten().map(|group| group.as_str())
    }

    pub fn first(&self) -> &str {
        self.parts().next().unwrap_or_default()
    }

    /// Reads 10.1, 10.1.243, 101 and 10010.
    fn cuda(&self) -> Option<CudaVersion> {
        let text = self.first();
        let bare = || {
            text.parse().ok().and_then(|number| {
                CudaVersion::from_api(number)
                    .or_else(|| CudaVersion::from_tag(text))
                    .or(Some(CudaVersion::new(number as u16, 0)))
            })
        };
        text.parse().ok().or_else(bare).filter(|cuda| (7..20).contains(&cuda.major) && cuda.minor < 10)
    }

    /// Whether it is what worked, or what is advised or required, and not what is installed.
    fn is_hypothetical(&self) -> bool {
        static BEFORE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"\b(?:(?:upgrad|updat|mov|switch|went|com)\w* (?:\w+ )?from|requires?|needs?|should (?:i )?\w+|try|worked (?:\w+ ){0,2}(?:with|on|in)|(?:fine|works) (?:with|on|in)|use pip install|than)(?: \w+)? ?$",
            )
        });
        static AFTER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"^\W{0,2}(?:it |everything )?(?:work(?:ed|s)\b|(?:was|is) (?:fine|ok)|ran\b|use pip|or (?:later|newer|higher|above))",
            )
        });
        BEFORE.is_match(self.before) || AFTER.is_match(self.after)
    }

    fn stated<T>(&self, value: Option<T>) -> Option<T> {
        value.filter(|_| !self.is_hypothetical())
    }

    fn capability(&self) -> Option<Fact> {
        let cc = match self.parts().collect::<Vec<_>>()[..] {
            [major, minor] => format!("{major}.{minor}").parse().ok(),
            [text] => text.parse().ok().or_else(|| text.parse().ok().map(ComputeCapability::from_number)),
            _ => None,
        };
        cc.filter(|&cc| crate::model::facts::capability(cc).is_some()).map(Fact::Capability)
    }

    fn torch(&self) -> Option<Fact> {
        let version = self.first().trim_end_matches(['.', ',']);
        (version.starts_with(['0', '1', '2']) && version.parse::<pep440_rs::Version>().is_ok())
            .then(|| Fact::Torch(version.into()))
    }
}

/// Reads "sm_37 sm_50 compute_37", "3.5;5.0+ptx" and "520,610".
fn targets(package: &str, list: &str) -> Option<Fact> {
    let images = |word: &str| {
        let bare = word.trim_end_matches("+ptx").replace('.', "");
        let bare = if !word.contains(['.', '_']) && bare.len() >= 3 && bare.ends_with('0') {
            &bare[..bare.len() - 1]
        } else {
            &bare
        };
        let names = [if bare.contains('_') { bare.to_owned() } else { format!("sm_{bare}") }]
            .into_iter()
            .chain(word.ends_with("+ptx").then(|| format!("compute_{bare}")));
        names
            .filter_map(|name| name.parse::<Image>().ok())
            .filter(|image| image.arch.number >= 20)
            .collect::<Vec<_>>()
    };
    let images: Vec<_> = list
        .split([' ', ',', ';', '\'', '"'])
        .map(|word| word.trim_end_matches('.'))
        .flat_map(images)
        .collect();
    (!images.is_empty()).then(|| Fact::Targets { package: package.into(), images })
}

/// Every capability between the two ends that torch names.
fn torch_range(hit: &Hit) -> Option<Fact> {
    let ends: Vec<ComputeCapability> = hit.parts().filter_map(|end| end.parse().ok()).collect();
    let within = crate::model::facts::CAPABILITIES.iter().filter(|row| {
        !row.tegra && ends.first() <= Some(&row.cc) && ends.get(1).is_none_or(|last| row.cc <= *last)
    });
    targets("torch", &within.map(|row| row.cc.to_string()).collect::<Vec<_>>().join(" "))
}

pub(super) type Reader = fn(&Hit) -> Option<Fact>;
pub(super) const TOOL: bool = true;
const PROSE: bool = false;

#[rustfmt::skip]
pub(super) const PATTERNS: &[(bool, &str, Reader)] = &[
    (PROSE, gpus::BRANDED, gpus::read),
    (PROSE, gpus::BARE, gpus::read_bare),
    (TOOL, gpus::WITH_CHIP, gpus::read),
    (PROSE, r"\b(?:radeon|rx ?\d{3,4}|amd (?:gpu|card|graphics)|intel (?:u?hd|iris|arc|integrated)|apple (?:m\d|silicon)|macbook)", |_| Some(Fact::OtherMaker)),
    (TOOL, r"is of (?:cuda|compute) capability (?:\(cc\) )?(\d+\.\d)|with cuda capability sm_(\d+)|\(arch=(\d+\.\d)\)|version number: ?(\d+\.\d)|compute ?capability: ?(\d+\.\d)|, compute capability (\d+\.\d),|major ?[=:] ?(\d+),? minor ?[=:] ?(\d)|device_capability\(\d?\)\W{1,8}(\d+), ?(\d)|gpu has (?:compute )?capability \(?(\d+)[.,] ?(\d)|current capability: (\d+)|compatible with (?:cuda arch (\d+)0\b|compute capability (\d+\.\d))", |hit| hit.capability()),
    (PROSE, r"(?:\b(?:compute|cuda) cap\w*|\bcc|\b(?:card|gpu) is)(?: is| of| =|:)? ?\(?(\d+\.\d)\b", |hit| hit.capability().filter(|_| !hit.is_hypothetical() && !["minimum", "support", "least"].iter().any(|word| hit.before.contains(word)))),
    (TOOL, r"(?:driver version|kmd version|nvidia-smi|kernel module(?: for \w+)?|kernel reported version is|nvidia-utils|nvidia-driver)[ :-]+(\d{3}(?:\.\d{1,3}){0,2}|\d\d\.\d+\.\d\d\.\d{4})\b", |hit| hit.first().parse().ok().map(Fact::Driver)),
    (PROSE, r"\bdrivers?(?: version)?(?: is| are| at| =|:)? ?[(vr]?(\d{3}(?:\.\d{1,3}){0,2}|\d\d\.\d+\.\d\d\.\d{4})\b|\b(\d{3}(?:\.\d{1,3}){0,2}) drivers?\b", |hit| hit.stated(hit.first().parse().ok()).map(Fact::Driver)),
    (TOOL, r"(?:\d|nvidia-smi:?) cuda (?:umd )?version: ?(\d+\.\d)|too old \(found version (\d+)|driver version / runtime version:? (\d+\.\d)|driver's cuda version is (\d+\.\d)|cuda driver version ?[=:] ?(\d+\.\d|\d{4,5})\b|nvidia-smi (?:says|shows|reports|prints) (?:cuda )?(?:version:? )?(\d\d?\.\d)\b", |hit| hit.cuda().map(Fact::DriverCuda)),
    (PROSE, r"\bjetpack ?v?([4-6])\b", |hit| Some(Fact::DriverCuda(match hit.first() { "4" => CudaVersion::new(10, 2), "5" => CudaVersion::new(11, 4), _ => CudaVersion::new(12, 6) }))),
    (TOOL, r"compilation tools, release (\d+\.\d)|cuda runtime version: (\d+\.\d)|detected cuda version \((\d+\.\d)|cuda compiler (?:identification is nvidia |cuda )?(\d+\.\d)|nvcc(?: -v| --version)?(?: says| shows| reports| is| version|:)? (?:cuda )?v?(\d\d?\.\d)\b|cuda[-/\\]v?(\d+\.\d)[/\\]bin[/\\]nvcc|required version by cuda (\d+\.\d)", |hit| hit.cuda().map(Fact::Nvcc)),
    (TOOL, r"(?:cudatoolkit|pytorch-cuda|cuda-version|cuda-runtime(?:-cu\d+)?)[ =]+(\d+\.\d)|runtime version:? \d+\.\d / (\d+\.\d)|cuda runtime version = (\d+\.\d)|cupy[-_]cuda(\d+)x?|opened dynamic library (?:libcudart\.so\.(\d+\.\d)|cudart64_(\d+))|nvidia/cuda:(\d+\.\d)|jax\[cuda(\d\d)", |hit| hit.cuda().map(Fact::Runtime)),
    (PROSE, r"\bcuda(?: ?toolkit| version)?(?: is)?[ :=_-]*v?(\d\d?\.\d|\d\d?\b)(?:\.\d+)?", |hit| hit.stated(hit.cuda()).filter(|_| !hit.before.ends_with(['\'', '"']) && !hit.whole().starts_with("cuda:") || hit.first().contains('.')).map(Fact::SomeCuda)),
    (TOOL, r"(?:pytorch version: |torch\.(?:__)?version(?:__)?\W{1,6}|installed torch==|\[(?:pip3?|conda)\] (?:py)?torch[ =]+)(\d+\.\d+[\w.+]*)", |hit| hit.torch()),
    (PROSE, r"(?:^|[^\w-])(?:py|lib)?torch(?: version| nightly)?(?: is| to)?[ :=(v-]*(\d+\.\d+[\w.+]*)|\b(?:upgrad|updat)\w* (?:(?:py)?torch )?(?:from (?:(?:py)?torch )?[\d.]+ )?to (?:the )?(?:latest |newest )?(?:version |(?:py)?torch )?\(?([12]\.\d+[\w.+]*)", |hit| hit.stated(hit.torch()).filter(|_| !hit.after.starts_with(" --index-url") || !hit.before.contains("use pip"))),
    // A row of `pip list` or `pip freeze`, known by the row after it.
    (TOOL, r"(?:^| )torch(?:==| )(\d+\.\d+[\w.+]*) (?:torch[\w-]+|tornado|tqdm|traitlets|transformers|triton|typing.extensions)(?:==| )\d", |hit| hit.stated(hit.torch()).filter(|_| !hit.before.contains("install"))),
    (TOOL, r"\bdriver_version\b[^.]{0,160}[, ](\d{3}\.\d{1,3}(?:\.\d{1,3})?)\b", |hit| hit.first().parse().ok().map(Fact::Driver)),
    (TOOL, r"used to build pytorch: ?(\d+\.\d)|torch\.version\.cuda\W{1,8}(\d+\.\d)|compile pytorch \((\d+\.\d)|pytorch has cuda version[ =](\d+\.\d)|torch[ =]+[\d.]+ ?[ =](?:py[\d.]+_)?cuda(\d+\.\d|\d{2,3})|py\d\.\d+_cuda(\d+\.\d|\d{2,3})|compiled with cuda_version (\d+)", |hit| hit.cuda().map(|cuda| Fact::TorchCuda(Some(cuda)))),
    (PROSE, r"whl/(?:nightly/)?cu(\d{2,3})\b|\bcu(\d{2,3}) (?:build|wheel)", |hit| hit.cuda().filter(|_| !hit.before.contains("--index-url") || !hit.before.contains("use pip")).map(|cuda| Fact::TorchCuda(Some(cuda)))),
    (TOOL, r"cuda used to build pytorch: ?(?:none|could not collect)|torch\.version\.cuda\W{1,8}(?:is |returns )?none|torch[ =]+[\d.]+ ?[ =](?:py[\d.]+_)?cpu|\bcpuonly \d", |_| Some(Fact::TorchCuda(None))),
    (TOOL, r"(?:supports cuda capabilities|get_arch_list\(\)\W{1,8}) ?((?:(?:sm|compute)_\d+[af]?[ ,']*)+)", |hit| targets("torch", hit.first())),
    (TOOL, r"((?:- \d+\.\d which supports hardware cc [^-]{1,60})+)", |hit| targets("torch", &hit.first().split("- ").filter_map(|row| row.split(' ').next()).collect::<Vec<_>>().join(" "))),
    (TOOL, r"capability supported by this library is (\d+\.\d)|this version of pytorch is \((\d+\.\d)\) - \((\d+\.\d)\)", torch_range),
    (TOOL, r"\b(\w+) arch flags ((?:(?:sm_\d+|\d+\.\d)[ ,;]+)+)", |hit| targets(hit.first(), hit.parts().nth(1)?)),
    (TOOL, r#"(?:was compiled for: |archs = |torch_cuda_arch_list ?= ?["']?)((?:\d[\d.]+(?:\+ptx)?[ ,;]*)+)|-arch[ =](sm_\d+)|code=\[?((?:(?:sm|compute)_\d+,?)+)"#, |hit| targets("", hit.first())),
    (TOOL, r#"file "?[^" ]*(?:site|dist)-packages[/\\](\w+)"#, |hit| Some(Fact::Raiser(hit.first().into()))),
    (TOOL, r"([\w-]+)(?:[/\\](?:src|csrc|layers|lib|ops|cuda|kernels?)\b[\w/\\.-]*)[/\\][\w-]+\.cuh?\b|\b(cudacheckerror)\(\)|\berror in (\w+)(?::| ?\()|\b([a-z][\w-]{3,}) was (?:built|compiled) on|\bcompiling ([a-z][\w-]{3,}) myself", |hit| Some(Fact::Raiser(hit.first().into()))),
    (PROSE, r"(?:buil[dt]|compil|install)\w* (?:\w+ ){0,2}(?:py)?torch\W(?:[\w.]+ ){0,3}(?:from (?:the )?source|myself)|torch\W(?:[\w.]+\W{1,2}){0,4}(?:built|compiled|installed) (?:it )?from (?:the )?source|torch(?: version:|\.__version__\W{1,4})?[ =]*[\d.]+a0\+(?:git)?[0-9a-f]{7}", |_| Some(Fact::SelfBuilt { torch: true })),
    (PROSE, r"from (?:the )?source|\b(?:i|we|after) (?:have |had |just )?(?:re)?(?:buil[dt]|compil)|(?:buil[dt]|compil)\w* (?:[\w.-]+ ){0,3}(?:myself|with (?:plain )?nvcc)|\bwas (?:built|compiled) on|make\.sh|setup\.py (?:install|build|develop)|\bown (?:[\w-]+ ){0,2}(?:kernels?|extensions?|ops)|custom (?:cuda )?(?:kernels?|extensions?|ops?)\b|\bnvcc (?:-\w+ )*[\w/]+\.cu\b", |_| Some(Fact::SelfBuilt { torch: false })),
    (PROSE, r"torch|\bthc|\baten\b", |_| Some(Fact::UsesTorch)),
    (PROSE, r"\b(?:python(?: version)?[ :=]*|py|cp)([23]\.\d\d?)\b|\bpython([23]\d\d?)[/\\]", |hit| hit.stated(Some(hit.first())).and_then(|text| text.parse().or_else(|_| format!("{}.{}", &text[..1], &text[1..]).parse()).ok()).map(Fact::Python)),
    (PROSE, r"\bwindows\b|\bwin ?(?:10|11|32|64)\b|win_amd64|\b[c-e]:\\|visual studio|cuda\d+_cudnn7_0", |_| Some(Fact::Platform(Platform::WindowsX86_64))),
    (PROSE, r"\bwsl|ubuntu|centos|debian|/usr/|/home/|linux", |_| Some(Fact::Platform(Platform::LinuxX86_64))),
    (PROSE, r"aarch64|\bjetson\b|\bjetpack\b|\bgh200\b|dgx spark", |_| Some(Fact::Platform(Platform::LinuxAarch64))),
    (PROSE, r"\b(?:gcc|g\+\+)(?: version)?[ :-]*(?:\([^)]{1,40}\) )?(\d\d?)\.\d", |hit| hit.first().parse().ok().filter(|_| !hit.before.ends_with('[')).map(Fact::Gcc)),
    (PROSE, r"(?:edit|chang|modif|add|patch)\w* [^.]{0,60}cpp_extension", |_| Some(Fact::EditsCppExtension)),
    (PROSE, r"\bsame (?:problem|issue|error|thing|here)|\bme too\b|\bi(?:'m| am)? also (?:get|see|hav|hit)|\+1\b", |_| Some(Fact::SameProblem)),
];

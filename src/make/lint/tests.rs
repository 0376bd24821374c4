use proptest::prelude::*;

use super::assess::Assessor;
use super::text::{Language, Text};
use super::{edit, find};
use crate::model::facts;
use crate::rules::compile::CompileTargets;
use crate::{Gpu, Machine, Severity};

/// The mended file, and how many errors it had before and has after.
fn run(name: &str, file: &[u8], gpus: &str, cuda: &str) -> (Vec<u8>, usize, usize) {
    let machine = Machine::new(
        gpus.split(' ')
            .map(|gpu| Gpu::named(gpu).unwrap())
            .collect(),
        None,
    );
    let demand = CompileTargets::new(&[machine], false).unwrap();
    let assessor = Assessor::new(
        Some(&demand),
        cuda.parse().ok().and_then(facts::toolkit),
        false,
        None,
    );
    let errors = |text: &Text| {
        let readers = super::Readers::of(text);
        let findings = find::settings(text).into_iter().flat_map(|setting| {
            assessor
                .for_list(&setting, readers.at(setting.start()))
                .findings(&setting, name)
        });
        findings
            .inspect(|(span, _)| drop(text.place(span)))
            .filter(|(_, finding)| finding.severity == Severity::Error)
            .count()
    };
    let text = Text::new(Language::of(name).unwrap(), file);
    let mended = edit::mend(&text, &assessor).unwrap_or_else(|| text.replaced(&[]));
    let saved = super::Form::giving(file, &text.bytes).and_then(|form| form.encode(&mended.bytes));
    (
        saved.unwrap_or(file.to_vec()),
        errors(&text),
        errors(&mended),
    )
}

/// File, GPUs, toolkit, before, after. `G35` stands for the value of a -gencode flag.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, &str, &str)] = &[
    ("a.sh", "3.5", "11.8", "nvcc -c a.cu -arch=sm_52 # -arch=sm_20\n", "nvcc -c a.cu -arch=sm_52 -gencode=G35 # -arch=sm_20\n"),
    ("a.sh", "7.5", "12.4", "nvcc -gencode arch=compute_86,code=sm_75 a.cu\n", "nvcc -gencode G75 a.cu\n"),
    ("a.sh", "8.6", "12.4", "nvcc -arch sm_35 a.cu\n", "nvcc -arch sm_86 a.cu\n"),
    ("a.sh", "8.6", "12.4", "nvcc -arch=compute_52 -code=sm_52,sm_60 a.cu\n", "nvcc -arch=compute_52 -code=sm_52,sm_60 -gencode=G86 a.cu\n"),
    ("a.sh", "8.6", "12.4", "nvcc --gpu-architecture=compute_30 --gpu-code=sm_30 a.cu\n", "nvcc -gencode=G86 a.cu\n"),
    ("a.sh", "3.5", "11.8", "nvcc -ptx -arch=sm_52 a.cu\n", "nvcc -ptx -arch=sm_35 a.cu\n"),
    ("a.sh", "3.5", "11.8", "FLAGS=-arch=sm_52\n", "FLAGS=\"-arch=sm_52 -gencode=G35\"\n"),
    ("a.sh", "8.6", "12.4", "A=\"-gencode G30 \\\n  -gencode G35 \\\n  -gencode G50 \"\n", "A=\"-gencode G86 \\\n  -gencode G50 \"\n"),
    ("a.sh", "3.5", "11.8", "export TORCH_CUDA_ARCH_LIST=Kepler+Tesla\n", "export TORCH_CUDA_ARCH_LIST=\"Kepler+Tesla;3.5\"\n"),
    ("a.sh", "8.6", "12.4", "export TORCH_CUDA_ARCH_LIST=\"Kepler;Kepler+Tesla;Maxwell\"\n", "export TORCH_CUDA_ARCH_LIST=\"Maxwell\"\n"),
    ("a.sh", "3.5", "11.8", "cmake -DCMAKE_CUDA_ARCHITECTURES=75 ..\n", "cmake -DCMAKE_CUDA_ARCHITECTURES=\"75;35\" ..\n"),
    ("a.sh", "8.6", "12.4", "CUDA_MODELS=(52 61)\nF+=\" -gencode arch=compute_${i},code=sm_${i}\"\n", "CUDA_MODELS=(52 61 86)\nF+=\" -gencode arch=compute_${i},code=sm_${i}\"\n"),
    ("a.sh", "7.5", "12.4", "nvcc \"-arch=sm_86\" a.cu\n", "nvcc \"-arch=sm_86\" \"-gencode=G75\" a.cu\n"),
    ("a.sh", "8.6", "12.4", "nvcc -cubin -arch=sm_61 a.cu\n", "nvcc -cubin -arch=sm_86 a.cu\n"),
    ("a.sh", "9.0", "11.8", "nvcc -gencode arch=compute_90a,code=sm_90a a.cu\n", "nvcc -gencode G90 a.cu\n"),
    ("a.sh", "3.7", "11.8", "nvcc -gencode arch=compute_35,code=compute_35 a.cu\n", "nvcc -gencode arch=compute_35,code=compute_35 -gencode G37 a.cu\n"),
    ("a.sh", "8.6", "12.4", "cmake -DCUDA_ARCH_BIN=6.1 -DCUDA_ARCH_PTX=\"\" ..\n", "cmake -DCUDA_ARCH_BIN=\"6.1 8.6\" -DCUDA_ARCH_PTX=\"\" ..\n"),
    ("a.sh", "8.6", "12.4", ": \"${TORCH_CUDA_ARCH_LIST:=6.1;7.0}\"\n", ": \"${TORCH_CUDA_ARCH_LIST:=6.1;7.0;8.6}\"\n"),
    ("a.cmake", "8.6", "12.4", "set(ENV{TORCH_CUDA_ARCH_LIST} 3.5)\ncuda_select_nvcc_arch_flags(F 3.5)\n", "set(ENV{TORCH_CUDA_ARCH_LIST} 8.6)\ncuda_select_nvcc_arch_flags(F 8.6)\n"),
    ("Makefile", "5.2", "12.4", "SMS ?= 35 37 50 52\n", "SMS ?= 50 52\n"),
    ("setup.py", "7.5", "12.4", "os.system('cmake -DCMAKE_CUDA_ARCHITECTURES=86 ..')\n", "os.system('cmake -DCMAKE_CUDA_ARCHITECTURES=\"86;75\" ..')\n"),
    ("setup.py", "8.6", "12.4", "if old:\n    f.append('-gencode=G35')\nf.append('-gencode=G61')\n", "if old:\n    pass\nf.append('-gencode=G61')\nf.append('-gencode=G86')\n"),
    ("a.bat", "3.5", "11.8", "rem -arch=sm_20\nset TORCH_CUDA_ARCH_LIST=3.7\n", "rem -arch=sm_20\nset TORCH_CUDA_ARCH_LIST=3.7;3.5\n"),
    ("Makefile", "12.0", "", "ARCH= -gencode G30 \\\n\t-gencode G35 \\\n\t-gencode arch=compute_52,code=[sm_52]\nX=1\n", "ARCH= -gencode G120 \\\n\t-gencode arch=compute_52,code=[sm_52]\nX=1\n"),
    ("Makefile", "6.1", "12.4", "A := -gencode G61 \\\n\t-gencode G35\nB := 1\n", "A := -gencode G61\nB := 1\n"),
    ("Makefile", "3.5", "11.8", "COMPUTE ?= 75\nF += -arch=compute_$(COMPUTE) # nvcc\nall: ; nvcc\n", "COMPUTE ?= 35\nF += -arch=compute_$(COMPUTE) # nvcc\nall: ; nvcc\n"),
    ("Makefile", "7.5", "12.4", "G_SM35 := -gencode G35\nG_SM75 := -gencode G75\n", "G_SM35 := \nG_SM75 := -gencode G75\n"),
    ("setup.py", "3.5", "11.8", "a = {'nvcc': ['-arch=sm_52', '-c']}\n", "a = {'nvcc': ['-arch=sm_52', '-gencode=G35', '-c']}\n"),
    ("setup.py", "8.6", "13.0", "a = [\n    '-gencode', 'G50',\n    '-gencode', 'G70',\n    '-gencode', 'G75'\n]\n", "a = [\n    '-gencode', 'G86',\n    '-gencode', 'G75'\n]\n"),
    ("setup.py", "6.1", "12.4", "if x:\n    f.append(\"-gencode\")\n    f.append(\"G75\")\n", "if x:\n    f.append(\"-gencode\")\n    f.append(\"G75\")\n    f.append(\"-gencode\")\n    f.append(\"G61\")\n"),
    ("setup.py", "7.5", "12.4", "f = ['-gencode=G75']\nif x:\n    f.append('-gencode=G35')\nprint('-arch=sm_20')\n", "f = ['-gencode=G75']\nif x:\n    pass\nprint('-arch=sm_20')\n"),
    ("setup.py", "8.6", "12.4", "os.environ[\"TORCH_CUDA_ARCH_LIST\"] = \"3.7+PTX;5.0;7.5\"\n", "os.environ[\"TORCH_CUDA_ARCH_LIST\"] = \"8.6;5.0;7.5\"\n"),
    ("setup.py", "3.5", "11.8", "e = [Extension(a, ['-arch=sm_35']), Extension(b, ['-arch=sm_52'])]\n", "e = [Extension(a, ['-arch=sm_35']), Extension(b, ['-arch=sm_52', '-gencode=G35'])]\n"),
    ("CMakeLists.txt", "3.5", "11.8", "set(CMAKE_CUDA_ARCHITECTURES 52 61)\n", "set(CMAKE_CUDA_ARCHITECTURES 52 61 35)\n"),
    ("CMakeLists.txt", "6.1", "12.4", "set(CMAKE_CUDA_ARCHITECTURES 30 35 61-real CACHE STRING \"\")\n", "set(CMAKE_CUDA_ARCHITECTURES 61-real CACHE STRING \"\")\n"),
    ("CMakeLists.txt", "6.1", "12.4", "set_target_properties(a PROPERTIES CUDA_ARCHITECTURES 75)\n", "set_target_properties(a PROPERTIES CUDA_ARCHITECTURES \"75;61\")\n"),
    ("CMakeLists.txt", "6.1", "12.4", "target_compile_options(a PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-arch=sm_75>)\n", "target_compile_options(a PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-arch=sm_75;-gencode=G61>)\n"),
    ("a.cmake", "5.2", "12.4", "set(F \"${F} -gencode G35 -O2\")\nset(F \"${F} -gencode G52\")\n", "set(F \"${F} -O2\")\nset(F \"${F} -gencode G52\")\n"),
    ("a.sh", "6.1", "12.4", "wanted=\"75;80\"\ncmake -DCOMPUTE_CAPABILITY=\"$wanted\" .\n", "wanted=\"75;80;61\"\ncmake -DCOMPUTE_CAPABILITY=\"$wanted\" .\n"),
    ("pyproject.toml", "6.1", "12.4", "[tool.x]\nCMAKE_CUDA_ARCHITECTURES = \"80;90\"\n", "[tool.x]\nCMAKE_CUDA_ARCHITECTURES = \"80;90;61\"\n"),
    ("setup.py", "6.1", "12.4", "env = {'TORCH_CUDA_ARCH_LIST': '8.0'}\n", "env = {'TORCH_CUDA_ARCH_LIST': '8.0;6.1'}\n"),
    ("a.cmake", "6.1", "12.4", "set(cuda_arch_bin \"21(20) 61\")\n", "set(cuda_arch_bin \"61\")\n"),
    ("Dockerfile", "8.9", "", "FROM nvidia/cuda:11.7.1-devel AS a\nFROM nvidia/cuda:12.4.0-devel\nENV CUDAARCHS=75-real\nFROM a\nENV CUDAARCHS=75-real\n", "FROM nvidia/cuda:11.7.1-devel AS a\nFROM nvidia/cuda:12.4.0-devel\nENV CUDAARCHS=\"75-real;89-real\"\nFROM a\nENV CUDAARCHS=\"75-real;86-real\"\n"),
    ("Dockerfile", "3.5", "11.8", "ENV A=1 \\\n  TORCH_CUDA_ARCH_LIST=\"6.0 8.6+PTX\" \\\n  B=2\n", "ENV A=1 \\\n  TORCH_CUDA_ARCH_LIST=\"6.0 8.6+PTX 3.5\" \\\n  B=2\n"),
];

fn expanded(text: &str) -> String {
    (20..130).rev().fold(text.to_owned(), |text, number| {
        text.replace(
            &format!("G{number}"),
            &format!("arch=compute_{number},code=sm_{number}"),
        )
    })
}

#[test]
fn each_spelling_is_mended_in_every_encoding() {
    let utf16 = |text: &str| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| [text.as_bytes(), b"# caf\xe9"].concat(),
        utf16,
    ];
    for (name, gpus, cuda, before, after) in CASES {
        for form in forms {
            let (mended, errors_before, errors_after) =
                run(name, &form(&expanded(before)), gpus, cuda);
            assert_eq!(
                mended.escape_ascii().to_string(),
                form(&expanded(after)).escape_ascii().to_string()
            );
            assert!(errors_before > 0 && errors_after == 0, "{before}");
        }
    }
}

#[test]
fn what_is_fine_or_not_settled_is_left_alone() {
    let files = [
        (
            "a.sh",
            "nvcc -arch=sm_52 a.cu\nnvcc -arch=native b.cu\ngcc -march=native -arch arm64\necho try -arch=sm_20\n",
        ),
        (
            "a.sh",
            "A=\"-gencode G61\"\nA=\"$A -gencode G86\"\nARCH=64\nCUDA_MIN_ARCH=35\n",
        ),
        (
            "a.sh",
            "nvcc -gencode G61 -gencode arch=compute_$CC,code=sm_$CC a.cu\n",
        ),
        (
            "setup.py",
            "\"\"\"\nUse -arch=sm_20.\n\"\"\"\nf = ['-gencode=G80']\nif cuda_version < 12:\n    f += ['-gencode=G35']\nelse:\n    f += ['-gencode=G120']\n",
        ),
        (
            "CMakeLists.txt",
            "if(CUDA_VERSION VERSION_LESS 11)\n  set(CMAKE_CUDA_ARCHITECTURES 30)\nendif()\nset(CUDAARCHS all-major)\n",
        ),
        ("a.sh", "sed -i \"s/-arch=sm_35/-arch=sm_86/\" Makefile\n"),
        ("a.cmake", "list(REMOVE_ITEM CMAKE_CUDA_ARCHITECTURES 35)\n"),
        ("Makefile", "F := $(filter-out -arch=sm_35,$(F))\n"),
        (
            "a.cmake",
            "if(CARD STREQUAL \"old\")\n set(cuda_arch_bin 20)\nelseif(USE_PASCAL)\n set(cuda_arch_bin 60-real)\nendif()\n",
        ),
        ("a.sh", "case $1 in\n small) A=-arch=sm_30 ;;\nesac\n"),
        ("Makefile", "ifeq ($(HOST),lab)\nF = -gencode G35\nendif\n"),
        (
            "setup.py",
            "CUDA_ARCHS = '90;110'\nif '90' in CUDA_ARCHS:\n    f.append('-gencode=G90')\n",
        ),
        (
            "setup.py",
            "CUDA_ARCHS = '90 110'\nSUPPORTED = {'90', '100'}\n",
        ),
        (
            "a.sh",
            "cmake -DCMAKE_CUDA_ARCHITECTURES=$1 -DCUDAARCHS=$OTHER\n",
        ),
        ("setup.py", "f.remove('-arch=sm_35')\n"),
        (
            "Makefile",
            "# A = -gencode G30 \\\n  -gencode G35\nA = -gencode G80\n",
        ),
    ];
    for (name, file) in files.map(|(name, file)| (name, expanded(file))) {
        assert_eq!(
            run(name, file.as_bytes(), "8.6", "12.4"),
            (file.clone().into(), 0, 0),
            "{file}"
        );
    }
}

#[test]
fn where_no_edit_is_sure_there_is_a_finding_and_no_edit() {
    let files = [
        ("setup.py", "x = ['-arch=sm_75' if a else '-arch=sm_35']\n"),
        ("setup.py", "x = ('-gencode=G35', '-gencode=G75')\n"),
        ("setup.py", "f.append(\"-gencode\")\nf.add(\"G86\")\n"),
        (
            "k.py",
            "import cupy\ncupy.RawModule(code=c, options=['-arch=compute_86'])\n",
        ),
        ("a.sh", "nvcc -ptx a.cu && ptxas -arch=sm_86 a.ptx\n"),
        ("Makefile", "NVRTC_FLAGS = --gpu-architecture=compute_86\n"),
        ("a.sh", "python export.py --arch sm_86\n"),
        ("a.sh", "/usr/local/cuda-8.0/bin/nvcc -gencode G61 a.cu\n"),
        (
            "Dockerfile",
            "ARG V=8.0\nARG BASE=nvidia/cuda:$V-devel\nFROM ${BASE}\nENV CUDAARCHS=61-real\n",
        ),
        ("Dockerfile", "FROM ubuntu:22.04\nENV CUDAARCHS=61-real\n"),
        ("a.sh", "A=\"-arch=sm_86\"\nnvcc \"$A\"\n"),
        ("Makefile", "F = $(if $(D),-arch=sm_86,-O3)\n"),
        (
            "Makefile",
            "A35 := -gencode G35\nA61 := -gencode G61\nF := $(A61)\n",
        ),
    ];
    for (name, file) in files.map(|(name, file)| (name, expanded(file))) {
        let (mended, errors, _) = run(name, file.as_bytes(), "7.5", "12.4");
        assert_eq!(
            (String::from_utf8(mended).unwrap(), errors > 0),
            (file, true)
        );
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_splice_of_the_cases_is_read_without_panic_and_mended_once(
        pieces in prop::collection::vec((0..CASES.len(), 0..120usize, 0..120usize), 1..5),
        gpus in prop::sample::select(&["3.5", "6.1 8.6", "12.0"][..]),
        cuda in prop::sample::select(&["", "11.8", "12.9", "13.0"][..]),
    ) {
        let piece = |&(case, skip, len): &(usize, usize, usize)| expanded(CASES[case].3).bytes().skip(skip / 4).take(2 * len).collect::<Vec<_>>();
        let name = CASES[pieces[0].0].0;
let file = pieces.iter().flat_map(piece).collect::<Vec<_>>();
        let (once, ..) = run(name, &file, gpus, cuda);
        prop_assert_eq!(String::from_utf8_lossy(&run(name, &once, gpus, cuda).0).into_owned(), String::from_utf8_lossy(&once));
    }
}

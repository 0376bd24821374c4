use proptest::prelude::*;

use super::*;
use crate::model::requirement::title;
use crate::{Options, Platform};

fn project(files: &[(&str, &str)]) -> (tempfile::TempDir, Result<Needs>) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("paper");
    for (name, text) in files {
        crate::files::write_atomically(&root.join(name), text.as_bytes()).unwrap();
    }
    let options = Options {
        platform: Some(Platform::LinuxX86_64),
        ..Options::default()
    };
    let needs = Needs::read(&root, &Want::new(&options, &[], None));
    (folder, needs)
}

fn read(files: &[(&str, &str)]) -> Needs {
    project(files).1.unwrap()
}

/// Each package with its place, and each source.
fn summary(needs: &Needs) -> Vec<String> {
    let mut lines = Vec::new();
    for need in &needs.packages {
        let mark = if need.is_optional { "?" } else { "" };
        lines.push(format!("{}{mark} {}", title(&need.requirement), need.place));
    }
    for source in &needs.sources {
        lines.push(match &source.location {
            Location::Folder(path) => needs.shown(path),
            Location::Git(own) => format!(
                "{own}@{}/{}",
                own.revision.as_deref().unwrap_or(""),
                own.subfolder.display()
            ),
        });
    }
    lines
}

fn left_out(needs: &Needs) -> Vec<&str> {
    needs
        .left_out
        .iter()
        .map(|(name, ..)| name.as_str())
        .collect()
}

const README: &str = "# Paper
## Installation
We use Python 3.8.
```bash
git clone https://host.test/us/paper.git && cd paper
conda install pytorch=1.9.0 cudatoolkit=11.1 -c pytorch
$ pip install 'einops>=0.3' \\
    timm==0.4.12 -f https://host.test/wheels.html
git clone -b v2 https://host.test/them/detector.git
cd detector/python
python setup.py develop
cd ../..
# optional, for the demo
pip install gradio
```
### macOS
    pip install dlib
<!-- pip install stale -->
## Export
Run `pip install onnx lmdb` and then `python export.py`.
";

#[test]
fn a_readme_s_commands_are_read_and_its_other_parts_are_listed() {
    let needs = read(&[("README.md", README), ("export.py", "import lmdb\n")]);
    assert_eq!(
        summary(&needs),
        [
            "torch==1.9.0.* README.md:6",
            "einops>=0.3 README.md:7",
            "timm==0.4.12 README.md:7",
            "lmdb README.md:20",
            "https://host.test/them/detector.git@v2/python"
        ]
    );
    assert_eq!(left_out(&needs), ["gradio", "onnx", "dlib"]);
    assert_eq!(needs.python.as_ref().unwrap().0.to_string(), "==3.8.*");
    let with_an_address: Vec<_> = needs
        .packages
        .iter()
        .filter(|own| own.address.is_some())
        .map(Need::name)
        .collect();
    assert_eq!(with_an_address, ["einops", "timm"]);
}

#[test]
fn a_readme_as_people_save_it_gives_the_same() {
    let clean = summary(&read(&[("README.md", README)]));
    for text in [
        README.replace('\n', "\r\n"),
        format!("\u{feff}{README}"),
        README
            .replace("pip install", "pip\u{a0}install")
            .replace("'einops>=0.3'", "“einops>=0.3”"),
        README.replace('\n', "  \n").replace("    ", "\t"),
    ] {
        assert_eq!(summary(&read(&[("README.md", &text)])), clean, "{text:?}");
    }
}

#[test]
fn the_framework_s_release_may_stand_in_prose_a_dockerfile_or_a_script() {
    for (file, text, expected) in [
        (
            "README.md",
            "Tested with [PyTorch](https://host.test) 1.4.",
            "torch==1.4.* README.md:1",
        ),
        (
            "README.md",
            "* PyTorch 1.7 or later",
            "torch>=1.7 README.md:1",
        ),
        (
            "docker/Dockerfile",
            "\nFROM pytorch/pytorch:2.1.2-cuda12.1-cudnn8-devel",
            "torch==2.1.2.* docker/Dockerfile:2",
        ),
        (
            "install.sh",
            "if true; then\n  pip install torch==1.8.1\nfi",
            "torch==1.8.1 install.sh:2",
        ),
        (
            "README.md",
            "Twice as fast as in section 1.4.",
            "torch requirements.txt:1",
        ),
    ] {
        let needs = read(&[("requirements.txt", "torch"), (file, text)]);
        assert_eq!(summary(&needs), [expected]);
    }
}

#[test]
fn a_script_s_parts_count_where_the_readme_asks_for_them() {
    let script = "if [ \"$FAST_OPS\" = true ]; then\n pip install ops\nfi\nif [ \"$DEMO\" = true ]; then\n pip install gradio\nfi";
    let needs = read(&[
        ("README.md", "`. ./setup.sh --fast-ops`"),
        ("setup.sh", script),
    ]);
    assert_eq!(summary(&needs), ["ops setup.sh:2"]);
}

#[test]
fn setup_py_is_read_through_its_names_and_files() {
    let setup = "from setuptools import setup
import numpy
BASE = ['yacs>=0.1']
def listed():
    with open('needs.txt', 'r') as file:
        return file.read().split(',')
setup(name='Paper_Code', install_requires=BASE + listed(), extras_require={'dev': ['black']})";
    let needs = read(&[("setup.py", setup), ("needs.txt", "tqdm==4.1")]);
    assert_eq!(
        summary(&needs),
        [
            "yacs>=0.1 setup.py:3",
            "tqdm==4.1 needs.txt:1",
            "setuptools setup.py:1",
            "numpy setup.py:2",
            "."
        ]
    );
    assert_eq!(needs.tree[0].name, "paper-code");

    let settings = "[metadata]\nname = other\n[options]\ninstall_requires =\n    rich<12  # why\n[flake8]\nname = x";
    let needs = read(&[("setup.py", "import setuptools"), ("setup.cfg", settings)]);
    assert_eq!(
        summary(&needs),
        ["rich<12 setup.cfg:5", "setuptools setup.py:1", "."]
    );
}

#[test]
fn a_package_in_the_tree_or_a_repository_beats_its_namesake() {
    let needs = read(&[
        (
            "requirements.txt",
            "mamba_ssm==1.0\n-e git+https://host.test/a/CLIP.git@main#egg=clip",
        ),
        (
            "changed/setup.py",
            "from setuptools import setup\nNAME = 'mamba_ssm'\nsetup(name=NAME)",
        ),
        (
            "ops/setup.py",
            "import setuptools\nsetup(ext_modules=[CUDAExtension('Fast', ['a.cu'])])",
        ),
        ("ops/a.cu", ""),
        ("unused/setup.py", "import setuptools"),
        ("train.py", "import clip, Fast"),
    ]);
    assert_eq!(
        summary(&needs),
        [
            "setuptools changed/setup.py:1",
            "changed",
            "https://host.test/a/CLIP.git@main/",
            "ops"
        ]
    );
    assert!(
        needs
            .tree
            .iter()
            .any(|own| own.may_have_cuda && own.name == "ops")
    );
}

#[test]
fn a_guide_and_a_pin_in_a_sentence_count() {
    let needs = read(&[
        (
            "README.md",
            "It builds on [`timm==0.3.2`](x), and not on my-einops==0.1.0 or other==1.0.0.",
        ),
        (
            "get_started.md",
            "## Install\n```\npip install yacs==0.1.8\n```\n## Demo\n```\npip install gradio\n```",
        ),
        ("train.py", "import timm, einops, torch.utils.tensorboard"),
    ]);
    let mut found = summary(&needs);
    found.sort();
    assert_eq!(
        found,
        [
            "einops train.py:1",
            "tensorboard train.py:1",
            "timm==0.3.2 README.md:1",
            "torch train.py:1",
            "yacs==0.1.8 get_started.md:3"
        ]
    );
}

#[test]
fn imports_are_added_from_the_table_and_never_guessed() {
    let needs = read(&[
        ("requirements.txt", "opencv-contrib-python"),
        (
            "train.py",
            "import os, cv2, mystery\nfrom models import net\ntry:\n    import wandb\nexcept: pass\nif __name__ == '__main__': go()",
        ),
        (
            "models/net.py",
            "import yaml\nfrom . import logging\nclass Net: pass",
        ),
        ("models/logging.py", "print 'old'\nimport sklearn.metrics"),
        ("models/spare.py", "import einops, tensorflow"),
        ("tools/run.py", "import gradio\nlaunch()"),
        ("tests/test_a.py", "import pytest"),
    ]);
    assert_eq!(
        summary(&needs),
        [
            "opencv-contrib-python requirements.txt:1",
            "einops? models/spare.py:1",
            "gradio? tools/run.py:1",
            "scikit-learn models/logging.py:2",
            "pyyaml models/net.py:1"
        ]
    );
    assert!(needs.code.outside["mystery"].is_main);
    let own: Vec<_> = needs
        .code
        .library
        .iter()
        .map(|own| own.name.as_str())
        .collect();
    assert_eq!(own, ["models.net", "models.logging", "models.spare"]);
}

#[test]
fn a_module_that_starts_a_script_is_no_library_module() {
    let needs = read(&[
        (
            "train.py",
            "import options, model, plain\nif __name__ == '__main__': go()",
        ),
        ("options.py", "args = parser.parse_args()"),
        ("model.py", "import options"),
        ("plain.py", ""),
    ]);
    assert_eq!(
        needs
            .code
            .library
            .iter()
            .map(|own| &own.name)
            .collect::<Vec<_>>(),
        ["plain"]
    );
}

#[test]
fn conda_s_names_are_looked_up() {
    let file = "dependencies:\n  - python>=3.8\n  - pytorch=1.11\n  - yaml\n  - obscure\n  - pip:\n    - addict==2.4\n";
    let needs = read(&[("environment.yml", file)]);
    assert_eq!(
        summary(&needs),
        [
            "torch==1.11.* environment.yml:3",
            "addict==2.4 environment.yml:7"
        ]
    );
    assert_eq!(left_out(&needs), ["obscure"]);
}

#[test]
fn a_list_s_constraints_and_its_folder_of_wheels_count() {
    let needs = read(&[
        ("requirements.txt", "-c pins.txt\nours\n-f wheels"),
        ("pins.txt", "Some_Thing==1.2  # why\nother<3"),
        ("wheels/ours-1-py3-none-any.whl", ""),
    ]);
    assert_eq!(
        Vec::from_iter(
            needs
                .locked
                .iter()
                .map(|(name, own)| format!("{name} {own}"))
        ),
        ["some-thing 1.2"]
    );
    assert!(
        needs.packages[0]
            .address
            .as_ref()
            .unwrap()
            .text
            .contains("/paper/wheels")
    );
}

#[test]
fn a_broken_file_is_named() {
    let error = project(&[("environment.yml", "dependencies: [")])
        .1
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .contains("environment.yml: not valid YAML"),
        "{error}"
    );
}

#[test]
fn the_tables_hold_requirements() {
    let facts = &tables::FACTS;
    let rules = facts
        .undeclared
        .iter()
        .flat_map(|own| [&own.with, &own.needs]);
    for text in facts
        .packages
        .tools
        .iter()
        .chain(rules)
        .chain(facts.packages.renamed.values())
    {
        crate::model::requirement::parse(text).unwrap();
    }
}

const WORDS: [&str; 40] = [
    "pip install",
    "conda install",
    "git clone",
    "git checkout",
    "cd",
    "sh",
    "python setup.py",
    "-e",
    "-r",
    "-f",
    "..",
    ".",
    "/",
    "../..",
    "README.md",
    "setup.sh",
    "setup.py",
    "requirements.txt",
    "https://host.test/a/b.git",
    "git+https://host.test/a@",
    "#egg=",
    "&subdirectory=../x",
    "torch",
    "==1.2",
    "[x",
    "@",
    ";",
    "&&",
    "'",
    "`",
    "```",
    "#",
    "\\",
    "é",
    "\n",
    "\n",
    "if",
    "from . import",
    "install_requires=",
    "setup(",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, ..crate::testing::seeded() })]

    #[test]
    fn any_text_is_read_without_a_panic_and_leads_nowhere_outside(
        pieces in prop::collection::vec((prop::sample::select(&WORDS[..]), any::<bool>()), 0..40),
    ) {
        let text: String = pieces.iter().map(|(word, is_spaced)| format!("{word}{}", if *is_spaced { " " } else { "" })).collect();
        let setup = format!("import setuptools\n{text}");
        let names = ["README.md", "setup.sh", "requirements.txt", "Dockerfile", "setup.cfg", "train.py"];
        let mut files: Vec<_> = names.iter().map(|name| (*name, text.as_str())).collect();
        files.push(("setup.py", &setup));
        let needs = read(&files);
        for source in &needs.sources {
            match &source.location {
                Location::Folder(path) => prop_assert!(path.starts_with(&needs.root)),
                Location::Git(own) => prop_assert!(own.subfolder.is_relative() && !own.subfolder.iter().any(|part| part == "..")),
            }
        }
    }
}

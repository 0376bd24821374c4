//! Whose machine a text is about, and whether the command reaches the Python that failed there.

use kernelfit::{Options, Platform, Reading};
use proptest::prelude::*;
use serde_json::Value;

use crate::explain::{NO_IMAGE, cause, explained};
use crate::support::seeded;

const CPU_ONLY: &str = "AssertionError: Torch not compiled with CUDA enabled";

fn first_command(text: &str) -> String {
    let answer = explained(text.as_bytes());
    answer["findings"][0]["fixes"][0]["command"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

#[test]
fn the_command_names_the_python_of_the_traceback() {
    for (site, start) in [
        (
            r"E:\My App\venv\Lib\site-packages",
            r#""E:\My App\venv\Scripts\python.exe" -m pip"#,
        ),
        (
            r"C:\Users\王\miniconda3\envs\my_env\lib\site-packages",
            r#""C:\Users\王\miniconda3\envs\my_env\python.exe" -m pip"#,
        ),
        (
            r"D:\App\python_embeded\Lib\site-packages",
            r"D:\App\python_embeded\python.exe -m pip",
        ),
        (
            "/home/A b/Env/lib/python3.11/site-packages",
            r#""/home/A b/Env/bin/python" -m pip"#,
        ),
        (
            "/usr/local/lib/python3.10/dist-packages",
            "python3.10 -m pip",
        ),
        (
            "/home/a/.local/lib/python3.10/site-packages",
            "python3.10 -m pip",
        ),
        ("/home/***/env/lib/python3.11/site-packages", "pip"),
    ] {
        let command = first_command(&format!(
            "RTX 3060, torch 2.5.1\n  File \"{site}/torch/cuda/x.py\", line 1\n{CPU_ONLY}"
        ));
        assert!(
            command.starts_with(&format!("{start} install")),
            "{command}"
        );
    }
}

#[test]
fn without_a_system_the_command_has_cuda_on_windows_too() {
    let command = first_command(&format!("RTX 3060, torch 2.5.1\n{CPU_ONLY}"));
    assert!(
        command.contains("torch==2.5.1+cu12") && command.contains("--index-url"),
        "{command}"
    );
}

#[test]
fn a_missing_fact_is_asked_for_and_then_used() {
    let error = "Ubuntu. RuntimeError: operator torchvision::nms does not exist";
    assert_eq!(first_command(error), "pip list");
    assert_eq!(
        first_command(&format!(
            "{error}\ntorch        2.8.0\ntorchaudio   2.7.1\ntorchvision  0.22.1"
        )),
        "pip install --force-reinstall --no-deps torchvision==0.23.0 torchaudio==2.8.0"
    );
}

#[test]
fn a_list_is_held_against_what_its_packages_ask_for() {
    let list = "torch 2.0.1\nnvidia-cuda-runtime-cu11 11.7.99\nnvidia-cudnn-cu11 8.5.0.96\nnvidia-cublas-cu11 11.10.3.66\nnvidia-cufft-cu11 10.9.0.58\n\
                nvidia-curand-cu11 10.2.10.91\nnvidia-cusolver-cu11 11.4.0.1\nnvidia-cusparse-cu11 11.7.4.91\nnvidia-nccl-cu11 2.14.3";
    let missing = "libcudnn.so.8: cannot open shared object file";
    let symbol = "libtorch_cuda.so: undefined symbol: cudaGraphInstantiateWithFlags";
    for (error, list, command) in [
        (
            missing,
            list,
            "pip install --force-reinstall --no-deps nvidia-cudnn-cu11==8.5.0.96",
        ),
        (
            missing,
            &list.replace("8.5.0.96", "9.1.0.70"),
            "pip install torch==2.0.1",
        ),
        (
            symbol,
            &list.replace("11.7.99", "11.2.72"),
            "pip install torch==2.0.1",
        ),
        (symbol, list, "unset LD_LIBRARY_PATH"),
    ] {
        assert_eq!(
            first_command(&format!("{error}\n{list}")),
            command,
            "{error}"
        );
    }
}

#[test]
fn a_version_belongs_to_the_name_beside_it() {
    let facts = explained(
        b"faster-whisper 1.1.0 with paddleocr 2.7.0 says: CUDA failed with error out of memory",
    )["facts"]
        .to_string();
    assert!(
        !facts.contains("1.1.0") && !facts.contains("2.7.0"),
        "{facts}"
    );
}

/// The same three posts, as each site's page reads when it is copied whole.
fn threads() -> [String; 5] {
    let title = "No kernel image is available - why?";
    let first = format!("I have a GT 710 on Windows 10.\npytorch 1.3.1\nPython 3.7\n{NO_IMAGE}");
    let advice = "Your card has compute capability 3.5. An RTX 3060 would do.";
    let third = "I have been getting this error for days. I am on CentOS with an RTX 5090 and torch 2.5.1+cu124.";
    let others = "RTX 4090: Torch not compiled with CUDA enabled\n3\nMar 2021";
    [
        format!(
            "{title}\n\nann_b · May 3, 2020, 4:07am\n\n{first}\n\nbo · May 4, 2020, 7:47am\n\n{advice}\n\ncy · June 1, 2025, 1:00pm\n\n{third}"
        ),
        format!(
            "{title}\nann\nAnn B\nMay 2020\n{first}\n1\nbo\nMay 2020\n{advice}\ncy\nJun '25\n{third}\nRelated topics\n{others}"
        ),
        format!(
            "{title} #12\nOpen\n@ann\nann\nopened on May 3, 2020\n{first}\nbo commented on May 4, 2020\nContributor\n{advice}\ncy\nlast week\n{third}"
        ),
        format!(
            "{title}\nAsked 4 years ago\nModified 2 years ago\n{first}\nShare\nasked May 3, 2020 at 4:07\nann\n2 Answers\n{advice}\nanswered May 4, 2020 at 7:47\nbo\n{third}\nanswered Jun 1 at 13:00\ncy\nHot Network Questions\n{others}"
        ),
        format!(
            "r/pytorch\n•\n4 yr. ago\nann\n{title}\n{first}\nbo\n•\n4y ago\n{advice}\nu/cy avatar\ncy\n•\n2mo ago\n{third}\nMore posts you may like\n{others}"
        ),
    ]
}

fn machines(answer: &Value) -> Vec<String> {
    let all = [answer]
        .into_iter()
        .chain(answer["others"].as_array().unwrap());
    all.map(|own| {
        format!(
            "{} {} {}",
            own["gpus"][0]["name"].as_str().unwrap_or("-"),
            own["platform"].as_str().unwrap(),
            cause(own)
        )
    })
    .collect()
}

#[test]
fn a_page_that_is_copied_whole_gives_each_person_their_answer() {
    for page in threads() {
        assert_eq!(
            machines(&explained(page.as_bytes())),
            [
                "GeForce GT 710 windows-x86_64 gpu-too-old torch",
                "GeForce RTX 5090 linux-x86_64 gpu-too-new torch"
            ],
            "{page}"
        );
    }
}

fn findings_of(reading: &Reading) -> Value {
    let explanation = reading.explain(None, &Options::default(), Some(Platform::WindowsX86_64));
    let all = [&explanation.first].into_iter().chain(&explanation.others);
    serde_json::to_value(all.map(|own| &own.findings).collect::<Vec<_>>()).unwrap()
}

#[test]
fn a_link_gives_the_same_answer_and_holds_no_text() {
    let report = include_str!("../snapshots/report-v1.txt");
    for text in [
        &threads()[2],
        report,
        "my secret plan: setup.py\nValueError: secret\nKilled\nBLAS = 0",
    ] {
        let reading = Reading::of(text.as_bytes()).unwrap();
        let link = reading.to_link();
        assert_eq!(
            findings_of(&Reading::of_link(&link).unwrap()),
            findings_of(&reading)
        );
        let packed = base64::Engine::decode(
            &base64::engine::general_purpose::URL_SAFE_NO_PAD,
            &link[2..],
        )
        .unwrap();
        let facts = std::io::read_to_string(flate2::read::ZlibDecoder::new(&packed[..])).unwrap();
        assert!(
            !facts.contains("secret") && !facts.contains("for days"),
            "{facts}"
        );
    }
}

const FIRST_LINK: &str = include_str!("../snapshots/link-v1.txt");

#[test]
fn the_first_link_format_still_reads() {
    let reading = Reading::of_link(FIRST_LINK.trim()).unwrap();
    let answer = serde_json::to_value(reading.explain(None, &Options::default(), None)).unwrap();
    assert_eq!(
        machines(&answer),
        ["Tesla K40 linux-x86_64 gpu-too-old torch"]
    );
    let later = Reading::of_link(&FIRST_LINK.replacen('1', "2", 1));
    assert!(later.err().unwrap().to_string().contains("newer kernelfit"));
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_link_that_is_cut_short_is_refused(len in 0..FIRST_LINK.len() - 12) {
        prop_assert!(Reading::of_link(&FIRST_LINK[..len]).is_err());
    }

    #[test]
    fn any_path_is_one_word_of_the_command(folder in "[ -~é]{1,12}") {
        let command = first_command(&format!("File \"/a/{folder}/lib/python3.11/site-packages/x.py\"\n_ARRAY_API not found"));
        let words = shlex::split(&command).unwrap();
        prop_assert!(words.len() <= 5 && words.ends_with(&["pip".into(), "install".into(), "numpy<2".into()]), "{}", command);
    }
}

#[test]
fn a_solver_that_does_not_load_may_lack_the_linker() {
    let text = "RuntimeError: Unable to load cuSPARSE. Is it installed?\njax 0.6.2\njaxlib 0.6.2\njax-cuda12-plugin 0.6.2\n\
                nvidia-cublas-cu12 12.9.1.4\nnvidia-cuda-runtime-cu12 12.9.79\nnvidia-cudnn-cu12 9.10.2.21\nnvidia-cufft-cu12 11.4.1.4\n\
                nvidia-cusolver-cu12 11.7.5.82\nnvidia-cusparse-cu12 12.5.10.65\nnvidia-nccl-cu12 2.27.5\nnvidia-nvshmem-cu12 3.3.20";
    assert_eq!(
        first_command(text),
        "pip install \"jax-cuda12-plugin[with-cuda]==0.6.2\""
    );
    let whole = format!("{text}\nnvidia-nvjitlink-cu12 12.9.86");
    assert_eq!(first_command(&whole), "unset LD_LIBRARY_PATH");
}

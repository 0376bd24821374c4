//! Published wheels, pinned by hash. They need the package index, so they run only on request:
//! `tools/e2e/test-real-wheels.sh` downloads them one at a time and names each in `KERNELFIT_WHEEL`.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::Sandbox;

fn wheel() -> String {
    std::env::var("KERNELFIT_WHEEL").expect("run tools/e2e/test-real-wheels.sh")
}

#[test]
#[ignore = "needs a downloaded wheel"]
fn verdicts_are_the_known_ones() {
    let (sandbox, wheel) = (Sandbox::new(), wheel());
    let mut rows = include_str!("../fixtures/real-wheels.tsv")
        .lines()
        .map(|line| line.split('\t').collect::<Vec<_>>());
    let row = rows
        .find(|row| row.len() == 4 && wheel.ends_with(row[1]))
        .unwrap();
    let (gpus, expected): (Vec<_>, Vec<_>) = row[3]
        .split(' ')
        .filter_map(|pair| pair.split_once('='))
        .unzip();
    let report = sandbox.json(&format!("{wheel} --gpu {}", gpus.join(" --gpu ")));
    let verdicts: Vec<_> = report["packages"][0]["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| &result["verdict"])
        .collect();
    assert_eq!(verdicts, expected, "{gpus:?}");
}

#[test]
#[ignore = "needs a downloaded wheel and cuobjdump"]
fn counts_equal_cuobjdump_s() {
    let (sandbox, wheel) = (Sandbox::new(), wheel());
    for file in sandbox.json(&format!("inspect {wheel}"))["files"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|file| file["fatbins"] != 0)
    {
        let path = file["path"].as_str().unwrap();
        assert!(
            Command::new("unzip")
                .args(["-qo", &wheel, path, "-d", &sandbox.text_path("")])
                .status()
                .unwrap()
                .success()
        );
        // Version 13 cannot read what CUDA 10 wrote, and 11.8 misreads what 12 and 13 write.
        let is_old = file["cuda"]
            .as_str()
            .is_some_and(|cuda| cuda.starts_with("10."));
        let tool = std::env::var(if is_old { "CUOBJDUMP11" } else { "CUOBJDUMP13" }).unwrap();
        let output = Command::new(tool)
            .args(["-lelf", "-lptx"])
            .arg(sandbox.path(path))
            .output()
            .unwrap();
        std::fs::remove_file(sandbox.path(path)).unwrap();
        if !output.status.success() {
            println!("cuobjdump cannot read {path}");
            continue;
        }
        let mut theirs: BTreeMap<String, u64> = BTreeMap::new();
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            let [kind, target, ..] = line.rsplit('.').collect::<Vec<_>>()[..] else {
                continue;
            };
            *theirs
                .entry(if kind == "ptx" {
                    target.replace("sm_", "compute_")
                } else {
                    target.to_owned()
                })
                .or_default() += 1;
        }
        // Its listing leaves out the f suffix.
        let mut ours: BTreeMap<String, u64> = BTreeMap::new();
        for (image, count) in file["images"].as_object().unwrap() {
            *ours
                .entry(image.trim_end_matches('f').to_owned())
                .or_default() += count.as_u64().unwrap();
        }
        assert_eq!(ours, theirs, "{path}");
    }
}

use crate::support::Sandbox;

fn changes(sandbox: &Sandbox, line: &str) -> String {
    let difference = sandbox.json(&format!("diff {line}"));
    let changed = difference["gpus"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|gpu| gpu["change"] != "same");
    changed
        .map(|gpu| format!("{} {}", gpu["cc"][0], gpu["change"]).replace('"', ""))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn a_release_gains_and_loses_gpus_and_drivers() {
    let sandbox = Sandbox::new();
    assert_eq!(
        changes(&sandbox, "torch==1.3.0 torch==1.3.1 --offline"),
        "3.5 lost"
    );
    assert_eq!(
        changes(&sandbox, "torch==1.3.1 torch==1.3.0 --offline"),
        "3.5 gained"
    );
    assert_eq!(
        changes(
            &sandbox,
            "torch==2.0.1 torch==2.1.0 --offline --gpu K80 --gpu V100"
        ),
        "3.7 lost, 7.0 newer-driver"
    );
    assert_eq!(changes(&sandbox, "@cu12-86.so @cu12-86.so"), "");
    assert_eq!(
        changes(
            &sandbox,
            "@cu12-75-zstd.so @cu12-ptx52.so --gpu T4 --driver 580"
        ),
        "7.5 newer-driver"
    );
    assert_eq!(
        changes(&sandbox, "@cu12-86.so @opens-driver.so --gpu 8.6"),
        "8.6 unknown"
    );
    assert_eq!(
        changes(&sandbox, "@cu12-86.so @cpu.so"),
        "8.6 lost, 8.9 lost"
    );

    let line = "diff torch==1.3.0 torch==1.3.1 --offline";
    assert_eq!(
        (
            sandbox.run(line).code,
            sandbox.run(&format!("{line} --fail-on-loss")).code
        ),
        (0, 1)
    );
    assert!(
        sandbox
            .run(&format!("{line} --format markdown"))
            .stdout
            .contains("| 3.5 | Tesla K40, GT 720 | runs, driver 418.39+ | fails |\n")
    );
    sandbox.assert_error("diff missing.whl torch==1.3.1", &["missing.whl"]);
}

#[test]
#[cfg_attr(windows, ignore = "it has file names that Windows forbids")]
fn require_gates_a_release() {
    let sandbox = Sandbox::new();
    let code = |line: &str| {
        sandbox
            .run(&format!("check @cu12-75-ptx75.fatbin {line}"))
            .code
    };
    assert_eq!(
        [
            code("--require 7.5,8.6,12.0"),
            code("--require '7.0, 7.5'"),
            code("--require 7.5,8.6 --native"),
            code("--require T4 --native")
        ],
        [0, 1, 1, 0]
    );
    assert!(
        sandbox
            .run("@cu12-ptx52.so --require 8.6 --native")
            .stdout
            .starts_with("✗ --native asks")
    );
    sandbox.assert_error("check @cu12-86.so --require 7.5,8.5", &["8.5"]);

    sandbox.write("a|b<i>.so", crate::support::fixture("cu12-86.so"));
    let markdown = sandbox
        .run("'a|b<i>.so' --require 7.5,8.6 --format markdown")
        .stdout;
    assert!(
        markdown.contains(
            "| GPU | a\\|b\\<i\\>.so |\n|---|---|\n| compute capability 7.5 | ✗ fails |\n"
        ),
        "{markdown}"
    );
}

//! The commands in the guide and the README are run, and must print what those show.

use crate::support::Sandbox;

const GUIDE: &str = concat!(
    include_str!("../../docs/guide.md"),
    include_str!("../../README.md")
);

/// The contents of the fenced blocks of one language.
fn blocks(language: &str) -> Vec<&'static str> {
    let all = GUIDE.split("```").skip(1).step_by(2);
    all.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

#[test]
fn each_command_prints_what_is_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("error.txt", blocks("text")[0]);
    let sessions = blocks("console").concat();
    let examples: Vec<_> = sessions.split("$ kernelfit ").skip(1).collect();
    assert!(examples.len() >= 8);
    for example in examples {
        let (line, shown) = example.split_once('\n').unwrap();
        let outcome = sandbox.run(line);
        assert_ne!(outcome.code, 2, "{line}: {}", outcome.stderr);
        let pattern = shown
            .split("...\n")
            .map(regex::escape)
            .collect::<Vec<_>>()
            .join(".*");
        assert!(
            regex::Regex::new(&format!("(?s)^{pattern}$"))
                .unwrap()
                .is_match(&outcome.stdout),
            "{line}\n{}",
            outcome.stdout
        );
    }
}

/// These need the network, a GPU or hours. clap reads the words before it comes to `--help`.
#[test]
fn the_other_commands_have_the_flags_that_are_shown() {
    let (sandbox, lines) = (Sandbox::new(), blocks("sh").concat());
    for line in lines.lines().filter(|line| !line.starts_with("cargo ")) {
        let outcome = sandbox.run(&format!(
            "{} --help",
            line.strip_prefix("kernelfit").unwrap()
        ));
        assert_eq!(outcome.code, 0, "{line}: {}", outcome.stderr);
    }
    assert_eq!(sandbox.run("fix --no-such-flag --help").code, 2);
}

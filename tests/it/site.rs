//! tools/e2e/site_test.py runs real pip, uv and Chromium against such a site.

use sha2::{Digest, Sha256};

use crate::support::{Package, Sandbox};

const TAGS: &str = "py3-none-linux_x86_64";

fn put(sandbox: &Sandbox, package: &Package) -> String {
    let name = package.wheel_name(TAGS);
    sandbox.write(&format!("wheels/{name}"), package.wheel());
    name
}

fn kepler() -> Package {
    Package::new("My_Ext", "1.0+cu118.sm35").code("ext.so", "cu11-35-60-ptx60.so")
}

/// The file that the first link of a page leads to, if it has the hash that the link announces.
fn followed(sandbox: &Sandbox, folder: &str) -> std::path::PathBuf {
    let page = sandbox.read(&format!("{folder}/index.html"));
    let (path, hash) = page
        .split("href=\"")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .split_once("#sha256=")
        .unwrap();
    let path = sandbox.path(folder).join(path.replace("%2B", "+"));
    assert_eq!(
        Sha256::digest(std::fs::read(&path).unwrap())
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>(),
        hash
    );
    path
}

#[test]
#[cfg_attr(windows, ignore = "it has file names that Windows forbids")]
fn sub_indexes_list_only_what_runs_there() {
    let sandbox = Sandbox::new();
    put(&sandbox, &kepler());
    put(
        &sandbox,
        &Package::new("my-ext", "1.0+cu129.sm86").code("ext.so", "cu12-86.so"),
    );
    put(&sandbox, &Package::new("plain", "1").file("plain.py", ""));
    put(&sandbox, &Package::torch("2.0.0+cpu", "None", "cpu.so"));
    sandbox.write("wheels/cut-1-py3-none-any.whl", &kepler().wheel()[..500]);
    sandbox.write("wheels/<b>-1-py3-none-any.whl", kepler().wheel());

    let outcome = sandbox.run("index wheels -o site");
    assert_eq!(outcome.code, 0);
    assert!(
        outcome
            .stderr
            .contains("cut-1-py3-none-any.whl was skipped")
            && outcome.stderr.contains("<b>-1"),
        "{}",
        outcome.stderr
    );
    let wheel = followed(&sandbox, "site/sm_35/simple/my-ext");
    assert!(
        std::fs::read_to_string(wheel.with_extension("whl.metadata"))
            .unwrap()
            .contains("Name: My_Ext")
    );
    assert!(
        !sandbox
            .read("site/sm_35/simple/my-ext/index.html")
            .contains("sm86")
    );
    assert_eq!(
        sandbox
            .read("site/sm_89/simple/my-ext/index.html")
            .matches("<a ")
            .count(),
        2
    );
    assert!(
        sandbox.path("site/sm_35/simple/plain").exists()
            && sandbox.path("site/simple/torch").exists()
    );
    assert!(
        !sandbox.path("site/sm_35/simple/torch").exists() && !sandbox.path("site/sm_50").exists()
    );
    assert_eq!(sandbox.read("site/links.html").matches("<a ").count(), 4);
}

#[test]
fn an_update_reads_what_changed_and_removes_only_its_own_files() {
    let sandbox = Sandbox::new();
    let name = put(&sandbox, &kepler());
    assert_eq!(sandbox.json("index wheels -o site")["read"], 1);
    let (first, date) = (
        followed(&sandbox, "site/simple/my-ext"),
        sandbox
            .path("site/index.html")
            .metadata()
            .unwrap()
            .modified()
            .unwrap(),
    );
    assert_eq!(sandbox.json("index wheels -o site")["read"], 0);
    assert_eq!(
        sandbox
            .path("site/index.html")
            .metadata()
            .unwrap()
            .modified()
            .unwrap(),
        date
    );

    sandbox.write("site/CNAME", "mine");
    put(&sandbox, &kepler().file("new.py", ""));
    assert_eq!(sandbox.json("index wheels -o site")["read"], 1);
    assert!(followed(&sandbox, "site/simple/my-ext") != first && !first.exists());

    std::fs::remove_file(sandbox.path(&format!("wheels/{name}"))).unwrap();
    sandbox.run("index wheels -o site");
    assert!(!sandbox.path("site/sm_35").exists() && !sandbox.path("site/wheels").exists());
    assert_eq!(sandbox.read("site/CNAME"), "mine");
}

#[test]
fn wheels_may_be_hosted_elsewhere_or_inside_the_site() {
    let sandbox = Sandbox::new();
    let name = put(&sandbox, &kepler());
    sandbox
        .run("index wheels -o site --base-url https://files.example/v1/ --site-url https://pages.example/x");
    let page = sandbox.read("site/simple/my-ext/index.html");
    assert!(
        page.contains(&format!(
            "href=\"https://files.example/v1/{}#sha256=",
            name.replace('+', "%2B")
        )) && !page.contains("metadata")
    );
    assert!(
        !sandbox.path("site/wheels").exists()
            && sandbox
                .read("site/index.html")
                .contains("https://pages.example/x/simple/")
    );

    for _ in 0..2 {
        assert_eq!(
            sandbox.json("index wheels -o wheels")["wheels"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
    assert_eq!(
        followed(&sandbox, "wheels/simple/my-ext")
            .canonicalize()
            .unwrap(),
        sandbox.path("wheels").canonicalize().unwrap().join(name)
    );
    sandbox.write("blog/index.html", "mine");
    sandbox.assert_error("index wheels -o blog", &["did not write"]);
    sandbox.assert_error(
        "index wheels -o site --base-url https://me:secret@files.example",
        &["no password"],
    );
}

#[test]
#[cfg_attr(windows, ignore = "it has file names that Windows forbids")]
fn text_from_wheels_stays_text() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "wheels/x-1-py3\"><i>-none-{{rows}}.whl",
        kepler().requires("a\nRequires-Python: >=3,\"<x>").wheel(),
    );
    sandbox.run("index wheels -o site");
    for page in ["index.html", "links.html", "simple/x/index.html"]
        .map(|page| sandbox.read(&format!("site/{page}")))
    {
        assert!(
            page.contains("&#60;i&#62;") && !page.contains("<i>") && !page.contains("<x>"),
            "{page}"
        );
    }
}

#[test]
fn the_state_of_format_1_opens_whole() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "site/.kernelfit-index.json",
        include_str!("../snapshots/index-v1.json"),
    );
    sandbox.write("site/simple/my-ext/index.html", "stale");
    sandbox.write("wheels/none", "");
    assert_eq!(sandbox.run("index wheels -o site").code, 0);
    assert!(!sandbox.path("site/simple/my-ext").exists());
    sandbox.write("site/.kernelfit-index.json", r#"{"schema": 2}"#);
    sandbox.assert_error("index wheels -o site", &["newer kernelfit"]);
}

#[test]
fn a_plain_version_is_pinned_exactly_and_no_token_is_published() {
    let sandbox = Sandbox::new();
    put(
        &sandbox,
        &Package::new("demo", "1.0").code("demo/_C.so", "cu12-86.so"),
    );
    assert!(
        sandbox.json("index wheels -o site")["wheels"][0]["uv"]
            .as_str()
            .unwrap()
            .contains("demo===1.0")
    );
    sandbox.assert_error(
        "index wheels -o site --base-url https://token@example.invalid/w",
        &["no password"],
    );
}

#[test]
#[cfg(unix)]
fn an_input_is_never_removed_however_it_is_reached() {
    for (source, flags) in [
        ("site/wheels", ""),
        ("site", ""),
        (".", ""),
        ("site/../site/wheels/", ""),
        ("alias", ""),
        ("links", "--base-url https://files.example"),
        ("site/wheels", "--base-url https://files.example"),
    ] {
        let sandbox = Sandbox::new();
        let name = put(&sandbox, &kepler());
        sandbox.run("index wheels -o site");
        let copy = followed(&sandbox, "site/simple/my-ext")
            .canonicalize()
            .unwrap();
        std::fs::remove_dir_all(sandbox.path("wheels")).unwrap();
        std::os::unix::fs::symlink("site/wheels", sandbox.path("alias")).unwrap();
        if source == "links" {
            std::fs::create_dir(sandbox.path("links")).unwrap();
            std::os::unix::fs::symlink(&copy, sandbox.path("links").join(&name)).unwrap();
        }
        for _ in 0..2 {
            let site = sandbox.json(&format!("index {source} -o site {flags}"));
            assert_eq!(site["wheels"][0]["file"], name, "{source}");
            assert_eq!(site["dropped"], serde_json::json!([]), "{source}");
            assert!(copy.exists(), "{source}");
        }
    }
}

#[test]
fn every_dropped_wheel_is_named() {
    for site in [
        "site",
        "wheels/site",
        "wheels",
        "site --base-url https://files.example",
    ] {
        let sandbox = Sandbox::new();
        let name = put(&sandbox, &kepler());
        sandbox.run(&format!("index wheels -o {site}"));
        std::fs::remove_file(sandbox.path(&format!("wheels/{name}"))).unwrap();
        let outcome = sandbox.run(&format!("index wheels -o {site}"));
        assert!(
            outcome.stdout.contains(&format!("Dropped {name}")),
            "{site}: {}",
            outcome.stdout
        );
        assert_eq!(
            outcome.stdout.contains("deleted"),
            site.ends_with("site"),
            "{site}"
        );
    }
}

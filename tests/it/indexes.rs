//! Requirements and addresses, against a server on the loopback interface.

use crate::support::server::Server;
use crate::support::{Package, Sandbox, noise};

const TAGS: &str = "cp311-cp311-manylinux2014_x86_64";
const CHECK: &str = "demo --gpu 3090 --platform linux-x86_64";

fn demo(version: &str) -> Package {
    Package::new("demo", version)
        .code("demo/_C.so", "cu12-86.so")
        .file("demo/weights.bin", noise(1 << 20))
}

fn index_with(packages: &[Package]) -> (Sandbox, Server) {
    let (mut sandbox, server) = (Sandbox::new(), Server::start());
    packages
        .iter()
        .for_each(|package| server.publish("simple", package, TAGS, ""));
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    (sandbox, server)
}

#[test]
fn only_members_that_can_hold_gpu_code_are_fetched_and_only_once() {
    let (sandbox, server) = index_with(&[demo("1.0")]);
    sandbox.assert_error(&format!("{CHECK} --offline"), &["--offline"]);
    assert_eq!(sandbox.summary(CHECK), "runs");
    let sent = server.state().wheel_bytes_sent;
    assert!(sent < 96 << 10, "{sent}");
    assert_eq!(sandbox.summary(CHECK), "runs");
    // The zip directory shows that it is still the same file.
    let again = server.state().wheel_bytes_sent - sent;
    assert!(again < sent && again <= 2 * ((32 << 10) + 1), "{again}");
    server.state().files.clear();
    assert_eq!(sandbox.summary(&format!("{CHECK} --offline")), "runs");
}

#[test]
fn a_changed_file_at_the_same_address_is_read_again() {
    let (sandbox, server) = index_with(&[]);
    for (library, expected) in [("cu12-86.so", "runs"), ("cu12-ptx52.so", "runs-jit")] {
        server.state().files.insert(
            "/x.whl".into(),
            Package::new("x", "1").code("x.so", library).wheel(),
        );
        assert_eq!(
            sandbox.summary(&format!("{}/x.whl --gpu 3090", server.address)),
            expected
        );
    }
}

#[test]
fn a_whole_download_is_checked_by_its_hash() {
    let (sandbox, server) = index_with(&[demo("1.0"), demo("2.0")]);
    server.state().ignores_ranges = true;
    assert_eq!(
        sandbox.summary("demo==1.0 --gpu 3090 --platform linux"),
        "runs"
    );
    server
        .state()
        .files
        .get_mut(&format!("/simple/demo-2.0-{TAGS}.whl"))
        .unwrap()[500_000] ^= 1;
    sandbox.assert_error(CHECK, &["demo-2.0", "sha256"]);
}

#[test]
fn passing_faults_are_retried_and_lasting_ones_are_named() {
    for ignores_ranges in [false, true] {
        let (sandbox, server) = index_with(&[demo("1.0")]);
        let mut state = server.state();
        (state.refusals, state.cuts, state.ignores_ranges) = (1, 2, ignores_ranges);
        drop(state);
        assert_eq!(sandbox.summary(CHECK), "runs");
    }
    let (sandbox, server) = index_with(&[demo("1.0")]);
    server.state().refusals = usize::MAX;
    sandbox.assert_error(CHECK, &["/simple/demo/", "503", "4 attempts"]);
}

#[test]
fn netrc_and_constraints_are_read_as_pip_reads_them() {
    let (mut sandbox, server) = index_with(&[demo("1.0"), demo("2.0")]);
    server.state().credentials = Some("Basic bWU6czNjcmV0QA==".into());
    sandbox.assert_error(CHECK, &["401", ".netrc"]);
    sandbox.write("netrc", "machine 127.0.0.1 login me password s3cret@\n");
    sandbox.set("NETRC", &sandbox.text_path("netrc"));
    assert_eq!(sandbox.json(CHECK)["packages"][0]["version"], "2.0");
    sandbox.write("limits.txt", "demo<2\n");
    sandbox.set("PIP_CONSTRAINT", "limits.txt");
    assert_eq!(sandbox.json(CHECK)["packages"][0]["version"], "1.0");
}

#[test]
fn credentials_are_sent_and_never_shown_or_stored() {
    let (mut sandbox, server) = index_with(&[demo("1.0")]);
    server.state().credentials = Some("Basic bWU6czNjcmV0QA==".into());
    let with = |password: &str| server.address.replace("//", &format!("//me:{password}@"));
    for (password, code) in [("s3cret%40", 0), ("s3cret-wrong", 2), ("s3cret/slash", 2)] {
        sandbox.set("PIP_INDEX_URL", &format!("{}/simple", with(password)));
        for line in [
            CHECK.to_owned(),
            format!(
                "{}/simple/demo-1.0-{TAGS}.whl --gpu 3090 --json",
                with(password)
            ),
        ] {
            let outcome = sandbox.run(&line);
            assert_eq!(outcome.code, code, "{}", outcome.stderr);
            assert!(!(outcome.stdout + &outcome.stderr).contains("s3cret"));
        }
    }
    let stored = walkdir::WalkDir::new(sandbox.path("cache"))
        .into_iter()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    assert!(!stored.collect::<String>().contains("s3cret"));
}

#[test]
fn the_wheel_is_chosen_as_pip_chooses() {
    let (sandbox, server) = index_with(&[demo("1.0"), demo("5.0rc1")]);
    server.publish(
        "simple",
        &demo("2.0"),
        "cp312-cp312-manylinux_2_28_x86_64",
        "",
    );
    server.publish(
        "simple",
        &demo("3.0"),
        "py3-none-any",
        "data-requires-python=\"&gt;=3.13\"",
    );
    server.publish("simple", &demo("4.0"), TAGS, "data-yanked");
    let version = |rest: &str| {
        sandbox.json(&format!("--gpu 3090 --platform linux-x86_64 {rest}"))["packages"][0]["version"].clone()
    };
    assert_eq!(
        [
            "demo --python 3.11",
            "demo --python 3.12",
            "Demo --python 3.13",
            "demo==4.0",
            "'demo>=5.0rc1'"
        ]
        .map(version),
        ["1.0", "2.0", "3.0", "4.0", "5.0rc1"]
    );
    sandbox.assert_error(
        &format!("{CHECK} --python 3.12 --glibc 2.17"),
        &["no wheel of demo", "glibc 2.17"],
    );
    sandbox.assert_error("demo==9 --gpu 3090", &["no release of demo matches ==9"]);
    sandbox.assert_error(
        "other --gpu 3090",
        &["other is neither a file here nor a package"],
    );
}

#[test]
fn a_json_listing_is_read() {
    let (sandbox, server) = index_with(&[demo("1.0")]);
    let listing = format!(
        r#"{{"files": [{{"url": "/simple/demo-1.0-{TAGS}.whl", "hashes": {{}}, "yanked": false, "requires-python": null}}]}}"#
    );
    server
        .state()
        .files
        .insert("/simple/demo/".into(), listing.into());
    assert_eq!(sandbox.summary(CHECK), "runs");
}

#[test]
#[cfg_attr(windows, ignore = "it lays out folders as Linux has them")]
fn the_index_comes_from_pip_s_or_uv_s_settings() {
    let (_, server) = index_with(&[demo("1.0")]);
    let address = format!("{}/simple", server.address);
    // Should a setting be missed, --offline keeps the default index out of reach, and the error shows it.
    for (file, text) in [
        (
            "home/.config/pip/pip.conf",
            format!("\u{feff}[global]\r\nindex_url = {address}\r\n"),
        ),
        (
            "home/.pip/pip.conf",
            format!(
                "[global]\nindex-url: /nowhere\n[install]\nextra-index-url =\n    /nowhere\n    {address}\n"
            ),
        ),
        (
            "home/.pip/pip.conf",
            format!("[global] # ours\n  timeout = 5\n  --index-url = {address}\n"),
        ),
        (
            "home/.pip/pip.conf",
            format!(
                "[global]\nindex-url = /nowhere\nextra-index-url =\n  /nowhere\n# old\n  # older\n  {address}\n"
            ),
        ),
        (
            "uv.toml",
            format!("[[index]]\nurl = \"{address}\"\ndefault = true\n"),
        ),
        (
            "pyproject.toml",
            format!("[tool.uv.pip]\nindex-url = \"{address}\"\n"),
        ),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.set("PIP_INDEX_URL", "");
        sandbox.write(file, text);
        sandbox.assert_error(
            &format!("{CHECK} --offline"),
            &[&format!("{address}/demo/")],
        );
    }
    let sandbox = Sandbox::new();
    sandbox.write(
        &format!("wheels/{}", demo("1.0").wheel_name(TAGS)),
        demo("1.0").wheel(),
    );
    assert_eq!(
        sandbox.summary(&format!("{CHECK} --no-index --find-links wheels --offline")),
        "runs"
    );
}

#[test]
fn a_requirement_is_judged_with_the_libraries_that_it_depends_on() {
    let user = Package::new("demo", "1.0")
        .code("demo/_C.so", "cu12-one-file-for-sm80.so")
        .requires("numpy");
    let user = user
        .requires("nvidia-cudnn-cu12==1.0; platform_system == 'Linux'")
        .requires("nvidia-cublas-cu12; extra == 'more'");
    let (sandbox, server) = index_with(&[user]);
    assert_eq!(
        sandbox.summary("demo --gpu V100 --platform linux"),
        "unknown unreadable-file"
    );
    server.publish(
        "simple",
        &Package::new("nvidia-cudnn-cu12", "1.0").code("lib/libcudnn_ops.so.9", "cu12-86.so"),
        TAGS,
        "",
    );
    assert_eq!(
        sandbox.summary("demo --gpu V100 --platform linux"),
        "partial gpu-too-old caveat"
    );
    assert_eq!(
        sandbox.summary("demo --gpu V100 --platform linux --no-deps"),
        "runs"
    );
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_port() {
    let (mut sandbox, mirror) = index_with(&[demo("1.0")]);
    let front = Server::start();
    front.state().moved_to = Some(mirror.address.clone());
    sandbox.set(
        "PIP_INDEX_URL",
        &format!("{}/simple", front.address.replace("//", "//me:s3cret%40@")),
    );
    assert_eq!(sandbox.summary(CHECK), "runs");
    mirror.state().credentials = Some("Basic bWU6czNjcmV0QA==".into());
    sandbox.assert_error(CHECK, &["401"]);
    let outcome = sandbox.run(&format!("{CHECK} -i me:s3cret@127.0.0.1/simple"));
    assert!(
        outcome.code == 2 && !outcome.stderr.contains("s3cret"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn files_of_one_release_are_ranked_as_pip_ranks_them() {
    let chosen = |files: &[(&str, &str, &str)], requirement: &str| {
        let (sandbox, server) = index_with(&[]);
        for (place, (version, tags, attributes)) in files.iter().enumerate() {
            server.publish(
                "simple",
                &Package::new("demo", version).code(&format!("{place}.so"), "cu12-86.so"),
                tags,
                attributes,
            );
        }
        sandbox.json(&format!(
            "inspect '{requirement}' --python 3.11 --platform linux"
        ))["files"][0]["path"]
            .clone()
    };
    for (files, requirement) in [
        (
            [("1.0+a", TAGS, ""), ("1.0+b", TAGS, "data-yanked")],
            "demo==1.0",
        ),
        (
            [
                ("1.0", "10-py3-none-any", ""),
                ("1.0", "9-py3-none-any", ""),
            ],
            "demo",
        ),
        (
            [
                ("1.0", "cp311-cp311-linux_x86_64", ""),
                ("1.0", "cp311-abi3-manylinux1_x86_64", ""),
            ],
            "demo",
        ),
        (
            [
                ("1.0", "py3-none-linux_x86_64", ""),
                ("1.0", "py3-none-any", ""),
            ],
            "demo",
        ),
        ([("1.0", TAGS, ""), ("2.0rc1", TAGS, "")], "demo!=1.5rc1"),
        (
            [("2.0rc1", TAGS, ""), ("1.0", "py3-none-win_amd64", "")],
            "demo",
        ),
    ] {
        assert_eq!(chosen(&files, requirement), "0.so", "{files:?}");
    }
}

#[test]
#[cfg_attr(windows, ignore = "it lays out folders as Linux has them")]
fn pip_pools_its_indexes_and_uv_takes_the_first() {
    let (sandbox, server) = index_with(&[demo("2.0")]);
    server.publish("own", &demo("1.0"), TAGS, "");
    sandbox.write(
        "uv.toml",
        format!("[[index]]\nurl = \"{}/own\"", server.address),
    );
    assert_eq!(sandbox.json(CHECK)["packages"][0]["version"], "1.0");
    sandbox.write(
        "home/.pip/pip.conf",
        format!("[global]\nextra-index-url = {}/own", server.address),
    );
    assert_eq!(sandbox.json(CHECK)["packages"][0]["version"], "2.0");
}

#[test]
fn links_are_found_in_a_folder_a_page_or_one_wheel() {
    let (sandbox, name) = (Sandbox::new(), demo("1.0").wheel_name(TAGS));
    sandbox.write(&format!("home/wheels/{name}"), demo("1.0").wheel());
    sandbox.write("home/wheels/index.html", "<p>Our wheels</p>");
    sandbox.write(
        "site/index.html",
        format!("<a href=../home/wheels/{name}>demo</a>"),
    );
    for place in ["'~/wheels'", "site", &format!("home/wheels/{name}")] {
        assert_eq!(
            sandbox.summary(&format!("{CHECK} --no-index -f {place}")),
            "runs",
            "{place}"
        );
    }
    sandbox.write(
        "uv.toml",
        "no-index = true\n[[index]]\nurl = 'home/wheels'\nformat = 'flat'",
    );
    assert_eq!(sandbox.summary(CHECK), "runs");
}

#[test]
fn a_proxy_serves_its_own_scheme_and_may_be_a_socks_one() {
    let (mut sandbox, _server) = index_with(&[demo("1.0")]);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    sandbox.set("HTTPS_PROXY", &format!("http://{proxy}"));
    assert_eq!(sandbox.summary(CHECK), "runs");
    sandbox.set("ALL_PROXY", &format!("socks5://{proxy}"));
    sandbox.assert_error(CHECK, &["/simple/demo/", "4 attempts"]);
}

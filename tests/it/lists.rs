//! Requirements files and lock files, read as pip and uv read them.

use crate::support::server::Server;
use crate::support::{Package, Sandbox};

#[test]
fn requirements_and_lock_files_are_checked() {
    let sandbox = Sandbox::new();
    let wheel = |name: &str, tags: &str| {
        format!("wheels = [{{ url = \"https://example.invalid/{name}-{tags}.whl\" }}]")
    };
    let (linux, mac, pure) = (
        "cp312-cp312-manylinux_2_28_x86_64",
        "cp312-none-macosx_11_0_arm64",
        "py3-none-any",
    );
    let uv_lock = format!(
        "version = 1\n[[package]]\nname = \"torch\"\nversion = \"2.7.1\"\n{}\n[[package]]\nname = \"torch\"\nversion = \"2.8.0\"\n{}\n[[package]]\nname = \"tqdm\"\nversion = \"4.0\"\n{}\n",
        wheel("torch-2.7.1", mac),
        wheel("torch-2.8.0", linux),
        wheel("tqdm-4.0", pure)
    );
    sandbox.write(
        "base.txt",
        "Torch == 2.8.0 \\\r\n    --hash=sha256:00  # pinned\r\ntorch==1.3.1; sys_platform == 'darwin'\r\n",
    );
    for (file, text, expected) in [
        (
            "requirements.txt",
            "-r base.txt\n".to_owned(),
            "fails gpu-too-old",
        ),
        (
            "with-others.txt",
            "numpy>=1\ntorch==2.5.1\n".to_owned(),
            "runs feature-unavailable",
        ),
        (
            "variant.txt",
            "--extra-index-url https://download.pytorch.org/whl/cu126\ntorch==2.8.0\n".to_owned(),
            "runs",
        ),
        (
            "only-others.txt",
            "some-other-package\n".to_owned(),
            "unknown need-more-info caveat",
        ),
        ("uv.lock", uv_lock.clone(), "fails gpu-too-old"),
        (
            "pylock.toml",
            uv_lock.replace("[[package]]", "[[packages]]"),
            "fails gpu-too-old",
        ),
    ] {
        sandbox.write(file, text);
        assert_eq!(
            sandbox.summary(&format!(
                "{file} --gpu 1080ti --python 3.12 --platform linux --offline"
            )),
            expected,
            "{file}"
        );
    }
    sandbox.write("bad.txt", "numpy\ntorch=2\n");
    sandbox.assert_error("bad.txt --gpu T4", &["bad.txt, line 2"]);
    sandbox.write("loop.txt", "-r loop.txt\n");
    sandbox.assert_error("loop.txt --gpu T4", &["includes itself"]);
}

/// The packages that a target stands for.
fn judged(sandbox: &Sandbox, target: &str) -> String {
    let report = sandbox.json(&format!(
        "{target} --gpu 3090 --python 3.12 --platform linux --offline"
    ));
    let packages = report["packages"]
        .as_array()
        .unwrap_or_else(|| panic!("{report}"))
        .iter();
    packages
        .map(|package| format!("{} {}", package["name"], package["version"]).replace('"', ""))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn bounds_add_up_and_companions_follow_their_torch() {
    let mut sandbox = Sandbox::new();
    sandbox.set("RELEASE", "2.5.1");
    sandbox.write("my pins.txt", "torch==2.5.1\n");
    sandbox.write("base.txt", "torch<2.6\n");
    for (text, expected) in [
        ("-c 'my pins.txt'\ntorch", "torch 2.5.1"),
        ("torch>=2\n-rbase.txt", "torch 2.5.1"),
        ("\u{feff}torch\n\u{feff}torch<2.6", "torch 2.5.1"),
        (
            "torchvision>=0.15\ntorch<2.5",
            "torchvision 0.19.1, torch 2.4.1",
        ),
        // The newest release that takes this torch: it pins none.
        ("torch==2.5.1\ntorchaudio", "torch 2.5.1, torchaudio 2.11.0"),
        (
            "--extra-index https://download.pytorch.org/whl/cu118\ntorch==2.5.1\ntorchvision",
            "torch 2.5.1+cu118, torchvision 0.20.1+cu118",
        ),
        ("torch==${RELEASE}", "torch 2.5.1"),
        (
            "torchvision\ntorch==2.7.1",
            "torchvision 0.22.1, torch 2.7.1",
        ),
        (
            "torch\ntorchvision==0.20.1",
            "torch 2.5.1, torchvision 0.20.1",
        ),
        ("torch==2.5.1; platform_release >= '5'", "torch 2.5.1"),
        (
            "--trusted-host x --index-url=https://download.pytorch.org/whl/cu118 --pre\ntorch==2.5.1",
            "torch 2.5.1+cu118",
        ),
    ] {
        sandbox.write("requirements.txt", text);
        assert_eq!(judged(&sandbox, "requirements.txt"), expected, "{text}");
    }
    assert_eq!(
        judged(&sandbox, "torch==2.7.1 torchvision"),
        "torch 2.7.1, torchvision 0.22.1"
    );
}

#[test]
fn a_wheel_of_one_s_own_is_read_and_not_looked_up() {
    let sandbox = Sandbox::new();
    let torch = Package::torch("2.5.1+mine", "'12.6'", "cu12-86.so");
    let name = torch.wheel_name("cp312-cp312-linux_x86_64");
    sandbox.write(&format!("project/wheels/{name}"), torch.wheel());
    let head = "name = 'torch'\nversion = '2.5.1+mine'";
    for (file, text) in [
        (
            "uv.lock",
            format!("[[package]]\n{head}\nsource = {{ path = 'wheels/{name}' }}"),
        ),
        (
            "uv.lock",
            format!(
                "[[package]]\n{head}\nsource = {{ registry = 'wheels' }}\nwheels = [{{ path = '{name}' }}]"
            ),
        ),
        (
            "pylock.toml",
            format!("[[packages]]\n{head}\narchive = {{ path = 'wheels/{name}' }}"),
        ),
        (
            "requirements.txt",
            format!("project/wheels/{name}[extra] ; os_name == 'posix'"),
        ),
        (
            "requirements.lock",
            "--no-index -f wheels\ntorch".to_owned(),
        ),
    ] {
        sandbox.write(&format!("project/{file}"), &text);
        assert_eq!(
            judged(&sandbox, &format!("project/{file}")),
            "torch 2.5.1+mine",
            "{text}"
        );
    }

    let server = Server::start();
    server.publish("own", &torch, "cp312-cp312-linux_x86_64", "");
    sandbox.write("uv.lock", format!("[[package]]\n{head}\nsource = {{ registry = '{0}/own' }}\nwheels = [{{ url = '{0}/own/{name}' }}]", server.address));
    assert_eq!(
        sandbox.json("uv.lock --gpu 3090 --platform linux")["packages"][0]["evidence"],
        "binaries"
    );
}

#[test]
fn what_a_lock_file_leaves_out_or_builds_does_not_pass() {
    let sandbox = Sandbox::new();
    let marker = "marker = \"sys_platform == 'win32' and 'a' in extras\"";
    sandbox.write(
        "pylock.toml",
        format!("[[packages]]\nname = 'torch'\nversion = '2.5.1'\n{marker}"),
    );
    assert_eq!(judged(&sandbox, "pylock.toml"), "");
    sandbox.write(
        "uv.lock",
        "[[package]]\nname = 'flash-attn'\nversion = '2'\nsource = { git = 'https://example.invalid/x' }",
    );
    assert_eq!(
        sandbox.summary("uv.lock --gpu T4 --offline"),
        "unknown need-more-info"
    );
}

#[test]
fn a_list_that_is_not_read_says_why_and_keeps_its_secrets() {
    let sandbox = Sandbox::new();
    for (file, text, cause) in [
        (
            "poetry.lock",
            "[[package]]\nname = 'torch'\n[metadata]\nlock-version = '2.0'",
            "another kind",
        ),
        (
            "environment.yml",
            "name: [",
            "not valid YAML: unclosed bracket",
        ),
        ("environment.yml", "name: a", "not a conda environment"),
        ("pixi.toml", "x", "pixi"),
        ("list.txt", "@EXPLICIT\n", "conda's lists"),
        (
            "list.txt",
            "–index-url https://example.invalid/",
            "typographic dash",
        ),
        (
            "list.txt",
            "--index-url:https://me:s3cret@example.invalid",
            "no option",
        ),
        ("list.txt", "--index_url x", "no option --index_url"),
        (
            "list.txt",
            "-r https://me:s3cret@example.invalid/more.txt",
            "only files on this machine",
        ),
        (
            "list.txt",
            "x @ https://example.invalid/x.whl?token=s3cret; nonsense",
            "bad address",
        ),
    ] {
        sandbox.write(file, text);
        let line = format!("{file} --gpu T4 --offline");
        sandbox.assert_error(&line, &[file, cause]);
        assert!(!sandbox.run(&line).stderr.contains("s3cret"));
    }
}

#[test]
fn the_catalog_still_answers_beside_a_mirror_or_a_variant_s_index() {
    let sandbox = Sandbox::new();
    let (index, wheel) = (
        "https://mirror.invalid",
        "torch-2.5.1-cp312-cp312-manylinux1_x86_64.whl",
    );
    sandbox.write("uv.lock", format!("[[package]]\nname = 'torch'\nversion = '2.5.1'\nsource = {{ registry = '{index}' }}\nwheels = [{{ url = '{index}/{wheel}' }}]"));
    assert_eq!(judged(&sandbox, "uv.lock"), "torch 2.5.1");
    sandbox.write(
        "uv.toml",
        "[[index]]\nurl = 'https://download.pytorch.org/whl/cu118'",
    );
    assert_eq!(judged(&sandbox, "torch"), "torch 2.7.1+cu118");
    assert!(judged(&sandbox, "bitsandbytes --no-deps").starts_with("bitsandbytes"));
}

#[test]
fn a_project_is_read_as_its_own_tool_reads_it() {
    let sandbox = Sandbox::new();
    sandbox.write("gpu.txt", "torch==2.5.1\n");
    let groups = "[dependency-groups]\nGPU_libs = ['torch==2.5.1']\n";
    let poetry = "[tool.poetry.dependencies]\n";
    for text in [
        "[project]\ndependencies = ['torch==2.7.1']\n[tool.uv]\noverride-dependencies = ['torch==2.5.1']".to_owned(),
        format!("{groups}dev = [{{ include-group = 'gpu-libs' }}, {{ include-group = 'dev' }}]"),
        format!("{groups}[tool.uv]\ndefault-groups = 'all'"),
        "[project]\ndependencies = ['torch<2.6']\n[dependency-groups]\ndev = ['torch==2.4.1']\n[tool.uv]\ndefault-groups = []".to_owned(),
        "[tool.uv]\ndev-dependencies = ['torch==2.5.1']".to_owned(),
        "[project]\ndynamic = ['dependencies']\n[tool.setuptools.dynamic]\ndependencies = { file = ['gpu.txt'] }".to_owned(),
        "[project]\nname = 'app'\n[project.optional-dependencies]\ngpu = ['torch==2.5.1']\ndocs = ['numpy']".to_owned(),
        "[project]\nname = 'app'\ndependencies = ['app[gpu]']\n[project.optional-dependencies]\ngpu = ['torch==2.5.1']".to_owned(),
        "[tool.poetry.group.train.dependencies]\ntorch = '2.5.1'".to_owned(),
        format!("{poetry}torch = '>=2.0 <2.6'"),
        format!("{poetry}torch = '2.5.1 || 2.4.1'"),
        format!("{poetry}torch = [{{ version = '2.2.2', platform = 'darwin' }}, {{ version = '2.5.1', platform = 'linux' }}]"),
        format!("{poetry}torch = [{{ version = '2.2.2', python = '<3.10' }}, {{ version = '2.5.1', python = '^3.10' }}]"),
    ] {
        sandbox.write("pyproject.toml", &text);
        assert_eq!(judged(&sandbox, "pyproject.toml"), "torch 2.5.1", "{text}");
    }
    sandbox.write("pyproject.toml", "[project]\ndynamic = ['dependencies']");
    assert_eq!(
        sandbox.summary("pyproject.toml --gpu T4 --offline"),
        "unknown need-more-info"
    );
}

#[test]
fn the_project_s_python_decides() {
    for (file, text) in [
        ("pyproject.toml", "requires-python = '==3.8.*'"),
        (".python-version", "# ours\n3.8.10\n"),
    ] {
        let sandbox = Sandbox::new();
        let more = if file == "pyproject.toml" { text } else { "" };
        sandbox.write(file, text);
        sandbox.write(
            "pyproject.toml",
            format!("[project]\ndependencies = ['torch']\n{more}"),
        );
        let report = sandbox.json("pyproject.toml --gpu 5090 --offline");
        assert_eq!(
            [&report["verdict"], &report["packages"][0]["version"]],
            ["fails", "2.4.1"],
            "{file}"
        );
        let answer = sandbox.json("resolve . --gpu 3090 --offline");
        assert_eq!(
            [&answer["python"], &answer["choice"]["packages"]["torch"]],
            ["3.8", "2.4.1"],
            "{file}"
        );
    }
}

#[test]
fn conda_s_specs_channels_and_builds_are_read() {
    let sandbox = Sandbox::new();
    let judged = |channel: &str, specs: &str| {
        sandbox.write(
            "environment.yml",
            format!("channels: [{channel}]\ndependencies: [{specs}]"),
        );
        let report = sandbox.json("environment.yml --gpu 3090 --offline");
        let package = &report["packages"][0];
        format!(
            "{} {} {}",
            report["verdict"], package["version"], package["cuda"]
        )
        .replace('"', "")
    };
    for (channel, specs, expected) in [
        ("pytorch", "pytorch=1.11.0", "runs 1.11.0 11.5"),
        // These have PTX, and the catalog does not know whether their cuBLAS has.
        (
            "pytorch",
            "pytorch=1.11.0, cudatoolkit=10.2.89",
            "unknown 1.11.0 10.2",
        ),
        (
            "pytorch",
            "'pytorch=1.12.1=*cuda10.2*'",
            "unknown 1.12.1 10.2",
        ),
        (
            "pytorch",
            "\"pytorch[version='1.12.1']\"",
            "runs 1.12.1 11.6",
        ),
        ("pytorch", "'pytorch=1.12.1|1.13.1'", "runs 1.13.1 11.7"),
        (
            "pytorch",
            "'pytorch >=2.0,<2.3 *cuda*', python=3.8",
            "runs 2.2.2 12.1",
        ),
        ("pytorch", "pytorch=2.0.1, cpuonly", "no-cuda 2.0.1 null"),
        (
            "defaults",
            "'pytorch::pytorch=2.0.1', pytorch-cuda=11.7",
            "runs 2.0.1 11.7",
        ),
        // The catalog has only some of conda-forge's builds, and none of other channels.
        ("conda-forge", "pytorch-gpu", "unknown null null"),
        ("defaults", "pytorch=1.11.0", "unknown null null"),
        ("pytorch", "'pytorch (>=1,<2)|>3'", "unknown null null"),
    ] {
        assert_eq!(judged(channel, specs), expected, "{specs}");
    }
}

//! Container images, written here byte by byte. tools/e2e/test-images.sh has umoci and skopeo make them around real wheels.

use std::io::Write;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Package, Sandbox, fixture};

const SITE: &str = "usr/local/lib/python3.10/site-packages";

type Files = Vec<(String, Vec<u8>)>;

/// A name with ` -> ` is a symbolic link, and one with ` => ` a hard one.
fn tar(files: &Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        let link = [
            (" -> ", tar::EntryType::Symlink),
            (" => ", tar::EntryType::Link),
        ]
        .into_iter()
        .find_map(|(arrow, kind)| Some((path.split_once(arrow)?, kind)));
        link.iter()
            .for_each(|(_, kind)| header.set_entry_type(*kind));
        link.map(|((path, target), _)| archive.append_link(&mut header, path, target))
            .unwrap_or_else(|| archive.append_data(&mut header, path, &bytes[..]))
            .unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn installed(site: &str, package: &Package) -> Files {
    package
        .all_files()
        .into_iter()
        .map(|(path, bytes)| (format!("{site}/{path}"), bytes))
        .collect()
}

fn names(paths: &[&str]) -> Files {
    paths
        .iter()
        .map(|path| (path.replace("SITE", SITE), Vec::new()))
        .collect()
}

/// The files of an OCI layout, and those that `docker save` would write.
fn image(layers: &[Files], variables: &[&str]) -> [Files; 2] {
    image_of_tars(layers.iter().map(tar).collect(), variables)
}

fn image_of_tars(layers: Vec<Vec<u8>>, variables: &[&str]) -> [Files; 2] {
    let digests: Vec<_> = layers
        .iter()
        .map(|layer| format!("sha256:{}", sha256(layer)))
        .collect();
    let config = json!({"os": "linux", "architecture": "amd64", "config": {"Env": variables}, "rootfs": {"diff_ids": digests}}).to_string().into_bytes();
    let mut oci = Files::new();
    let mut blob = |bytes: Vec<u8>| {
        let digest = sha256(&bytes);
        oci.push((format!("blobs/sha256/{digest}"), bytes));
        json!({"digest": format!("sha256:{digest}")})
    };
    let packed: Vec<_> = layers
        .iter()
        .enumerate()
        .map(|(place, layer)| {
            blob(if place % 2 == 0 {
                gzip(layer)
            } else {
                zstd::encode_all(&layer[..], 1).unwrap()
            })
        })
        .collect();
    let manifest = json!({"config": blob(config.clone()), "layers": packed});
    let index = json!({"manifests": [blob(manifest.to_string().into()), {"digest": "sha256:0", "platform": {"os": "unknown"}}]});
    oci.extend([
        ("oci-layout".into(), b"{}".into()),
        ("index.json".into(), index.to_string().into()),
    ]);

    let paths: Vec<_> = (0..layers.len())
        .map(|place| format!("{place}/layer.tar"))
        .collect();
    let manifest = json!([{"Config": "config.json", "Layers": paths}])
        .to_string()
        .into_bytes();
    let docker = paths.into_iter().zip(layers).rev().chain([
        ("config.json".into(), config),
        ("manifest.json".into(), manifest),
    ]);
    [oci, docker.collect()]
}

fn write(sandbox: &Sandbox, layers: &[Files], variables: &[&str]) {
    sandbox.write("image.tar", tar(&image(layers, variables)[1]));
}

fn torch(version: &str, library: &str) -> Package {
    Package::torch(version, "'12.4'", library)
}

#[test]
fn every_form_of_an_image_gives_the_same_answer() {
    let sandbox = Sandbox::new();
    let upgrade = [
        installed(SITE, &torch("2.5.0", "cu12-86.so")),
        names(&["SITE/.wh.torch-2.4.0.dist-info", "SITE/torch/.wh..wh..opq"]),
    ]
    .concat();
    let old = torch("2.4.0", "cu11-37-70-lz4.so")
        .code("torch/lib/libtorch_cuda_cu.so", "cu11-37-70-lz4.so");
    let [oci, docker] = image(&[installed(SITE, &old), upgrade], &[]);
    oci.iter()
        .for_each(|(path, bytes)| sandbox.write(&format!("layout/{path}"), bytes));
    docker
        .iter()
        .for_each(|(path, bytes)| sandbox.write(&format!("unpacked/{path}"), bytes));
    sandbox.write("oci.tar", tar(&oci));
    sandbox.write("docker.tar", tar(&docker));
    sandbox.write("docker.tgz", gzip(&tar(&docker)));
    for target in [
        "layout",
        "unpacked",
        "oci.tar",
        "docker.tar",
        "docker.tgz",
        "- < oci.tar",
        "- < docker.tgz",
    ] {
        let run = |command: &str| {
            serde_json::from_str::<serde_json::Value>(
                &sandbox
                    .run(&format!("{command} --json --offline {target}"))
                    .stdout,
            )
            .unwrap()
        };
        let report = run("check --gpu A10 --gpu V100");
        assert_eq!(report["packages"].as_array().unwrap().len(), 1, "{target}");
        let package = &report["packages"][0];
        assert_eq!(
            [
                &package["version"],
                &package["results"][0]["verdict"],
                &package["results"][1]["verdict"]
            ],
            ["2.5.0", "runs", "fails"]
        );
        let files = &run("inspect")["files"];
        assert_eq!(
            (files.as_array().unwrap().len(), &files[0]["path"]),
            (1, &format!("/{SITE}/torch/lib/libtorch_cuda.so").into())
        );
    }
}

#[test]
fn each_environment_and_program_is_found() {
    let sandbox = Sandbox::new();
    let conda = "opt/conda/lib/python3.9/site-packages";
    let record = json!({"name": "libtorch", "version": "2.1.0", "files": ["lib/libtorch_cuda.so"]});
    let layer = [
        installed(
            SITE,
            &Package::new("ext", "1")
                .code("ext.so", "cu12-86.so")
                .requires("nvidia-cublas-cu12"),
        ),
        vec![(
            "usr/local/cuda-12.4/lib64/libcublas.so.12.4".into(),
            fixture("cu12-75-zstd.so"),
        )],
        installed(
            "opt/conda/pkgs/old/lib/python3.9/site-packages",
            &torch("1.0.0", "cu11-37-70-lz4.so"),
        ),
        vec![
            (
                "opt/conda/pkgs/libtorch/lib/libtorch_cuda.so".into(),
                fixture("cu12-86.so"),
            ),
            (
                "opt/conda/conda-meta/libtorch.json".into(),
                record.to_string().into(),
            ),
        ],
        names(&[
            "opt/conda/lib/libtorch_cuda.so => opt/conda/pkgs/libtorch/lib/libtorch_cuda.so",
            "loop -> loop",
            "usr/local/cuda -> /usr/local/cuda-12.4",
        ]),
        installed(
            conda,
            &Package::new("torch", "2.1.0").file("torch/version.py", "cuda = '12.1'"),
        ),
        installed(
            "usr/lib/python3/dist-packages",
            &Package::new("six", "1").file("six.py", ""),
        ),
        vec![("app/server".into(), fixture("cu12-program"))],
    ];
    write(&sandbox, &[layer.concat()], &[]);
    let report = sandbox.json("image.tar --gpu A10");
    let found = report["packages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|package| {
            format!(
                "{} {} {}",
                report["targets"][package["target"].as_u64().unwrap() as usize]["name"],
                package["name"],
                package["results"][0]["verdict"]
            )
            .replace('"', "")
        });
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            "image.tar:/opt/conda torch runs",
            "image.tar:/usr/local ext partial",
            "image.tar /app runs"
        ]
    );

    write(&sandbox, &[layer[6].clone()], &[]);
    assert_eq!(
        sandbox.summary("image.tar --gpu A10"),
        "no-cuda no-gpu-code"
    );
}

#[test]
fn the_runtime_s_demands_and_forward_compatibility_count() {
    let sandbox = Sandbox::new();
    let code = installed(SITE, &Package::new("ext", "1").code("ext.so", "cu12-86.so"));
    let require = "NVIDIA_REQUIRE_CUDA=cuda>=12.4 brand=tesla,driver>=470,driver<471 brand=nvidia,driver>=470,driver<471";
    let summary = |line: &str| sandbox.summary(&format!("image.tar {line}"));

    write(&sandbox, std::slice::from_ref(&code), &[require]);
    assert_eq!(summary("--gpu 3090 --driver 550.54.14"), "runs");
    assert_eq!(
        sandbox.json("image.tar --gpu 3090")["packages"][0]["results"][0]["oldest_driver"],
        "550"
    );
    assert_eq!(
        summary("--gpu 3090 --driver 535.183.01"),
        "unknown driver-too-old"
    );
    assert!(
        sandbox
            .run("image.tar --gpu 3090 --driver 535.183.01")
            .stdout
            .contains("NVIDIA_DISABLE_REQUIRE=1")
    );
    assert_eq!(
        summary("--gpu A10 --driver 470.223.02"),
        "fails driver-too-old"
    );

    let layers = [
        code,
        names(&["usr/local/cuda-12.4/compat/libcuda.so.550.54.15"]),
    ];
    write(&sandbox, &layers, &[require]);
    assert_eq!(summary("--gpu A10 --driver 470.223.02"), "runs caveat");
    assert!(summary("--gpu 3090 --driver 470.223.02").starts_with("fails driver-too-old"));
    assert_eq!(
        summary("--gpu 8.6 --driver 470.223.02"),
        "unknown need-more-info"
    );
    write(&sandbox, &layers, &[require, "NVIDIA_DISABLE_REQUIRE=true"]);
    assert_eq!(summary("--gpu 3090 --driver 535.183.01"), "runs caveat");
}

#[test]
fn a_layer_may_end_with_its_last_file() {
    let sandbox = Sandbox::new();
    let mut files = installed(SITE, &torch("2.5.0", "cu12-86.so"));
    files.push(("etc/notes".into(), vec![b'x'; 100]));
    let mut layer = tar(&files);
    layer.truncate(layer.len() - 1024 - 412);
    for form in image_of_tars(vec![layer], &[]) {
        sandbox.write("image.tar", tar(&form));
        assert_eq!(sandbox.json("image.tar --gpu A10")["verdict"], "runs");
    }
}

#[test]
fn a_cut_or_corrupt_image_is_an_error_and_never_a_pass() {
    let sandbox = Sandbox::new();
    let layers = [
        installed(SITE, &torch("2.5.0", "cu12-86.so")),
        vec![("etc/notes".into(), vec![b'x'; 3000])],
    ];
    for files in image(&layers, &[]) {
        for (place, (path, bytes)) in files
            .iter()
            .enumerate()
            .filter(|(_, (path, _))| path.starts_with("blobs") || path.ends_with(".tar"))
        {
            let mut flipped = bytes.clone();
            flipped[bytes.len() / 2] ^= 1;
            for damaged in [Some(bytes[..bytes.len() / 2].to_vec()), Some(flipped), None] {
                let mut files = files.clone();
                files.splice(place..=place, damaged.map(|bytes| (path.clone(), bytes)));
                sandbox.write("bad.tar", tar(&files));
                sandbox.assert_error("bad.tar --gpu A10", &["bad.tar", path]);
            }
        }
        let whole = tar(&files);
        for len in (300..whole.len() - 1536).step_by(1500) {
            sandbox.write("cut.tar", &whole[..len]);
            sandbox.assert_error("check --gpu A10 - < cut.tar", &["standard input"]);
        }
    }
    sandbox.write("plain.tar", tar(&layers[0]));
    sandbox.assert_error("plain.tar --gpu A10", &["not a whole container image"]);
}

#[test]
fn an_image_and_a_disk_with_the_same_files_give_the_same_answer() {
    let (sandbox, site) = (Sandbox::new(), "env/lib/python3.11/site-packages");
    let config = b"version = 3.11.7\ninclude-system-site-packages = false\n".to_vec();
    let extension = Package::new("ext", "1")
        .code("ext/_C.so", "cu12-86.so")
        .requires("torch");
    let mut files = [
        installed(site, &torch("2.5.0", "cu12-86.so")),
        installed(site, &extension),
    ]
    .concat();
    files.retain(|(path, _)| !path.ends_with("ext/_C.so"));
    files.extend(installed("env/more", &torch("2.4.0", "cu11-37-70-lz4.so")));
    files.extend(installed(
        "env/more",
        &Package::new("ops", "1").code("ops/k.so", "cu12-75-zstd.so"),
    ));
    files.extend([
        ("env/pyvenv.cfg".into(), config),
        (format!("{site}/more.pth"), b"../../../more\n".to_vec()),
    ]);
    for (path, bytes) in &files {
        sandbox.write(path, bytes);
    }
    write(&sandbox, &[files], &[]);
    let [on_disk, in_image] =
        ["env", "image.tar"].map(|target| format!("check {target} --gpu 3090 --offline"));
    assert_eq!(
        sandbox.summary(&on_disk),
        "fails unreadable-file gpu-too-new shadowed-package"
    );
    assert_eq!(sandbox.summary(&in_image), sandbox.summary(&on_disk));
    assert_eq!(
        sandbox.json(&in_image)["packages"],
        sandbox.json(&on_disk)["packages"]
    );
}

//! `inspect`: counts, kernels and extraction.

use serde_json::json;

use crate::support::{Package, Sandbox};

#[test]
fn it_counts_images_and_groups_fatbins() {
    let sandbox = Sandbox::new();
    let file = &sandbox.json("inspect @cu12-one-file-left-out.so --gpu T4")["files"][0];
    assert_eq!(file["fatbins"], 2);
    assert_eq!(
        file["images"],
        json!({"sm_50": 1, "sm_60": 1, "sm_70": 1, "sm_80": 2, "compute_80": 1})
    );
    assert_eq!(
        [&file["groups"][0]["loads"], &file["groups"][1]["loads"]],
        [&json!(["runs"]), &json!(["fails"])]
    );

    let file = &sandbox.json("inspect @cu12-70-rdc.so")["files"][0];
    assert_eq!(
        (&file["images"], &file["relocatable"]["images"]),
        (&json!({"sm_70": 1}), &json!({"sm_70": 1, "compute_70": 1}))
    );
    assert_eq!(sandbox.json("inspect @cpu.so")["files"], json!([]));
}

#[test]
fn kernels_are_demangled_filtered_and_marked() {
    let sandbox = Sandbox::new();
    let expected = "\
cu12-one-file-left-out.so  CUDA 12.9
  demo::saxpy(float, float const*, float*)  [sm_50 sm_60 sm_70 sm_80 compute_80]
  scale  [sm_80]  cannot load on Tesla T4 (7.5)
  void demo::fill<int>(int*, int)  [sm_50 sm_60 sm_70 sm_80 compute_80]
  3 kernels, 1 cannot load on Tesla T4 (7.5)
";
    assert_eq!(
        sandbox
            .run("inspect --kernels @cu12-one-file-left-out.so --gpu T4")
            .stdout,
        expected
    );
    let kernels = &sandbox.json("inspect --filter 'Fill<' @cu12-75-zstd.so")["files"][0]["kernels"];
    assert_eq!(
        (kernels.as_array().unwrap().len(), &kernels[0]["mangled"]),
        (1, &json!("_ZN4demo4fillIiEEvPT_S1_"))
    );
}

#[test]
fn extracted_images_are_whole_and_stay_in_their_folder() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "x.whl",
        Package::new("x", "1")
            .code("../../a.so", "cu11-37-70-lz4.so")
            .code("b.so", "cu12-ptx52.so")
            .wheel(),
    );
    assert_eq!(
        sandbox
            .run("inspect x.whl --extract out/deep --image sm_70 --image compute_52")
            .code,
        0
    );
    let files = sandbox.json("inspect out")["files"].clone();
    let rows: Vec<_> = files
        .as_array()
        .unwrap()
        .iter()
        .map(|file| (file["path"].as_str().unwrap(), file["images"].clone()))
        .collect();
    assert_eq!(
        rows,
        [
            ("deep/a.so.1.sm_70.cubin", json!({"sm_70": 1})),
            ("deep/b.so.1.compute_52.ptx", json!({"compute_52": 1}))
        ]
    );
}

//! `retarget` on fixtures, with a stand-in for ptxas. tools/evidence/retarget_evidence.py has NVIDIA's tools read real results.

use kernelfit_fatbin::write::{self, Entry, Host, Room};
use proptest::prelude::*;

use crate::support::server::Server;
use crate::support::{Package, Sandbox, fixture, fixture_path, seeded};

const TAGS: &str = "py3-none-manylinux1_x86_64";

/// A stand-in whose output is a real cubin for sm_90.
fn ptxas() -> String {
    format!(
        "[ \"$1\" != --version ] || exit 0\necho \"$@\" >>\"$HOME/ptxas.log\"\ncp {} module.cubin",
        fixture_path("cu12-90a.cubin")
    )
}

fn with_ptxas() -> Sandbox {
    let mut sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "12.9");
    sandbox.script("cuda/bin/ptxas", &ptxas());
    sandbox.set("CUDA_HOME", &sandbox.text_path("cuda"));
    sandbox
}

fn images(sandbox: &Sandbox, path: &str) -> String {
    sandbox.json(&format!("inspect {path}"))["files"][0]["images"]
        .to_string()
        .replace('"', "")
}

/// What the library registers once the system's loader has relocated it.
fn registered(sandbox: &Sandbox, path: &str) -> Option<String> {
    cfg!(all(target_os = "linux", target_arch = "x86_64")).then(|| {
        sandbox.cc("loader.c", "loader", "-rdynamic -ldl");
        let output = std::process::Command::new(sandbox.path("loader"))
            .arg(sandbox.path(path))
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stdout)
            .replace('\n', " ")
            .trim()
            .to_owned()
    })
}

#[track_caller]
fn assert_registers(sandbox: &Sandbox, path: &str, expected: &str) {
    registered(sandbox, path).into_iter().for_each(|found| {
        assert_eq!(found, expected);
        // Packaging tools strip what they are given.
        assert!(
            std::process::Command::new("strip")
                .arg(sandbox.path(path))
                .arg("-o")
                .arg(sandbox.path("stripped.so"))
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(registered(sandbox, "stripped.so").unwrap(), expected);
    });
}

#[test]
#[cfg(unix)]
fn a_relabelled_wheel_is_sound_repeatable_and_says_so() {
    let sandbox = Sandbox::new();
    let torch = Package::torch("1.13.1", "'11.7'", "cu11-37-70-lz4.so").file(
        "torch/lib/libtorch_python.so",
        [fixture("cpu.so"), b"\0sm_37 sm_70\0".into()].concat(),
    );
    let (name, result) = (
        torch.wheel_name(TAGS),
        format!("out/torch-1.13.1+sm35-{TAGS}.whl"),
    );
    sandbox.write(&name, torch.wheel());
    assert!(
        sandbox
            .run(&format!("{name} --gpu K40"))
            .stdout
            .contains(&format!("kernelfit retarget {name} --gpu 3.5\n"))
    );
    assert!(
        sandbox
            .run(&format!("retarget {name} --gpu K40 --plan"))
            .stdout
            .contains("relabel sm_37 as sm_35 in 1 fatbin")
    );
    assert!(!sandbox.path("dist").exists());

    let outcome = sandbox.run(&format!("retarget {name} --gpu K40 -o out"));
    assert!(
        outcome.code == 0 && outcome.stdout.contains("No GPU has confirmed"),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
    assert!(
        outcome
            .stdout
            .contains(&format!("pip install --force-reinstall --no-deps {result}"))
    );
    assert_eq!(std::fs::read(sandbox.path(&name)).unwrap(), torch.wheel());
    let members = sandbox.sound_wheel(&result);
    assert!(members["torch/lib/libtorch_python.so"].ends_with(b"\0sm_35 sm_70\0"));
    assert_eq!(
        sandbox.summary(&format!("{result} --gpu K40 --gpu K80 --gpu V100")),
        "runs retargeted"
    );
    members
        .iter()
        .for_each(|(path, bytes)| sandbox.write(&format!("site/{path}"), bytes));
    assert_eq!(sandbox.summary("--env site --gpu K40"), "runs retargeted");
    assert_registers(&sandbox, "site/torch/lib/libtorch_cuda.so", "sm_35 sm_70 |");

    let first = std::fs::read(sandbox.path(&result)).unwrap();
    sandbox.run(&format!("retarget {name} --gpu 3.5 -o out"));
    assert!(
        first == std::fs::read(sandbox.path(&result)).unwrap()
            && std::fs::read_dir(sandbox.path("out")).unwrap().count() == 1
    );
    assert!(
        sandbox
            .run(&format!("retarget {result} --gpu K40"))
            .stdout
            .contains("Nothing to do")
    );
}

#[test]
fn a_local_version_stays_and_gets_a_build_tag() {
    let sandbox = Sandbox::new();
    let torch = Package::torch("2.0.1+cu118", "'11.8'", "cu11-37-70-lz4.so");
    sandbox.write(&torch.wheel_name(TAGS), torch.wheel());
    sandbox.run(&format!("retarget {} --gpu K40", torch.wheel_name(TAGS)));
    sandbox.run(&format!(
        "retarget dist/torch-2.0.1+cu118-1sm35-{TAGS}.whl --gpu K40 --slim"
    ));
    let members = sandbox.sound_wheel(&format!("dist/torch-2.0.1+cu118-2sm35_slim-{TAGS}.whl"));
    let info = |name| {
        String::from_utf8_lossy(&members[&format!("torch-2.0.1+cu118.dist-info/{name}")])
            .into_owned()
    };
    assert!(
        info("WHEEL").contains("Build: 2sm35_slim\n")
            && info("METADATA").contains("Version: 2.0.1+cu118\n")
    );
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&info("kernelfit.json")).unwrap()["retarget"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn the_record_of_format_1_is_read() {
    let sandbox = Sandbox::new();
    let package = Package::new("x", "1").code("x.so", "cu12-86.so").file(
        "x-1.dist-info/kernelfit.json",
        include_str!("../snapshots/record-v1.json"),
    );
    sandbox.write("x-1-py3-none-any.whl", package.wheel());
    assert!(
        sandbox
            .run("x-1-py3-none-any.whl --gpu 8.6")
            .stdout
            .contains("retargeted by kernelfit (relabel)")
    );
}

#[test]
#[cfg(unix)]
fn room_comes_from_packing_then_dropping_then_growing() {
    let sandbox = with_ptxas();
    let retarget = |name: &str, flags: &str| {
        let file = &sandbox.json(&format!("retarget @{name} --gpu H100 {flags}"))["retargeted"]["files"]
            [0];
        format!(
            "{} {} {} {}",
            file["compressed"],
            file["dropped"],
            file["grown"],
            images(&sandbox, &format!("dist/{name}"))
        )
        .replace('"', "")
    };
    assert_eq!(
        retarget("cu11-37-two-files.so", ""),
        "true [] false {compute_50:2,sm_37:2,sm_50:2,sm_70:2,sm_90:2}"
    );
    assert_registers(
        &sandbox,
        "dist/cu11-37-two-files.so",
        &["sm_37 compute_50 sm_50 sm_70 sm_90 |"; 2].join(" "),
    );
    // The new machine code needs a newer driver than the library, on its own GPU alone.
    let verdicts = [
        "H100 --driver 520.61.05",
        "H100 --driver 535",
        "K80 --driver 470",
    ]
    .map(|gpu| sandbox.summary(&format!("dist/cu11-37-two-files.so --gpu {gpu}")));
    assert_eq!(verdicts, ["fails driver-too-old", "runs", "runs"]);
    assert_eq!(
        retarget("cu12-ptx52.so", ""),
        "false [] true {compute_52:1,sm_90:1}"
    );
    assert_registers(&sandbox, "dist/cu12-ptx52.so", "compute_52 sm_90 |");
    assert_eq!(
        retarget("cu12-75-ptx75.fatbin", ""),
        "false [] false {compute_75:1,sm_75:1,sm_90:1}"
    );
    assert_eq!(
        retarget("cu11-37-two-files.dll", ""),
        "true [] false {compute_50:2,sm_37:2,sm_50:2,sm_70:2,sm_90:2}"
    );
    // Nothing shows what points at these two, so they keep their places.
    assert_eq!(
        retarget("cu12-75-ptx75.dll", ""),
        "true [] false {compute_75:1,sm_75:1,sm_90:1}"
    );
    assert_eq!(
        retarget("cu12-75-ptx75-embedded.so", "").split(' ').nth(2),
        Some("false")
    );

    let mut large = fixture("cu12-90a.cubin");
    large.extend(crate::support::noise(3600));
    sandbox.write("large.cubin", large);
    sandbox.script(
        "cuda/bin/ptxas",
        &format!(
            "echo another; [ \"$1\" = --version ] || cp {} module.cubin",
            sandbox.text_path("large.cubin")
        ),
    );
    assert_eq!(
        retarget("cu11-35-60-ptx60.so", ""),
        "true [sm_35] false {compute_60:1,sm_60:1,sm_90:1}"
    );
    assert_eq!(
        retarget("cu11-35-60-ptx60.so", "--keep-all"),
        "true [] true {compute_60:1,sm_35:1,sm_60:1,sm_90:1}"
    );
    assert_registers(
        &sandbox,
        "dist/cu11-35-60-ptx60.so",
        "sm_35 compute_60 sm_60 sm_90 |",
    );
}

#[test]
#[cfg(unix)]
fn slimming_shrinks_an_elf_file_and_moves_the_wrappers() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .run("retarget @cu11-37-two-files.so --gpu K40 --slim")
            .code,
        0
    );
    assert!(
        sandbox
            .path("dist/cu11-37-two-files.so")
            .metadata()
            .unwrap()
            .len()
            + 8192
            <= fixture("cu11-37-two-files.so").len() as u64
    );
    assert_registers(&sandbox, "dist/cu11-37-two-files.so", "sm_35 | sm_35 |");
    assert_eq!(
        sandbox
            .run("retarget @cu12-one-file-for-sm80.so --gpu V100 --slim")
            .code,
        0
    );
    assert_registers(&sandbox, "dist/cu12-one-file-for-sm80.so", "sm_70 | |");
    assert_eq!(
        sandbox
            .run("retarget @cu12-80-87-aarch64.so --gpu 8.7 --slim")
            .code,
        0
    );
    assert_eq!(images(&sandbox, "dist/cu12-80-87-aarch64.so"), "{sm_87:1}");

    assert_eq!(
        sandbox
            .run("retarget @cu11-37-two-files.dll --gpu K40 --slim")
            .code,
        0
    );
    let gaps = |dll: Vec<u8>| {
        let wrappers =
            (0..dll.len() - 16).filter(|&at| dll[at..].starts_with(&0x466243b1u32.to_le_bytes()));
        let pointers: Vec<_> = wrappers
            .map(|at| u64::from_le_bytes(dll[at + 8..at + 16].try_into().unwrap()))
            .collect();
        let fatbins = kernelfit_fatbin::scan(&dll.as_slice(), Default::default())
            .unwrap()
            .fatbins;
        assert_eq!(
            pointers[1] - pointers[0],
            fatbins[1].offset - fatbins[0].offset
        );
        pointers[1] - pointers[0]
    };
    assert!(
        gaps(std::fs::read(sandbox.path("dist/cu11-37-two-files.dll")).unwrap())
            < gaps(fixture("cu11-37-two-files.dll"))
    );
}

#[test]
#[cfg(unix)]
fn what_has_no_sound_method_is_refused_and_not_offered() {
    let sandbox = with_ptxas();
    let cases = [
        ("@cu12-75-zstd.so --gpu 1080", "another generation"),
        ("@cu11-37-70-lz4.so --gpu 3.0", "another generation"),
        ("@cu12-ptx52.so --gpu 5.0", "no PTX that could be assembled"),
        ("@cu12-ptx52.so --gpu 8.6 --driver 470", "driver"),
        (
            "@cu12-one-file-left-out.so --gpu 7.0",
            "1 of the 2 source files",
        ),
    ];
    for (line, phrase) in cases {
        let outcome = sandbox.run(&format!("retarget {line}"));
        assert!(
            outcome.code == 1
                && outcome.stdout.contains(phrase)
                && outcome.stdout.contains("kernelfit build"),
            "{line}: {}",
            outcome.stdout
        );
        assert!(!sandbox.run(line).stdout.contains("retarget"), "{line}");
    }
    sandbox.script(
        "cuda/bin/ptxas",
        "[ \"$1\" = --version ] || { echo 'ptxas fatal : Unresolved extern function' >&2; exit 255; }",
    );
    assert!(
        sandbox
            .run("retarget @cu12-ptx52.so --gpu H100")
            .stdout
            .contains("Unresolved extern function")
    );
    assert!(!sandbox.path("dist").exists());
    sandbox.write("here.so", fixture("cu11-37-70-lz4.so"));
    sandbox.assert_error("retarget here.so --gpu K40 -o .", &["would replace it"]);
    assert_eq!(
        std::fs::read(sandbox.path("here.so")).unwrap(),
        fixture("cu11-37-70-lz4.so")
    );
}

#[test]
fn a_kernel_with_an_unknown_attribute_or_past_a_limit_is_not_relabelled() {
    let mut cubin = fixture("cu11-35.cubin");
    (cubin[48], cubin[50]) = (37, 37);
    let relabel = |mut cubin: Vec<u8>| {
        write::relabel(&mut cubin)
            .map(|()| cubin)
            .map_err(|error| error.to_string())
    };
    assert_eq!(relabel(cubin.clone()), Ok(fixture("cu11-35.cubin")));

    // The attribute that describes a parameter has three words, as the one for launch bounds has.
    let at = cubin
        .windows(4)
        .position(|bytes| bytes == [4, 0x17, 12, 0])
        .unwrap();
    cubin[at + 1] = 0x7f;
    assert!(
        relabel(cubin.clone())
            .unwrap_err()
            .contains("attribute 0x7f")
    );
    cubin[at + 1..at + 16].copy_from_slice(&[5, 12, 0, 0, 4, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]);
    let with_registers = |registers: u8| {
        let (mut cubin, table) = (
            cubin.clone(),
            u64::from_le_bytes(cubin[40..48].try_into().unwrap()) as usize,
        );
        let code: Vec<_> = (0..usize::from(cubin[60]))
            .map(|index| table + 64 * index)
            .filter(|&header| cubin[header + 8] & 4 != 0)
            .collect();
        code.iter()
            .for_each(|header| cubin[header + 47] = registers);
        relabel(cubin)
    };
    assert!(with_registers(64).is_ok());
    assert!(
        with_registers(65)
            .unwrap_err()
            .contains("65 registers for each of 1024 threads")
    );
}

#[test]
fn zstd_is_repacked_for_an_old_driver() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .run("@cu12-75-zstd.so --gpu T4 --driver 535")
            .stdout
            .contains("repack its code")
    );
    assert_eq!(
        sandbox
            .run("retarget @cu12-75-zstd.so --gpu T4 --driver 535")
            .code,
        0
    );
    assert_eq!(
        sandbox.summary("dist/cu12-75-zstd.so --gpu T4 --driver 535"),
        "runs"
    );
}

#[test]
#[cfg(unix)]
fn ptxas_is_fetched_once_and_its_work_is_kept() {
    let (mut sandbox, server) = (Sandbox::workshop(), Server::start());
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    let nvcc = Package::new("nvidia-cuda-nvcc-cu12", "12.9.86").file(
        "nvidia/cuda_nvcc/bin/ptxas",
        format!("#!/bin/sh\n{}", ptxas()),
    );
    server.publish("simple", &nvcc, "py3-none-any", "");
    // This driver is too old for the PTX, and new enough for machine code of the same major version.
    let line = "@cu12-ptx52.so --gpu H100 --driver 535";
    assert_eq!(sandbox.summary(line), "fails ptx-too-new");
    sandbox.assert_error(
        &format!("retarget {line} --offline"),
        &["ptxas 12.9 is needed"],
    );
    assert_eq!(sandbox.run(&format!("retarget {line}")).code, 0);
    assert_eq!(sandbox.run(&format!("retarget {line} --offline")).code, 0);
    assert_eq!(
        sandbox.read("home/ptxas.log"),
        "-arch=sm_90 -m64 module.ptx -o module.cubin\n"
    );
    assert_eq!(
        sandbox.summary("dist/cu12-ptx52.so --gpu H100 --driver 535"),
        "runs"
    );
}

#[test]
fn dependencies_are_named_and_retargeted_on_request() {
    let (mut sandbox, server) = (Sandbox::new(), Server::start());
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    let library = |name: &str, path: &str, fixture| {
        server.publish(
            "simple",
            &Package::new(name, "0.1").code(path, fixture),
            TAGS,
            "",
        )
    };
    library(
        "nvidia-cublas-cu11",
        "nvidia/libcublas.so.11",
        "cu11-37-70-lz4.so",
    );
    library("nvidia-cudnn-cu11", "nvidia/libcudnn.so.9", "cu12-86.so");
    let user = |version: &str, need: &str| {
        server.publish(
            "simple",
            &Package::new("user", version)
                .code("user.so", "cu11-37-70-lz4.so")
                .requires(need),
            TAGS,
            "",
        )
    };
    user("1", "nvidia-cublas-cu11==0.1");
    user("2", "nvidia-cudnn-cu11==0.1");

    assert!(
        sandbox
            .run("user==1 --gpu K40")
            .stdout
            .contains("kernelfit retarget user==1 --gpu 3.5 --with-deps")
    );
    let alone = sandbox.run("retarget user==1 --gpu K40");
    assert!(
        alone.code == 1
            && alone
                .stdout
                .contains("nvidia-cublas-cu11 0.1 lacks Tesla K40"),
        "{}{}",
        alone.stdout,
        alone.stderr
    );
    assert_eq!(
        sandbox.run("retarget user==1 --gpu K40 --with-deps").code,
        0
    );
    assert_eq!(
        sandbox.summary(&format!(
            "dist/nvidia_cublas_cu11-0.1+sm35-{TAGS}.whl --gpu K40"
        )),
        "runs retargeted"
    );
    assert!(
        sandbox
            .run("retarget user==2 --gpu K40 --with-deps --plan")
            .stdout
            .contains("no method serves it")
    );
    assert!(!sandbox.run("user==2 --gpu K40").stdout.contains("retarget"));
}

#[test]
fn resolve_offers_it_only_where_it_gains_something() {
    let sandbox = Sandbox::new();
    let offer = |line: &str| {
        sandbox.json(&format!("resolve --offline {line}"))["by_retargeting"]["command"]
            .as_str()
            .map(str::to_owned)
    };
    assert_eq!(
        offer("torch==1.13.1 --gpu K40 --python 3.10").unwrap(),
        "kernelfit retarget torch==1.13.1 --gpu 3.5"
    );
    assert!(offer("torch --gpu K40 --python 3.10").is_some());
    assert_eq!(
        (
            offer("torch --gpu 3.0"),
            offer("torch --gpu 1080ti"),
            offer("torch --gpu 4090")
        ),
        (None, None, None)
    );
}

#[test]
fn a_new_entry_has_the_header_that_nvcc_writes() {
    let (library, holder) = (fixture("cu13-90a-100f-120.so"), fixture("cu12-ptx52.so"));
    let images = |bytes: &[u8]| {
        kernelfit_fatbin::scan(&bytes, Default::default())
            .unwrap()
            .fatbins
            .swap_remove(0)
            .images
    };
    let ptx = &images(&holder)[0];
    for image in images(&library) {
        let cubin = image.read(&library.as_slice()).unwrap();
        let mut ours = write::assembled(ptx, &holder.as_slice(), &cubin, image.arch).unwrap();
        let theirs = &library[image.entry.start as usize..image.offset as usize];
        // nvcc left these unpacked.
        [8..20, 56..64]
            .into_iter()
            .for_each(|sizes| ours[sizes.clone()].copy_from_slice(&theirs[sizes]));
        ours[41] &= !0x20;
        assert_eq!(&ours[..theirs.len()], theirs, "{image}");
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_choice_of_entries_reads_back_and_damage_never_panics(
        name in prop::sample::select(&["cu11-37-two-files.so", "cu11-37-two-files.dll", "cu12-program", "cu12-70-rdc.so", "cu12-75-ptx75.fatbin"][..]),
        picks in prop::collection::vec(prop::collection::vec(0..8usize, 0..7), 3),
        shrink: bool,
        damage in prop::option::of((any::<prop::sample::Index>(), any::<u8>())),
    ) {
        let mut bytes = fixture(name);
        damage.iter().for_each(|(place, byte)| { let at = place.index(1500); let at = if at < 700 { at } else { bytes.len() + 699 - at }; bytes[at] = *byte });
        let source = bytes.as_slice();
        let Ok(binary) = kernelfit_fatbin::scan(&source, Default::default()) else { return Ok(()) };
        let Ok(host) = Host::new(&source, &binary) else { return Ok(()) };
        let chosen = binary.fatbins.iter().zip(&picks).map(|(fatbin, picks)| picks.iter().filter_map(|&pick| fatbin.images.get(pick)).collect::<Vec<_>>());
        let entries: Vec<Vec<_>> = chosen.clone().map(|images| images.iter().map(|image| Entry::new(&source, image.entry.clone())).collect()).collect();
        let mut output = std::io::Cursor::new(Vec::new());
        let written = host.write(&entries, shrink, &mut output);
        prop_assert_eq!(written.is_ok(), host.room(&entries) != Room::Lacking);
        if written.is_ok() && damage.is_none() {
            let result = output.get_ref().as_slice();
            let trimmed = |mut bytes: Vec<u8>| { while bytes.pop_if(|byte| *byte == 0).is_some() {} bytes };
            let mut found: Vec<Vec<_>> = kernelfit_fatbin::scan(&result, Default::default()).unwrap().fatbins.iter()
                .map(|fatbin| fatbin.images.iter().map(|image| trimmed(image.read(&result).unwrap())).collect()).collect();
            let mut expected: Vec<Vec<_>> = chosen.map(|images| images.iter().map(|image| trimmed(image.read(&source).unwrap())).collect()).collect();
            found.sort();
            expected.sort();
            prop_assert!(found == expected);
        }
    }
}

#[test]
fn a_stored_member_is_packed_because_uv_could_not_read_it() {
    let (sandbox, mut archive) = (Sandbox::new(), rawzip::ZipArchiveWriter::new(Vec::new()));
    for (path, bytes) in Package::new("x", "1")
        .file("x.py", "")
        .code("x.so", "cu11-37-two-files.so")
        .all_files()
    {
        let (mut entry, config) = archive.new_file(path.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        std::io::Write::write_all(&mut writer, &bytes).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    sandbox.write("x-1-py3-none-any.whl", archive.finish().unwrap());
    assert_eq!(
        sandbox
            .run("retarget x-1-py3-none-any.whl --gpu K40 --no-deps")
            .code,
        0
    );
    // This inflates every member.
    assert_eq!(
        sandbox.sound_wheel("dist/x-1+sm35-py3-none-any.whl").len(),
        6
    );
}

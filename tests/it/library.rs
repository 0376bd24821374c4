//! A program written against the first release. It must compile and pass, unchanged, in every later one.

use kernelfit::{
    Barrier, BuildVerdict, Channel, CheckedTarget, Choice, Clue, Code, ComputeCapability,
    CudaVersion, Diagnosis, DriverVersion, Error, Evidence, Explanation, FatbinGroup, FileResult,
    Finding, Fix, Gpu, ImageSize, InspectRequest, InspectedFile, Inspection, InstallFormat,
    JudgedGpu, Kernel, Limit, Machine, Options, PackageReport, PackageResult, Platform, Release,
    Report, Resolution, ResolveRequest, Severity, SourceBuild, Support, Tally, TargetKind, Verdict,
};

use crate::support::{Sandbox, fixture_path};

fn k40() -> Result<[Machine; 1], Error> {
    Ok([Machine::new(
        vec![Gpu::named("K40")?],
        Some("470.82".parse::<DriverVersion>()?),
    )])
}

fn options(sandbox: &Sandbox) -> Result<Options, Error> {
    let mut options = Options::default();
    (options.offline, options.cache_dir) = (true, Some(sandbox.path("cache")));
    (options.python, options.platform) =
        (Some("3.7".parse::<Release>()?), Some(Platform::LinuxX86_64));
    options.on_progress(|_name: &str, _done: u64, _total: u64| {});
    Ok(options)
}

#[test]
fn check() -> Result<(), Error> {
    let (sandbox, [machine]) = (Sandbox::new(), k40()?);
    machine.save(&sandbox.path("k40.json"))?;
    let machines = [Machine::load(&sandbox.path("k40.json"))?];
    let Report {
        verdict,
        gpus,
        targets,
        packages,
        findings,
        ..
    } = kernelfit::check(
        &[fixture_path("cu11-37-70-lz4.so")],
        &machines,
        &options(&sandbox)?,
    )?;
    let (JudgedGpu { cc, .. }, CheckedTarget { kind, .. }) = (&gpus[0], &targets[0]);
    let PackageReport {
        evidence,
        cuda,
        supports: Support { native, .. },
        results,
        ..
    } = &packages[0];
    let PackageResult { files, .. } = &results[0];
    let (
        FileResult { needed, .. },
        Finding {
            code,
            severity,
            fixes,
            ..
        },
    ) = (&files[0], &findings[0]);
    let Fix { command, .. } = &fixes[0];
    assert!(verdict.is_no() && !verdict.runs() && *needed && command.is_some());
    assert_eq!(
        (verdict, *kind, *evidence),
        (Verdict::Fails, TargetKind::File, Evidence::Binaries)
    );
    assert_eq!((*code, *severity), (Code::ArchMissing, Severity::Error));
    assert_eq!(
        (cc[0], native[0].minor),
        ("3.5".parse::<ComputeCapability>()?, 7)
    );
    assert_eq!(*cuda, Some("11.8".parse::<CudaVersion>()?));
    Ok(())
}

#[test]
fn inspect() -> Result<(), Error> {
    let mut request = InspectRequest::default();
    request.kernels = Some(String::new());
    let Inspection { files, .. } = kernelfit::inspect(
        &[fixture_path("cu12-86.so")],
        &k40()?,
        &options(&Sandbox::new())?,
        &request,
    )?;
    let InspectedFile {
        main: Tally { sizes, groups, .. },
        kernels,
        ..
    } = &files[0];
    let (ImageSize { image, .. }, FatbinGroup { loads, .. }) = (&sizes[0], &groups[0]);
    let Kernel { images, .. } = &kernels.as_ref().unwrap()[0];
    assert_eq!(
        (image.as_str(), &images[0], loads[0]),
        ("sm_86", image, Verdict::Fails)
    );
    Ok(())
}

#[test]
fn resolve() -> Result<(), Error> {
    let mut request = ResolveRequest::default();
    (request.format, request.all) = (Some(InstallFormat::Pip), true);
    let Resolution {
        choice,
        limits,
        builds,
        from_source,
        ..
    } = kernelfit::resolve(&["torch"], &k40()?, &options(&Sandbox::new())?, &request)?;
    let (
        Choice {
            packages, channel, ..
        },
        Limit { by, .. },
    ) = (choice.unwrap(), &limits[0]);
    let BuildVerdict { verdict, .. } = builds.unwrap()[0];
    assert_eq!(
        (packages["torch"].as_str(), channel, by[0], verdict),
        ("1.3.0", Channel::Default, Barrier::Gpu, Verdict::Fails)
    );
    assert!(
        from_source
            .map(|SourceBuild { command, .. }| command)
            .is_none()
    );
    Ok(())
}

#[test]
fn explain() -> Result<(), Error> {
    let explanation = kernelfit::explain("Torch not compiled with CUDA enabled".as_bytes(), None)?;
    assert!(explanation.names_a_cause());
    let Explanation {
        first: Diagnosis {
            findings, facts, ..
        },
        ..
    } = explanation;
    let Clue { line, .. } = facts[0];
    assert_eq!(
        (findings[0].code, findings[0].label(), line),
        (Code::CpuOnlyBuild, "Cause", 1)
    );
    Ok(())
}

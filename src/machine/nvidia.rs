//! The driver's own libraries, loaded at run time. This is the crate's only unsafe code.
//!
//! Every call has the signature that nvml.h or cuda.h gives it, and gets buffers of the size that it is told.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

use libloading::Library;

use super::{Attempt, Card, Reading};
use crate::files;
use crate::model::machine::{NO_DEVICE, START_FAILURES, StartFailure};
use crate::{ComputeCapability, CudaVersion, Release};

/// Where WSL, GKE, NixOS and old Windows drivers keep the libraries, off the loader's path.
const FOLDERS: &[&str] = if cfg!(windows) {
    &["", r"C:\Program Files\NVIDIA Corporation\NVSMI\"]
} else {
    &[
        "",
        "/usr/lib/wsl/lib/",
        "/usr/lib64/nvidia/",
        "/usr/local/nvidia/lib64/",
        "/run/opengl-driver/lib/",
    ]
};
const TEXT_LEN: usize = 256;
const MAX_GPUS: c_uint = 256;

type Device = *mut c_void;

fn open(linux: &str, windows: &str) -> Option<&'static Library> {
    let name = if cfg!(windows) { windows } else { linux };
    let paths: Vec<PathBuf> = if files::uses_system_cuda() {
        FOLDERS
            .iter()
            .map(|folder| format!("{folder}{name}").into())
            .collect()
    } else {
        files::folders_in(if cfg!(windows) {
            "PATH"
        } else {
            "LD_LIBRARY_PATH"
        })
        .iter()
        .map(|folder| folder.join(name))
        .collect()
    };
    let library = paths
        .iter()
        .find_map(|path| unsafe { Library::new(path) }.ok())?;
    // The driver starts threads, which unloading would pull the code from under.
    Some(Box::leak(Box::new(library)))
}

/// Calls the first of the named functions that exists, and returns its status.
macro_rules! call {
    ($library:expr, [$($name:literal),+]($($argument:expr => $type:ty),*)) => {
        [$($name),+].iter().find_map(|name| unsafe {
            Some($library.get::<unsafe extern "C" fn($($type),*) -> c_int>(*name).ok()?($($argument),*))
        })
    };
}

fn text(fill: impl FnOnce(*mut c_char) -> Option<c_int>) -> Option<String> {
    let mut buffer = [0u8; TEXT_LEN + 1];
    (fill(buffer.as_mut_ptr().cast())? == 0).then(|| {
        Some(
            CStr::from_bytes_until_nul(&buffer)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    })?
}

fn capability(major: c_int, minor: c_int) -> Option<ComputeCapability> {
    Some(ComputeCapability::new(
        major.try_into().ok()?,
        minor.try_into().ok()?,
    ))
    .filter(|cc| (1..100).contains(&cc.major) && cc.minor < 10)
}

pub(super) fn nvml() -> Attempt {
    let Some(nvml) = open("libnvidia-ml.so.1", "nvml.dll") else {
        return Ok(None);
    };
    match call!(nvml, ["nvmlInit_v2", "nvmlInit"]()) {
        Some(0) => {}
        None => return Ok(None),
        Some(4) => return Err("this user may not open the GPU".into()),
        Some(9) => return Err("the NVIDIA kernel module is not loaded".into()),
        Some(18) => {
            return Err(
                "the driver's libraries and its kernel module differ in version, as after an update \
                        without a restart"
                    .into(),
            );
        }
        Some(code) => return Err(format!("NVML does not start (error {code})")),
    }
    const LIBRARY_NOT_FOUND: c_int = 12;
    const LEN: c_uint = TEXT_LEN as c_uint;
    let mut count = 0;
    let mut cuda = 0;
    call!(nvml, ["nvmlDeviceGetCount_v2", "nvmlDeviceGetCount"](&mut count => *mut c_uint));
    let status = call!(nvml, ["nvmlSystemGetCudaDriverVersion_v2", "nvmlSystemGetCudaDriverVersion"](
        &mut cuda => *mut c_int
    ));
    let problem = (status == Some(LIBRARY_NOT_FOUND)
        && open("libcuda.so.1", "nvcuda.dll").is_none())
    .then(|| {
        "libcuda is missing, as in a container that was started without the compute capability"
            .to_owned()
    });
    let driver = text(
        |buffer| call!(nvml, ["nvmlSystemGetDriverVersion"](buffer => *mut c_char, LEN => c_uint)),
    );
    let card = |index: c_uint| {
        let (mut device, mut major, mut minor): (Device, _, _) = (std::ptr::null_mut(), 0, 0);
        call!(nvml, ["nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByIndex"](
            index => c_uint, &mut device => *mut Device
        ))
        .filter(|&status| status == 0)?;
        call!(nvml, ["nvmlDeviceGetCudaComputeCapability"](
            device => Device, &mut major => *mut c_int, &mut minor => *mut c_int
        ));
        let name = text(|buffer| {
            call!(nvml, ["nvmlDeviceGetName"](
                device => Device, buffer => *mut c_char, LEN => c_uint
            ))
        });
        let uuid = text(|buffer| {
            call!(nvml, ["nvmlDeviceGetUUID"](
                device => Device, buffer => *mut c_char, LEN => c_uint
            ))
        });
        // In every version of nvmlPciInfo_t the combined device and vendor id is the eighth word.
        let mut pci = [0u32; 32];
        call!(nvml, ["nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2"](
            device => Device, pci.as_mut_ptr() => *mut u32
        ));
        let device_id = (pci[7] & 0xffff == 0x10de).then_some((pci[7] >> 16) as u16);
        Some(Card::new(
            name.as_deref().unwrap_or("NVIDIA GPU"),
            capability(major, minor),
            device_id,
            &uuid.unwrap_or_default(),
        ))
    };
    let cards = (0..count.min(MAX_GPUS)).filter_map(card).collect();
    call!(nvml, ["nvmlShutdown"]());
    Ok(Some(Reading {
        cards,
        driver: driver.and_then(|version| version.parse().ok()),
        cuda: CudaVersion::from_api(cuda),
        problem,
    }))
}

/// Starts CUDA as every program does first. Returns whether it sees a GPU.
fn start(cuda: &Library) -> Result<bool, String> {
    let code = match call!(cuda, ["cuInit"](0 => c_uint)) {
        Some(0) => return Ok(true),
        // No device, or none that CUDA_VISIBLE_DEVICES names.
        Some(NO_DEVICE | 101) => return Ok(false),
        // A library without that function says nothing either way.
        None => return Ok(true),
        Some(code) => code,
    };
    let known = START_FAILURES.iter().find(|failure| failure.code == code);
    Err(known.map_or_else(
        || format!("the CUDA driver does not start (error {code})"),
        StartFailure::problem,
    ))
}

/// NVML and nvidia-smi answer even where CUDA cannot start. A reading without cards means that it sees no GPU.
pub(super) fn try_to_start() -> Attempt {
    match open("libcuda.so.1", "nvcuda.dll") {
        Some(cuda) if !start(cuda)? => Ok(Some(Reading::default())),
        _ => Ok(None),
    }
}

/// The GPUs as a CUDA program sees them, after `CUDA_VISIBLE_DEVICES`.
pub(super) fn driver_api() -> Attempt {
    const MAJOR: c_int = 75;
    const MINOR: c_int = 76;
    let Some(cuda) = open("libcuda.so.1", "nvcuda.dll") else {
        return Ok(None);
    };
    if !start(cuda)? {
        return Ok(None);
    }
    let mut count = 0;
    let mut version = 0;
    if call!(cuda, ["cuDeviceGetCount"](&mut count => *mut c_int)).is_none() {
        return Ok(None);
    }
    call!(cuda, ["cuDriverGetVersion"](&mut version => *mut c_int));
    let card = |index: c_int| {
        let mut device = 0;
        call!(cuda, ["cuDeviceGet"](&mut device => *mut c_int, index => c_int))
            .filter(|&status| status == 0)?;
        let attribute = |which: c_int| {
            let mut value = 0;
            call!(cuda, ["cuDeviceGetAttribute"](&mut value => *mut c_int, which => c_int, device => c_int));
            value
        };
        let name = text(|buffer| {
            call!(cuda, ["cuDeviceGetName"](
                buffer => *mut c_char, TEXT_LEN as c_int => c_int, device => c_int
            ))
        })?;
        Some(Card::new(
            &name,
            capability(attribute(MAJOR), attribute(MINOR)),
            None,
            "",
        ))
    };
    let cards = (0..count.min(MAX_GPUS as c_int)).filter_map(card).collect();
    Ok(Some(Reading {
        cards,
        cuda: CudaVersion::from_api(version),
        ..Reading::default()
    }))
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) fn glibc() -> Option<Release> {
    unsafe extern "C" {
        fn gnu_get_libc_version() -> *const c_char;
    }
    // It returns a static string.
    unsafe { CStr::from_ptr(gnu_get_libc_version()) }
        .to_str()
        .ok()?
        .parse()
        .ok()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn glibc() -> Option<Release> {
    None
}

/// The driver API, for loading modules.
pub(crate) struct Driver(&'static Library);

impl Driver {
    /// Also returns the GPUs in the driver's order, and the CUDA that it implements.
    pub fn open() -> Result<(Self, Vec<crate::Gpu>, Option<CudaVersion>), String> {
        let library =
            open("libcuda.so.1", "nvcuda.dll").ok_or("the driver's library is not installed")?;
        let reading = driver_api()?
            .filter(|reading| !reading.cards.is_empty())
            .ok_or("the driver sees no GPU")?;
        Ok((
            Self(library),
            reading.cards.into_iter().map(|card| card.gpu).collect(),
            reading.cuda,
        ))
    }

    fn outcome(&self, status: Option<c_int>) -> Result<(), String> {
        let code = status.ok_or("the driver lacks a function")?;
        let mut name: *const c_char = std::ptr::null();
        call!(self.0, ["cuGetErrorName"](code => c_int, &mut name => *mut *const c_char));
        // It points at a static string, or stays null.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        if code == 0 {
            Ok(())
        } else {
            Err(format!("{} ({code})", name.as_deref().unwrap_or("error")))
        }
    }

    /// Makes a GPU this thread's own. It fails on one that is full or locked.
    pub fn enter(&self, index: c_int) -> Result<(), String> {
        let (cuda, mut device, mut context): (_, _, Device) = (self.0, 0, std::ptr::null_mut());
        self.outcome(call!(cuda, ["cuDeviceGet"](&mut device => *mut c_int, index => c_int)))?;
        // The context is never released, as making it anew for each module would take a second.
        self.outcome(
            call!(cuda, ["cuDevicePrimaryCtxRetain"](&mut context => *mut Device, device => c_int)),
        )?;
        self.outcome(call!(cuda, ["cuCtxSetCurrent"](context => Device)))
    }

    /// Loads a fatbin, cubin or PTX whose structure the scanner has checked, looks its kernels up, and
    /// unloads it.
    pub fn load(&self, index: c_int, mut image: Vec<u8>, kernels: &[String]) -> Result<(), String> {
        // PTX is a C string, and a fatbin must lie at a multiple of eight.
        image.resize((image.len() + 1).next_multiple_of(8), 0);
        let aligned: Vec<_> = image
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect();
        drop(image);
        let (cuda, [mut module, mut function]): (_, [Device; 2]) =
            (self.0, [std::ptr::null_mut(); 2]);
        self.enter(index)?;
        self.outcome(
            call!(cuda, ["cuModuleLoadData"](&mut module => *mut Device, aligned.as_ptr() => *const u64)),
        )?;
        let mut found = Ok(());
        for name in kernels
            .iter()
            .filter_map(|name| std::ffi::CString::new(name.as_str()).ok())
        {
            let status = call!(cuda, ["cuModuleGetFunction"](
                &mut function => *mut Device, module => Device, name.as_ptr() => *const c_char
            ));
            found = self.outcome(status);
            if found.is_err() {
                break;
            }
        }
        call!(cuda, ["cuModuleUnload"](module => Device));
        found
    }
}

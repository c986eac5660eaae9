//! NVIDIA's run-time compiler, from the copy that libtorch brings. It needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, ptr};

use libloading::Library;

use crate::bridge::ffi;

macro_rules! headers {
    ($($path:literal),+) => {[$(
        (concat!("cuda/", $path, "\0"), concat!(include_str!(concat!("../../cuda/", $path)), "\0"))
    ),+]};
}

/// All that a generated kernel may include, as C strings.
pub(super) const HEADERS: &[(&str, &str)] = &headers![
    "device/base.h",
    "device/bits.cuh",
    "device/convert.cuh",
    "device/dtype.h",
    "device/memory.h",
    "device/vector.cuh",
    "device/warp.cuh",
    "fused/access.cuh",
    "fused/activations.cuh",
    "fused/attention.cuh",
    "fused/columns.cuh",
    "fused/element.cuh",
    "fused/matmul.cuh",
    "fused/order.cuh",
    "fused/pointwise.cuh",
    "fused/portion.cuh",
    "fused/reducers.cuh",
    "fused/rows.cuh",
    "fused/tensor_cores.cuh",
    "fused/warpgroup.cuh",
    "fused/weights.cuh"
];

type Program = *mut c_void;
type Text = *const c_char;
type Status = c_int;

/// The functions of nvrtc.h that we use.
pub(crate) struct Nvrtc {
    version: unsafe extern "C" fn(&mut c_int, &mut c_int) -> Status,
    describe: unsafe extern "C" fn(Status) -> Text,
    create:
        unsafe extern "C" fn(&mut Program, Text, Text, c_int, *const Text, *const Text) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, *const Text) -> Status,
    destroy: unsafe extern "C" fn(&mut Program) -> Status,
    log: Output,
    cubin: Output,
}

/// The two functions that hand out one of a program's outputs.
struct Output {
    size: unsafe extern "C" fn(Program, &mut usize) -> Status,
    copy: unsafe extern "C" fn(Program, *mut u8) -> Status,
}

/// Loads it at the first call. The error says why it cannot be had.
pub(crate) fn nvrtc() -> Result<&'static Nvrtc, String> {
    static LOADED: LazyLock<Result<Nvrtc, String>> = LazyLock::new(|| {
        let release = option_env!("TCH_KERNELS_NVCC").ok_or("this build has no CUDA support")?;
        let major = release.split('.').next().unwrap_or_default();
        Nvrtc::load(major).map_err(|error| format!("libtorch's NVRTC could not be loaded: {error}"))
    });
    LOADED.as_ref().map_err(String::clone)
}

/// A library's file beside libtorch, or in the packages that PyTorch's wheel depends on. The zip adds
/// a hash to its name.
fn find(stem: &str, major: &str) -> Option<PathBuf> {
    let beside = PathBuf::from(ffi::libtorch_folder());
    let wheels = ["cuda_nvrtc", &format!("cu{major}")]
        .map(|name| beside.join(format!("../../nvidia/{name}/lib")));
    let is_it = |path: &Path| {
        let name = path.file_name()?.to_str()?.strip_prefix(stem)?;
        let (hash, version) = name.split_once(".so")?;
        let is_hash = hash.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        Some(is_hash && (version.is_empty() || version.starts_with(&format!(".{major}"))))
    };
    let files = [beside].into_iter().chain(wheels).flat_map(fs::read_dir).flatten().flatten();
    files.map(|file| file.path()).find(|path| is_it(path) == Some(true))
}

impl Nvrtc {
    fn load(major: &str) -> Result<Self, libloading::Error> {
        let path = find("libnvrtc", major).unwrap_or_else(|| format!("libnvrtc.so.{major}").into());
        // SAFETY: these are NVIDIA's libraries, which are safe to load on any thread, and each function
        // has the type that nvrtc.h gives it. They are never unloaded.
        unsafe {
            // NVRTC opens this one by its name alone, which may not be on the loader's path.
            std::mem::forget(find("libnvrtc-builtins", major).map(|path| Library::new(path)));
            let library = Box::leak(Box::new(Library::new(path)?));
            Ok(Self {
                version: *library.get(b"nvrtcVersion")?,
                describe: *library.get(b"nvrtcGetErrorString")?,
                create: *library.get(b"nvrtcCreateProgram")?,
                compile: *library.get(b"nvrtcCompileProgram")?,
                destroy: *library.get(b"nvrtcDestroyProgram")?,
                log: Output {
                    size: *library.get(b"nvrtcGetProgramLogSize")?,
                    copy: *library.get(b"nvrtcGetProgramLog")?,
                },
                cubin: Output {
                    size: *library.get(b"nvrtcGetCUBINSize")?,
                    copy: *library.get(b"nvrtcGetCUBIN")?,
                },
            })
        }
    }

    pub(crate) fn version(&self) -> (i32, i32) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it only writes the two numbers.
        unsafe { (self.version)(&mut major, &mut minor) };
        (major, minor)
    }

    /// Machine code for an architecture such as 90. The arithmetic is nvcc's by default, as aten's is.
    pub(crate) fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>, String> {
        let c_string = |text: String| CString::new(text).map_err(|error| error.to_string());
        // Only this target has Hopper's matmul instruction.
        let suffix = if architecture == 90 { "a" } else { "" };
        let (source, target) =
            (c_string(source.into())?, c_string(format!("-arch=sm_{architecture}{suffix}"))?);
        let options = [&target, c"-std=c++17", c"-default-device", c"-w"].map(CStr::as_ptr);
        let (names, headers): (Vec<Text>, Vec<Text>) = HEADERS
            .iter()
            .map(|(name, text)| (name.as_ptr().cast::<c_char>(), text.as_ptr().cast::<c_char>()))
            .unzip();
        let mut program = ptr::null_mut();
        // SAFETY: each text ends in a zero and outlives the calls, and each list has the length that is
        // given. The program is this thread's alone, and NVRTC refuses a null one.
        unsafe {
            let (name, count) = (c"fused.cu".as_ptr(), HEADERS.len() as c_int);
            let mut status = (self.create)(
                &mut program,
                source.as_ptr(),
                name,
                count,
                headers.as_ptr(),
                names.as_ptr(),
            );
            if status == 0 {
                status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            }
            let output = if status == 0 { &self.cubin } else { &self.log };
            let mut size = 0;
            (output.size)(program, &mut size);
            let mut bytes = vec![0; size];
            (output.copy)(program, bytes.as_mut_ptr());
            (self.destroy)(&mut program);
            if status == 0 {
                return Ok(bytes);
            }
            let error = CStr::from_ptr((self.describe)(status)).to_string_lossy();
            Err(format!(
                "{error}: {}",
                String::from_utf8_lossy(&bytes).trim_end_matches(['\0', '\n'])
            ))
        }
    }
}

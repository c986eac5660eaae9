//! What lets the tests run the engine with no GPU, and plant faults in it. No thread may be in a
//! `fuse` while one of these is called.

use std::ffi::c_void;
use std::sync::{PoisonError, RwLock};

use super::nvrtc::{HEADERS, nvrtc};
use crate::bridge::ffi;
use crate::error::{Error, Result};
use crate::fusion::table::ROWS;
use crate::install::{self, InstallOptions};

/// Runs a kernel's grid on the CPU: its argument, its blocks, and the threads of each.
pub type HostKernel = unsafe extern "C" fn(*const c_void, u32, u32);
/// Compiles a kernel's source for the CPU.
pub type HostCompiler = fn(&str) -> Result<HostKernel, String>;
/// Changes a kernel's source.
pub type Edit = fn(&str) -> String;

static COMPILER: RwLock<Option<HostCompiler>> = RwLock::new(None);
static EDIT: RwLock<Option<Edit>> = RwLock::new(None);

/// Has `fuse` defer ops on the CPU in place of the GPUs, which gains nothing.
pub fn defer_on_cpu(is_on: bool) {
    ffi::defer_on_cpu(is_on);
}

/// Has `fuse` act as under these options, while nothing is installed.
pub fn set_defaults(options: &InstallOptions) -> Result<()> {
    const OP: &str = "set_defaults";
    install::choose_defaults(OP)?;
    install::set_defaults(options).map_err(|message| Error::invalid(OP, message))
}

/// The path and the text of each header that a kernel's source may include.
pub fn headers() -> impl Iterator<Item = (&'static str, &'static str)> {
    HEADERS.iter().map(|(path, text)| (path.trim_end_matches('\0'), text.trim_end_matches('\0')))
}

/// Sets how kernels are made for the CPU. Until then none is.
///
/// # Safety
///
/// Each kernel that `compiler` returns does what its source says, and is never unloaded.
pub unsafe fn set_host_compiler(compiler: HostCompiler) {
    *COMPILER.write().unwrap_or_else(PoisonError::into_inner) = Some(compiler);
}

/// Changes the source of the kernels that are asked for from now on.
///
/// # Safety
///
/// A changed kernel touches no memory that the original does not.
pub unsafe fn set_edit(edit: Option<Edit>) {
    *EDIT.write().unwrap_or_else(PoisonError::into_inner) = edit;
}

/// Compiles a kernel's source for an architecture such as 90.
pub fn compile_for_gpu(source: &str, architecture: u32) -> Result<Vec<u8>, String> {
    nvrtc()?.compile(source, architecture)
}

/// The formula of each row of the table of scalar ops.
pub fn formulas() -> impl Iterator<Item = &'static str> {
    ROWS.iter().map(|row| row.formula)
}

pub(super) fn compile_for_cpu(source: &str) -> Result<HostKernel, String> {
    let compiler = *COMPILER.read().unwrap_or_else(PoisonError::into_inner);
    compiler.ok_or("there is no compiler for the CPU")?(source)
}

pub(super) fn edited(source: &str) -> String {
    let edit = *EDIT.read().unwrap_or_else(PoisonError::into_inner);
    edit.map_or_else(|| source.to_owned(), |edit| edit(source))
}

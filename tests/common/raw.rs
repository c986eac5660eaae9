//! Functions of CUDA and libtorch that tch does not bind.

use std::ffi::{CStr, c_void};

/// Looks a function up among the libraries that are loaded, past any stand-in of the test's own.
///
/// # Safety
///
/// `F` must be a pointer to a function of that symbol's type.
pub unsafe fn library_function<F>(name: &CStr) -> F {
    // SAFETY: `name` is a C string.
    let symbol = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    assert!(!symbol.is_null(), "no library with {name:?} is loaded");
    // SAFETY: the symbol has been found, and the caller vouches for its type.
    unsafe { std::mem::transmute_copy(&symbol) }
}

/// `cudaMemsetAsync`, which stands for a kernel of the user's.
///
/// # Safety
///
/// `address` must have `bytes` of GPU memory until `stream` is past this work.
pub unsafe fn raw_memset(
    address: *mut c_void,
    byte: i32,
    bytes: usize,
    stream: *mut c_void,
) -> i32 {
    type Memset = unsafe extern "C" fn(*mut c_void, i32, usize, *mut c_void) -> i32;
    // SAFETY: the symbol has this type, and the caller vouches for the memory.
    unsafe { library_function::<Memset>(c"cudaMemsetAsync")(address, byte, bytes, stream) }
}

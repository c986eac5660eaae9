//! The source of the kernels that programs ask for.

use std::sync::Mutex;

use super::*;

static SOURCES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The source of the kernels that `work` asks for. They are compiled if `edit` leaves them whole.
pub fn sources_of(edit: tk::testing::Edit, work: impl FnOnce()) -> Vec<String> {
    // SAFETY: both edits leave a kernel as it is, or leave none.
    unsafe { tk::testing::set_edit(Some(edit)) };
    work();
    // SAFETY: nothing is changed.
    unsafe { tk::testing::set_edit(None) };
    let mut sources = std::mem::take(&mut *SOURCES.lock().unwrap());
    sources.sort_unstable();
    sources.dedup();
    sources
}

pub fn keep(source: &str) -> String {
    SOURCES.lock().unwrap().push(source.to_owned());
    source.to_owned()
}

/// The same for `work` on the CPU, with nothing compiled.
#[cfg(with_kernels)]
pub fn uncompiled_sources_of(work: impl FnOnce()) -> Vec<String> {
    fuse_on(CPU);
    sources_of(|source| (keep(source), String::new()).1, work)
}

/// For the oldest GPU that may run them, and for the newest.
#[cfg(with_kernels)]
pub fn assert_all_compile(sources: &[String], oldest: u32) {
    let newest = if tk::diagnose().cuda_runtime_version() >= Some((12, 9)) { 121 } else { 90 };
    std::thread::scope(|scope| {
        for architecture in [oldest, newest] {
            let compile =
                move |source: &String| tk::testing::compile_for_gpu(source, architecture).unwrap();
            scope.spawn(move || {
                assert!(sources.iter().map(compile).all(|cubin| cubin.starts_with(b"\x7fELF")))
            });
        }
    });
}

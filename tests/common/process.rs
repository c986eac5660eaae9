//! Tests about a whole process.

use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// Runs the calling test again in a new process, where it runs `child`, and has `check` judge that.
pub fn in_new_process(child: impl FnOnce(), check: impl FnOnce(&Output)) {
    in_new_process_with(&[], child, check);
}

/// The same, with these environment variables set.
pub fn in_new_process_with(
    variables: &[(&str, &str)],
    child: impl FnOnce(),
    check: impl FnOnce(&Output),
) {
    const IS_CHILD: &str = "TCH_KERNELS_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        return child();
    }
    let test = thread::current().name().unwrap().to_owned();
    let output = Command::new(env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{output:?}");
    check(&output);
}

pub fn assert_success(output: &Output) {
    assert!(output.status.success(), "{output:?}");
}

pub fn assert_clean_exit(output: &Output) {
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

/// As on a disk that fills up. Writing more than `bytes` to a file raises a signal, with this `action`.
/// It is for a test in a process of its own.
pub fn limit_files(bytes: u64, action: libc::sighandler_t) {
    let limit = |bytes| libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: the calls only read their arguments, and this process runs no other test.
    unsafe {
        libc::signal(libc::SIGXFSZ, action);
        assert_eq!(libc::setrlimit(libc::RLIMIT_CORE, &limit(0)), 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit(bytes)), 0);
    }
}

pub fn resident_bytes() -> i64 {
    bytes_in_status("VmRSS:")
}

pub fn bytes_in_status(field: &str) -> i64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    1024 * line.trim().trim_end_matches(" kB").parse::<i64>().unwrap()
}

pub fn thread_names() -> impl Iterator<Item = String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok())
}

/// How many of this crate's background threads there are.
pub fn watcher_threads() -> usize {
    thread_names().filter(|name| name.starts_with("tchk-")).count()
}

/// For what a background thread brings about.
#[track_caller]
pub fn assert_eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never came true: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

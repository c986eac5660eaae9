//! What a save does to the file that is there, and to its folder.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use tempfile::tempdir;

use crate::common::*;
use crate::model::*;

on_each_device!(
    keeps_the_earlier_file_if_a_save_fails,
    writes_through_links,
    refuses_what_is_no_writable_file,
    clears_the_drafts_of_killed_saves,
    leaves_another_hosts_draft_for_a_day,
    saves_from_many_threads,
);

fn trained(device: Device) -> Optimizer {
    let model = Model::new(device);
    let optimizer = Config::Sgd(MOMENTUM).ours(&model);
    optimizer.backward_step(&model.loss(0)).unwrap();
    optimizer
}

fn keeps_the_earlier_file_if_a_save_fails(device: Device) {
    let child = || {
        let (optimizer, folder) = (trained(device), tempdir().unwrap());
        env::set_current_dir(&folder).unwrap();
        fs::write("plain", []).unwrap();
        optimizer.save("state").unwrap();
        let mode = |name| fs::metadata(name).unwrap().permissions().mode();
        assert_eq!(mode("state"), mode("plain"));
        fs::set_permissions("state", fs::Permissions::from_mode(0o600)).unwrap();
        optimizer.save("state").unwrap();
        assert_eq!(mode("state") & 0o777, 0o600);
        fs::write("state", "earlier").unwrap();

        limit_files(4096, libc::SIG_IGN);
        for path in ["state", "missing/state", ".", ""] {
            assert!(matches!(optimizer.save(path), Err(Error::Io { .. })), "{path}");
        }
        assert_eq!(fs::read("state").unwrap(), b"earlier");
        assert_eq!(fs::read_dir(".").unwrap().count(), 2);
    };
    in_new_process(child, assert_success);
}

fn writes_through_links(device: Device) {
    let (optimizer, folder) = (trained(device), tempdir().unwrap());
    let at = |name| folder.path().join(name);
    fs::create_dir(at("runs")).unwrap();
    symlink("runs/latest", at("link")).unwrap();
    symlink("state", at("runs/latest")).unwrap();
    // The file does not exist the first time.
    for lr in [0.1, 0.2] {
        optimizer.set_lr(lr).unwrap();
        optimizer.save(at("link")).unwrap();
        assert!(at("link").is_symlink() && at("runs/latest").is_symlink());
        assert!(fs::read(at("runs/state")).unwrap() == saved(&optimizer));
    }
}

fn refuses_what_is_no_writable_file(device: Device) {
    let (optimizer, folder) = (trained(device), tempdir().unwrap());
    let at = |name| folder.path().join(name);
    fs::write(at("best"), "earlier").unwrap();
    fs::set_permissions(at("best"), fs::Permissions::from_mode(0o444)).unwrap();
    symlink("loop", at("loop")).unwrap();
    let pipe = CString::new(at("pipe").as_os_str().as_bytes()).unwrap();
    // SAFETY: the path is a C string.
    assert_eq!(unsafe { libc::mkfifo(pipe.as_ptr(), 0o600) }, 0);

    for (name, cause) in [("best", "read-only"), ("pipe", "not a regular file"), ("loop", "links")]
    {
        let error = optimizer.save(at(name)).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    assert_eq!(fs::read(at("best")).unwrap(), b"earlier");
    assert!(fs::metadata(at("pipe")).unwrap().file_type().is_fifo());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

fn clears_the_drafts_of_killed_saves(device: Device) {
    let folder = tempdir().unwrap();
    let saves = folder.path().join("saves");
    fs::create_dir(&saves).unwrap();
    let child = || {
        let optimizer = trained(device);
        limit_files(4096, libc::SIG_DFL);
        optimizer.save(env::temp_dir().join("saves/step-1")).unwrap();
    };
    in_new_process_with(&[("TMPDIR", folder.path().to_str().unwrap())], child, |output| {
        assert_eq!(output.status.signal(), Some(libc::SIGXFSZ), "{output:?}");
        trained(device).save(saves.join("step-2")).unwrap();
        let names = fs::read_dir(&saves).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(Vec::from_iter(names), ["step-2"]);
    });
}

fn leaves_another_hosts_draft_for_a_day(device: Device) {
    let (optimizer, folder) = (trained(device), tempdir().unwrap());
    let lock = folder.path().join(".tch-kernels-draft-abc/lock");
    fs::create_dir(lock.parent().unwrap()).unwrap();
    fs::write(&lock, "another host").unwrap();
    for (hours, stays) in [(23, true), (25, false)] {
        let made = SystemTime::now() - Duration::from_secs(hours * 3600);
        fs::File::open(&lock).unwrap().set_modified(made).unwrap();
        optimizer.save(folder.path().join("state")).unwrap();
        assert_eq!(lock.exists(), stays);
    }
}

fn saves_from_many_threads(device: Device) {
    let folder = tempdir().unwrap();
    let save_often = || {
        let optimizer = trained(device);
        (0..30).for_each(|_| optimizer.save(folder.path().join("state")).unwrap());
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(save_often))));
    assert!(fs::read(folder.path().join("state")).unwrap() == saved(&trained(device)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

//! Runs the compilers side by side, on just the sources that have changed.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::SystemTime;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

/// One source file, and the compiler with all its flags but those that name files.
pub struct Job {
    pub command: Command,
    pub source: PathBuf,
}

/// Returns the object files.
pub fn compile(jobs: Vec<Job>, out_dir: &Path) -> Result<Vec<PathBuf>> {
    let objects: Vec<_> = jobs.iter().map(|job| out_dir.join(job.object_name())).collect();
    let stale = Mutex::new(jobs.into_iter().zip(&objects).filter(|(_, object)| !is_fresh(object)));
    let next = || stale.lock().expect("no worker panics").next();
    let work = || std::iter::from_fn(next).try_for_each(|(job, object)| job.run(object));
    let workers: usize = env::var("NUM_JOBS")?.parse()?;
    thread::scope(|scope| {
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    Ok(objects)
}

impl Job {
    /// Other flags give another name, so an object is never reused under the wrong ones.
    fn object_name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        let arguments: Vec<&OsStr> = self.command.get_args().collect();
        (self.command.get_program(), arguments, &self.source).hash(&mut hasher);
        let stem = self.source.file_stem().unwrap_or_default();
        format!("{}-{:016x}.o", stem.display(), hasher.finish())
    }

    fn run(mut self, object: &Path) -> Result<()> {
        // The stamp is written only once the object is whole.
        let stamp = object.with_extension("stamp");
        fs::write(&stamp, "")?;
        let started = fs::metadata(&stamp)?.modified()?;
        self.command.args(["-MD", "-MF"]).arg(object.with_extension("d"));
        self.command.arg("-c").arg(&self.source).arg("-o").arg(object);
        let compiler = self.command.get_program().display().to_string();
        let output = self.command.output().with_context(|| format!("running {compiler}"))?;
        let messages = String::from_utf8_lossy(&output.stderr);
        let source = self.source.display();
        ensure!(output.status.success(), "{compiler} failed on {source}:\n{messages}");
        messages.lines().for_each(|line| println!("cargo::warning={line}"));
        // The compiler may have missed an edit that was made while it ran.
        let inputs =
            inputs_of(object).filter(|inputs| inputs.iter().all(|&(time, _)| time <= started));
        if let Some(inputs) = inputs {
            fs::write(stamp, format!("{inputs:?}"))?;
        }
        Ok(())
    }
}

/// Whether every file that the compiler read for `object` is as it was then. Being no newer is not
/// enough: a restored backup, or another libtorch unpacked in the same place, can be older.
fn is_fresh(object: &Path) -> bool {
    let stamp = fs::read_to_string(object.with_extension("stamp")).unwrap_or_default();
    object.exists() && inputs_of(object).is_some_and(|inputs| format!("{inputs:?}") == stamp)
}

/// The time and size of each file that the compiler read for `object`, system headers included.
fn inputs_of(object: &Path) -> Option<Vec<(SystemTime, u64)>> {
    // The compiler lists them as a rule for make, whose escapes are the shell's.
    let rule = fs::read_to_string(object.with_extension("d")).ok()?;
    let paths = shlex::split(&rule.split_once(": ")?.1.replace("\\\n", " "))?;
    let describe = |file: fs::Metadata| Some((file.modified().ok()?, file.len()));
    paths.iter().map(|path| describe(fs::metadata(path).ok()?)).collect()
}

//! Which ops to install, and whether to verify them.

use std::collections::BTreeSet;
use std::env;
use std::sync::LazyLock;

use crate::bridge::ffi::{self, OverrideName};

const EXCEPT: &str = "TCH_KERNELS_EXCEPT";
const VERIFY: &str = "TCH_KERNELS_VERIFY";
const PRINT: &str = "TCH_KERNELS_PRINT_PLANS";
/// The name that stands for all of `fuse`'s fused kernels.
const FUSION: &str = "fusion";

static OVERRIDES: LazyLock<Vec<OverrideName>> = LazyLock::new(ffi::override_names);
static ENVIRONMENT: LazyLock<Result<Environment, String>> = LazyLock::new(Environment::read);

/// What [`install_with`](crate::install_with) installs. The default is every op, unverified.
///
/// A name is an aten op's, such as `"masked_fill_"`, or a family's, such as `"select"`.
/// [`ops`](Self::ops) lists them. A name that is both stands for both. Case does not matter,
/// and `"aten::add.Tensor"` is `"add"`. `"fusion"` stands for the kernels that [`fuse`](crate::fuse())
/// compiles. Those also leave out any op that is left out here.
///
/// Two environment variables add to any options, with no rebuild. They are read once, by the first
/// call that installs.
///
/// | Variable | Like |
/// |---|---|
/// | `TCH_KERNELS_EXCEPT=where,compact` | [`except`](Self::except) |
/// | `TCH_KERNELS_VERIFY=1` | [`verify`](Self::verify) |
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InstallOptions {
    only: Option<Vec<String>>,
    except: Vec<String>,
    verify: bool,
}

/// Options and environment together, in the terms of the override table.
pub(super) struct Choice {
    /// A flag for each entry.
    pub is_chosen: Vec<bool>,
    pub fuses: bool,
    pub verifies: bool,
}

struct Environment {
    options: InstallOptions,
    prints_plans: bool,
}

pub(crate) fn prints_plans() -> bool {
    ENVIRONMENT.as_ref().is_ok_and(|environment| environment.prints_plans)
}

impl InstallOptions {
    /// Every op, unverified.
    pub fn new() -> Self {
        Self::default()
    }

    /// Installs just these ops and families. A second call adds to the first.
    pub fn only(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.only.get_or_insert_default().extend(owned(names));
        self
    }

    /// Leaves these ops and families wholly to aten, even if [`only`](Self::only) names them.
    pub fn except(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.except.extend(owned(names));
        self
    }

    /// Checks each call that our kernels would serve against aten, on the program's own data. Use
    /// it if you suspect an op. It is slow, and is not meant to stay on.
    ///
    /// Both sides read the call's inputs, and write a copy of its target. They must agree on failing
    /// or not, on the result's dtype, shape, strides and bits, and on the memory between and beside
    /// the target's elements. The program then gets aten's result. At the first difference, or if
    /// our kernel faults, the stock call fails instead and leaves its target as it was. The error
    /// gives the op and each argument's dtype, shape and strides. A fault is also printed to
    /// stderr, because libtorch may abort the process before the error arrives.
    ///
    /// Each such call waits for the GPU, and takes up to three more times the memory that its
    /// result spans. One that must not wait, in a [`Graph`](crate::Graph) capture or under
    /// [`SyncDebugMode::Error`](crate::SyncDebugMode::Error), runs our kernel unverified.
    /// A scatter whose indices repeat has several right results, so a difference there is no error.
    /// [`op_stats`](crate::op_stats) tells how many were verified.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = verify;
        self
    }

    /// Each op that can be installed, as `(family, op)`, in alphabetical order.
    pub fn ops() -> impl Iterator<Item = (&'static str, &'static str)> {
        let names = OVERRIDES.iter().map(|entry| (entry.family.as_str(), entry.op.as_str()));
        names.collect::<BTreeSet<_>>().into_iter()
    }

    pub(super) fn resolve(&self) -> Result<Choice, String> {
        let environment = &ENVIRONMENT.as_ref()?.options;
        require_known("`only`", self.only.as_deref().unwrap_or_default())?;
        require_known("`except`", &self.except)?;
        let admits = |names: &[&str]| self.admits(names) && environment.admits(names);
        Ok(Choice {
            is_chosen: OVERRIDES.iter().map(|entry| admits(&[&entry.op, &entry.family])).collect(),
            fuses: admits(&[FUSION]),
            verifies: self.verify || environment.verify,
        })
    }

    /// Whether it admits a thing that has these names.
    fn admits(&self, names: &[&str]) -> bool {
        let is_in = |list: &Vec<String>| list.iter().any(|name| names.contains(&&*bare(name)));
        self.only.as_ref().is_none_or(is_in) && !is_in(&self.except)
    }
}

impl Environment {
    fn read() -> Result<Self, String> {
        let read = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        // Files of settings leave quotes and line ends in a value.
        let is_filler = |c: char| c.is_whitespace() || "\"',;".contains(c);
        let is_on = |name| match read(name).trim_matches(is_filler).to_lowercase().as_str() {
            "" | "0" | "false" | "no" | "off" => Ok(false),
            "1" | "true" | "yes" | "on" => Ok(true),
            other => Err(format!("{name} must be 0 or 1, but is {other:?}")),
        };
        let except = read(EXCEPT);
        let names = except.split(is_filler).filter(|name| !name.is_empty());
        let options = InstallOptions::new().except(names).verify(is_on(VERIFY)?);
        require_known(EXCEPT, &options.except)?;
        Ok(Self { options, prints_plans: is_on(PRINT)? })
    }
}

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = String> {
    names.into_iter().map(|name| name.as_ref().to_owned())
}

/// `add` for `aten::Add.Tensor`.
fn bare(name: &str) -> String {
    let name = name.to_lowercase();
    name.trim_start_matches("aten::").split('.').next().unwrap_or_default().to_owned()
}

/// `source` says where the names came from.
fn require_known(source: &str, names: &[String]) -> Result<(), String> {
    let is_known = |name: &&String| {
        let name = bare(name);
        name == FUSION || OVERRIDES.iter().any(|entry| entry.op == name || entry.family == name)
    };
    let Some(unknown) = names.iter().find(|name| !is_known(name)) else { return Ok(()) };
    let ops: Vec<_> = InstallOptions::ops().collect();
    let families = ops.chunk_by(|a, b| a.0 == b.0).map(|entries| {
        let ops: Vec<_> = entries.iter().map(|&(_, op)| op).collect();
        format!("{} ({})", entries[0].0, ops.join(", "))
    });
    let known = families.collect::<Vec<_>>().join(", ");
    Err(format!(
        "{source} must name families or ops, but has {unknown:?}; they are {known}, and {FUSION}"
    ))
}

//! Runs the cases that are asked for, and collects their results.

mod case;
mod tensors;
mod timing;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use tch_kernels::tch::{self, Cuda, Device, Kind};

pub use self::case::Plan;
pub use self::tensors::*;
pub use self::timing::installed;
use self::timing::{Side, take_turns};
use crate::report::{Report, Row};

pub const GPU: Device = Device::Cuda(0);
/// Small ops are timed in loops of this many calls.
pub const CALLS_PER_LOOP: u32 = 100;

/// Bytes a second.
#[derive(Clone, Copy)]
struct Rates {
    gpu: f64,
    pcie: f64,
}

pub struct Bench {
    filters: Vec<String>,
    json: PathBuf,
    rates: Rates,
    progress: ProgressBar,
    report: Report,
    /// Cases that went wrong. They do not cost the results of the others.
    failures: Vec<String>,
}

impl Bench {
    pub fn new(filters: Vec<String>, json: PathBuf) -> Result<Self> {
        let machine = tch_kernels::diagnose().to_string();
        ensure!(Cuda::is_available(), "the benchmark needs a GPU\n{machine}");
        println!("{machine}");
        tch::manual_seed(1);

        let source = random([1 << 28], Kind::Float);
        let (mut copy, mut host) =
            (source.empty_like(), tch_kernels::pinned_zeros([1 << 26], Kind::Float)?);
        let (gpu_bytes, pcie_bytes) = (2.0 * bytes(&source), bytes(&host));
        let mut sides = [
            Side::new("", || Ok(copy.f_copy_(&source)?)),
            Side::new("", || Ok(host.f_copy_(&source.narrow(0, 0, 1 << 26))?)),
        ];
        let seconds = take_turns(&mut sides, 1, Duration::from_millis(200))?;
        let rates = Rates { gpu: gpu_bytes / seconds[0], pcie: pcie_bytes / seconds[1] };
        let progress = ProgressBar::new_spinner();
        let (gpu_copy_gb_per_s, pcie_gb_per_s) = (rates.gpu / 1e9, rates.pcie / 1e9);
        let report = Report { machine, gpu_copy_gb_per_s, pcie_gb_per_s, rows: Vec::new() };
        Ok(Self { filters, json, rates, progress, report, failures: Vec::new() })
    }

    fn wants(&self, group: &str, name: &str) -> bool {
        let path = format!("{group}/{name}");
        self.filters.is_empty() || self.filters.iter().any(|filter| path.contains(filter))
    }

    /// `measure` makes the inputs, checks the result and runs the case, unless it is filtered out.
    pub fn case(&mut self, group: &str, name: &str, measure: impl FnOnce(Plan) -> Result<Row>) {
        if self.wants(group, name) {
            // A run that is stopped keeps its finished groups. `finish` reports a failure to save.
            if self.report.rows.last().is_some_and(|last| last.group != group) {
                let _ = self.report.save(&self.json);
            }
            self.progress.set_message(format!("{group}/{name}"));
            let row = Row { group: group.to_owned(), name: name.to_owned(), ..Row::default() };
            match measure(Plan::new(row, self.rates)) {
                Ok(row) => self.report.rows.push(row),
                Err(error) => self.failures.push(format!("{group}/{name}: {error:#}")),
            }
        }
    }

    /// Prints the results and saves them. It fails if any case did.
    pub fn finish(self) -> Result<()> {
        let Self { json, progress, report, failures, .. } = self;
        progress.finish_and_clear();
        report.print();
        report.save(&json)?;
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        ensure!(!report.rows.is_empty(), "no case matches the filters");
        Ok(())
    }
}

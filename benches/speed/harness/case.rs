//! One case: its targets, its sides, and the row that it gives.

use std::time::Duration;

use anyhow::{Context, Result};
use tch_kernels::tch::Tensor;

use super::timing::{Side, median, take_turns};
use super::{Rates, assert_equal, installed};
use crate::report::{Row, Timing};

/// What a case is measured against, and how.
pub struct Plan {
    row: Row,
    rates: Rates,
    calls: u32,
    budget: Duration,
}

impl Plan {
    pub(super) fn new(row: Row, rates: Rates) -> Self {
        Self { row, rates, calls: 1, budget: Duration::from_millis(250) }
    }

    /// The least ratio that the project accepts.
    pub fn target(mut self, ratio: f64) -> Self {
        self.row.target = Some(ratio);
        self
    }

    /// The same as a share of the floor.
    pub fn target_of_floor(mut self, share: f64) -> Self {
        self.row.floor_target = Some(share);
        self
    }

    /// The most extra GPU memory, as a multiple of the baseline's.
    #[allow(dead_code, reason = "only the whole programs have one")]
    pub fn target_of_memory(mut self, multiple: f64) -> Self {
        self.row.memory_target = Some(multiple);
        self
    }

    /// By how much our time may exceed a target of 1 or less.
    pub fn allowance(mut self, allowance: Duration) -> Self {
        self.row.allowance_ms = Some(1e3 * allowance.as_secs_f64());
        self
    }

    /// The fewest bytes that must move in GPU memory, and across PCIe. The two can overlap.
    pub fn floor(mut self, gpu_bytes: f64, pcie_bytes: f64) -> Self {
        self.row.floor_ms =
            Some(1e3 * f64::max(gpu_bytes / self.rates.gpu, pcie_bytes / self.rates.pcie));
        self
    }

    pub fn share_of_link(&self, bytes_a_second: f64) -> f64 {
        bytes_a_second / self.rates.pcie
    }

    /// Adds to the name what is known only once the inputs are made.
    pub fn described(mut self, description: &str) -> Self {
        self.row.name += &format!(": {description}");
        self
    }

    /// Places the case on the chart of masked copies.
    pub fn density(mut self, density: f64) -> Self {
        self.row.density = Some(density);
        self
    }

    pub fn calls(self, calls: u32) -> Self {
        Self { calls, ..self }
    }

    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// For a case that takes its own times.
    pub fn measured(self, ours_ms: Vec<f64>, label: &str, baseline_ms: Vec<f64>) -> Row {
        Row {
            ours: Self::timing("ours", ours_ms),
            baseline: Self::timing(label, baseline_ms),
            ..self.row
        }
    }

    pub fn timing(label: &str, ms: Vec<f64>) -> Timing {
        Timing { label: label.to_owned(), ms: median(ms), extra_gpu_bytes: 0 }
    }

    pub fn ours<'a, R>(self, call: impl FnMut() -> Result<R> + 'a) -> Case<'a> {
        Case { plan: self, sides: vec![Side::new("ours", call)], baselines: 0 }
    }

    /// Checks and times a drop-in against the stock call, and that call under `install` too.
    pub fn drop_in(
        self,
        ours: impl Fn() -> tch_kernels::Result<Tensor>,
        stock: impl Fn() -> Tensor,
    ) -> Result<Row> {
        let expected = stock();
        assert_equal(&ours()?, &expected)?;
        assert_equal(&installed(&stock), &expected)?;
        drop(expected);
        self.unchecked_drop_in(|| Ok(ours()?), stock)
    }

    /// The same for an op that changes `t`.
    pub fn in_place(
        self,
        t: &Tensor,
        ours: impl Fn(&mut Tensor) -> tch_kernels::Result<()>,
        stock: impl Fn(&mut Tensor) -> Tensor,
    ) -> Result<Row> {
        let (expected, mut target) = (stock(&mut t.copy()), t.shallow_clone());
        assert_equal(&installed(|| stock(&mut t.copy())), &expected)?;
        ours(&mut target)?;
        assert_equal(t, &expected)?;
        drop(expected);
        let stock_target = std::cell::RefCell::new(t.shallow_clone());
        self.unchecked_drop_in(|| Ok(ours(&mut target)?), || stock(&mut stock_target.borrow_mut()))
    }

    /// Checks and times a stock call under `install` against the same call without. `t` is the
    /// tensor that it takes, and may change.
    pub fn stock_call(self, t: &Tensor, call: impl Fn(&mut Tensor) -> Tensor) -> Result<Row> {
        let expected = call(&mut t.copy());
        let call = || call(&mut t.shallow_clone());
        assert_equal(&installed(call), &expected)?;
        drop(expected);
        self.ours(|| Ok(call())).installed().baseline("aten", || Ok(call())).run()
    }

    fn unchecked_drop_in<R>(
        self,
        ours: impl FnMut() -> Result<R>,
        stock: impl Fn() -> Tensor,
    ) -> Result<Row> {
        self.ours(ours)
            .baseline("aten", || Ok(stock()))
            .also("installed", || Ok(stock()))
            .installed()
            .run()
    }
}

pub struct Case<'a> {
    plan: Plan,
    /// Ours, then the baselines, then those that are only reported.
    sides: Vec<Side<'a>>,
    baselines: usize,
}

impl<'a> Case<'a> {
    /// The ratio is taken against the fastest baseline.
    pub fn baseline<R>(
        mut self,
        label: &'static str,
        call: impl FnMut() -> Result<R> + 'a,
    ) -> Self {
        self.baselines += 1;
        self.sides.insert(self.baselines, Side::new(label, call));
        self
    }

    /// A side that is reported, but has no part in the ratio.
    pub fn also<R>(mut self, label: &'static str, call: impl FnMut() -> Result<R> + 'a) -> Self {
        self.sides.push(Side::new(label, call));
        self
    }

    /// Runs the side that was added last under `install`. Baselines come before the others.
    pub fn installed(mut self) -> Self {
        self.sides.last_mut().expect("a case starts with our side").is_installed = true;
        self
    }

    /// Also reports `call`, timed afterwards: it is far slower, and leaves every CPU core spinning.
    pub fn run_then<R>(self, label: &'static str, call: impl FnMut() -> Result<R>) -> Result<Row> {
        let (mut row, mut side) = (self.run()?, [Side::new(label, call)]);
        let extra_gpu_bytes = side[0].extra_gpu_bytes()?;
        let ms = 1e3 * take_turns(&mut side, 1, Duration::ZERO)?[0];
        row.others.push(Timing { label: label.to_owned(), ms, extra_gpu_bytes });
        Ok(row)
    }

    pub fn run(mut self) -> Result<Row> {
        // This is the warm-up too.
        let extra_bytes: Vec<_> =
            self.sides.iter_mut().map(Side::extra_gpu_bytes).collect::<Result<_>>()?;
        let seconds = take_turns(&mut self.sides, self.plan.calls, self.plan.budget)?;
        let timing = |at: usize| Timing {
            label: self.sides[at].label.to_owned(),
            ms: seconds[at] * 1e3,
            extra_gpu_bytes: extra_bytes[at],
        };
        let best = (1..=self.baselines)
            .min_by(|&a, &b| seconds[a].total_cmp(&seconds[b]))
            .context("no baseline")?;
        let others = (1..self.sides.len()).filter(|&at| at != best).map(timing).collect();
        Ok(Row { ours: timing(0), baseline: timing(best), others, ..self.plan.row })
    }
}

//! Checking and timing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use tch_kernels::tch::{self, Cuda, Device, Kind, Tensor};
use tch_kernels::{Graph, memory};

use crate::report::{Report, Row, Timing};

pub const GPU: Device = Device::Cuda(0);
/// Small ops are timed in loops of this many calls.
pub const CALLS_PER_LOOP: u32 = 100;

/// At least twice the L2 cache of any GPU that the kernels are built for.
const FLUSH_BYTES: i64 = 256 << 20;

/// Among thousands of briefly timed cases some miss by noise, so a miss is timed again for this long.
const SECOND_LOOK: Duration = Duration::from_millis(60);

pub fn mask(size: impl AsRef<[i64]>, density: f64) -> Tensor {
    Tensor::rand(size.as_ref(), (Kind::Float, GPU)).lt(density)
}

/// Random values, none of them NaN.
pub fn random(size: impl AsRef<[i64]>, kind: Kind) -> Tensor {
    let mut t = Tensor::empty(size.as_ref(), (kind, GPU));
    match kind {
        Kind::Uint8 | Kind::Int64 => t.random_to_(200),
        _ => t.normal_(0.0, 1.0),
    }
}

pub fn assert_equal(ours: &Tensor, expected: &Tensor) -> Result<()> {
    ensure!(ours.to(GPU).equal(&expected.to(GPU)), "the result is wrong");
    Ok(())
}

/// Runs stock calls on our kernels.
pub fn installed<R>(calls: impl FnOnce() -> R) -> R {
    tch_kernels::install().expect("the overrides match this libtorch");
    let result = calls();
    tch_kernels::uninstall();
    result
}

/// The bytes of `t` in 32-byte sectors, the least that GPU memory moves, that `mask` selects from.
pub fn selected_bytes(t: &Tensor, mask: &Tensor) -> f64 {
    let per_sector = 32 / t.kind().elt_size_in_bytes() as i64;
    let sectors = mask.expand_as(t).reshape([-1, per_sector]).any_dim(1, false);
    32.0 * sectors.sum(Kind::Int64).double_value(&[])
}

pub fn bytes(t: &Tensor) -> f64 {
    (t.numel() * t.kind().elt_size_in_bytes()) as f64
}

/// Bytes a second.
#[derive(Clone, Copy)]
struct Rates {
    gpu: f64,
    pcie: f64,
}

pub struct Bench {
    machine: String,
    filters: Vec<String>,
    rates: Rates,
    progress: ProgressBar,
    rows: Vec<Row>,
    /// Cases that went wrong. They do not cost the results of the others.
    failures: Vec<String>,
}

impl Bench {
    pub fn new(filters: Vec<String>) -> Result<Self> {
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
        Ok(Self { machine, filters, rates, progress, rows: Vec::new(), failures: Vec::new() })
    }

    fn wants(&self, group: &str, name: &str) -> bool {
        let path = format!("{group}/{name}");
        self.filters.is_empty() || self.filters.iter().any(|filter| path.contains(filter))
    }

    /// `measure` makes the inputs, checks the result and runs the case, unless it is filtered out.
    pub fn case(&mut self, group: &str, name: &str, measure: impl FnOnce(Plan) -> Result<Row>) {
        if self.wants(group, name) {
            self.progress.set_message(format!("{group}/{name}"));
            let row = Row { group: group.to_owned(), name: name.to_owned(), ..Row::default() };
            let plan = Plan {
                row,
                rates: self.rates,
                calls: 1,
                ops_per_call: 1,
                budget: Duration::from_millis(250),
            };
            match measure(plan) {
                Ok(row) => self.rows.push(row),
                Err(error) => self.failures.push(format!("{group}/{name}: {error:#}")),
            }
        }
    }

    /// Prints the results and saves them. It fails if any case did.
    pub fn finish(self, json: &Path) -> Result<()> {
        let Self { machine, rates: Rates { gpu, pcie }, progress, rows, failures, .. } = self;
        progress.finish_and_clear();
        let report =
            Report { machine, gpu_copy_gb_per_s: gpu / 1e9, pcie_gb_per_s: pcie / 1e9, rows };
        report.print();
        report.save(json)?;
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        ensure!(!report.rows.is_empty(), "no case matches the filters");
        Ok(())
    }
}

/// What a case is measured against, and how.
pub struct Plan {
    row: Row,
    rates: Rates,
    calls: u32,
    /// Times are given for one op.
    ops_per_call: u32,
    budget: Duration,
}

impl Plan {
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

    /// Places the case on a chart.
    pub fn point(mut self, series: &str, x: f64) -> Self {
        self.row.point = Some((series.to_owned(), x));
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
        let timing = |label: &str, ms| Timing {
            label: label.to_owned(),
            ms: median(ms),
            extra_gpu_bytes: 0,
        };
        Row { ours: timing("ours", ours_ms), baseline: timing(label, baseline_ms), ..self.row }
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

    /// Times a stock call as replayed in a graph, captured under `install` and without.
    pub fn replayed(self, call: impl Fn() -> Tensor) -> Result<Row> {
        const CALLS_PER_GRAPH: u32 = 20;
        let capture = || {
            drop(call());
            Graph::capture(GPU, || Ok((0..CALLS_PER_GRAPH).map(|_| call()).last()))
        };
        let ((mut ours, our_result), (mut aten, expected)) = (installed(capture)?, capture()?);
        ours.replay()?;
        aten.replay()?;
        assert_equal(&our_result.context("no calls")?, &expected.context("no calls")?)?;
        let plan = Self { ops_per_call: CALLS_PER_GRAPH, ..self.calls(5) };
        plan.ours(|| Ok(ours.replay()?)).baseline("aten", || Ok(aten.replay()?)).run()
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

struct Side<'a> {
    label: &'static str,
    call: Box<dyn FnMut() -> Result<()> + 'a>,
    /// Switching takes a microsecond, so it stays outside the timed loop.
    is_installed: bool,
}

impl<'a> Side<'a> {
    fn new<R>(label: &'static str, mut call: impl FnMut() -> Result<R> + 'a) -> Self {
        Self { label, call: Box::new(move || call().map(drop)), is_installed: false }
    }

    fn measure<R>(&mut self, measure: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> R) -> R {
        if self.is_installed {
            installed(|| measure(&mut self.call))
        } else {
            measure(&mut self.call)
        }
    }

    /// From an idle GPU with a cold cache to finished work.
    fn seconds_per_call(&mut self, calls: u32) -> Result<f64> {
        flush_cache();
        self.measure(|call| {
            Cuda::synchronize(0);
            let start = Instant::now();
            (0..calls).try_for_each(|_| call())?;
            Cuda::synchronize(0);
            Ok(start.elapsed().as_secs_f64() / f64::from(calls))
        })
    }

    /// Outputs included.
    fn extra_gpu_bytes(&mut self) -> Result<u64> {
        memory::reset_peak(GPU)?;
        let before = memory::allocated(GPU)?;
        self.measure(|call| call())?;
        Ok(memory::peak(GPU)? - before)
    }
}

/// Pushes earlier calls' operands out of the GPU's cache. It only reads, so that it leaves no dirty
/// lines for the next call to write back.
fn flush_cache() {
    thread_local!(static BALLAST: Tensor = Tensor::ones([FLUSH_BYTES / 4], (Kind::Float, GPU)));
    BALLAST.with(|ballast| drop(ballast.sum(None)));
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Each side's median time. The order rotates, so that no side always inherits the same cache.
fn take_turns(sides: &mut [Side], calls: u32, budget: Duration) -> Result<Vec<f64>> {
    const FEWEST_ROUNDS: usize = 5;
    let mut samples = vec![Vec::new(); sides.len()];
    let start = Instant::now();
    for round in (0..).take_while(|&round| round < FEWEST_ROUNDS || start.elapsed() < budget) {
        let mut order: Vec<_> = (0..sides.len()).map(|at| (at + round / 2) % sides.len()).collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for side in order {
            samples[side].push(sides[side].seconds_per_call(calls)?);
        }
    }
    Ok(samples.into_iter().map(median).collect())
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

    /// Runs the side that was added last under `install`. That must not be a baseline.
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
        let row = self.timed(self.plan.budget, &extra_bytes)?;
        if !row.misses_target() || self.plan.budget >= SECOND_LOOK {
            return Ok(row);
        }
        self.timed(SECOND_LOOK, &extra_bytes)
    }

    fn timed(&mut self, budget: Duration, extra_bytes: &[u64]) -> Result<Row> {
        let seconds = take_turns(&mut self.sides, self.plan.calls, budget)?;
        let timing = |at: usize| Timing {
            label: self.sides[at].label.to_owned(),
            ms: seconds[at] * 1e3 / f64::from(self.plan.ops_per_call),
            extra_gpu_bytes: extra_bytes[at],
        };
        let best = (1..=self.baselines)
            .min_by(|&a, &b| seconds[a].total_cmp(&seconds[b]))
            .context("no baseline")?;
        let others = (1..self.sides.len()).filter(|&at| at != best).map(timing).collect();
        Ok(Row { ours: timing(0), baseline: timing(best), others, ..self.plan.row.clone() })
    }
}

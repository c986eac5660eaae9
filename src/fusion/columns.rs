//! The ops that sum over a tensor's first dimensions, and so give a sum for each column. Those are the
//! gradients of biases and of a norm's weights. aten's kernels leave most of the GPU idle for them.

use std::ops::RangeInclusive;

use super::call::{Call, Layout};
use super::dtype::{Category, Dtype};
use super::formula;
use super::op::{Formula, Rule};
use super::plan::Gpu;
use super::shape::ceil_div;
use super::table::{Domain, Doubt, Row, row};

/// What the loop's shared memory has room for.
pub const MAX_GROUPS: i64 = 512;
/// Our blocks take whole columns. Beyond these sizes aten's kernels are as fast.
const MAX_BYTES: i64 = 64 << 20;
const ROWS_OF_SUM: RangeInclusive<i64> = 256..=32_768;
const ROWS_OF_NORM: RangeInclusive<i64> = 2048..=65_536;
const MAX_LENGTH_OF_NORM: i64 = 1024;

/// Their effects are all in the sums and in the results' layouts.
const SETTLED: &[&str] = &["dim", "keepdim", "normalized_shape", "output_mask"];

#[derive(Debug)]
pub struct ColumnSums {
    /// It has the inputs, and no text.
    pub formula: Formula,
    /// For each result, its running `total` after one more row.
    pub updates: &'static [&'static str],
    pub rows: i64,
    pub length: i64,
    /// That of a `sum`'s input, whose alignment decides the order. `None` for a norm.
    summed: Option<Dtype>,
}

/// As libtorch 2.11 has it. The rows are dealt out to `groups` of `inner` threads, and each group is
/// merged in halves. Then `outer` threads add up the groups in turn, and are merged in halves too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub groups: i64,
    pub inner: i64,
    pub outer: i64,
    /// A thread's rows go to this many sums in turn, which it then adds from left to right.
    pub sums: i64,
    /// The consecutive rows that a thread takes in each round.
    pub run: i64,
}

/// The rule, and the contiguous layout that its formula's inputs are read in.
pub fn find(call: &Call) -> Option<(Rule, Layout)> {
    let (parameters, updates): (_, &[_]) = match (call.name.as_str(), call.integers("output_mask"))
    {
        ("sum", _) => ("self", &["sum(total, self)"]),
        ("native_layer_norm_backward", Some(&[0, 1, has_bias])) => (
            "grad_out input mean:own rstd:own weight:unused bias:unused",
            &["fmaf(grad_out * (input - mean), rstd, total)", "sum(total, grad_out)"]
                [..1 + has_bias as usize],
        ),
        _ => return None,
    };
    let input = &call.operands[call.operand("self").or(call.operand("input"))?];
    let (dtype, result, length) = (input.dtype?, call.result.dtype?, call.result.elements());
    let (rows, is_sum) = (input.elements() / length, call.name == "sum");
    let fits = if is_sum { fits_sum(call, input, rows) } else { fits_norm(call, input, rows) };
    let is_plain = [dtype, result].iter().all(|it| it.category() == Category::Float)
        && (dtype == result || (is_sum && dtype.width() < result.width()))
        && call.target.is_none()
        && call.result.is_contiguous();
    if !fits || !is_plain || input.elements() * dtype.width() > MAX_BYTES {
        return None;
    }

    let domain = Layout::contiguous(result, &input.sizes);
    let mut by_element = Call { result: domain.clone(), ..call.clone() };
    by_element.arguments.retain(|(name, _)| !SETTLED.contains(&name.as_str()));
    let row = Row { doubt: Doubt::InLastBit, ..row("", parameters, Domain::Target, "") };
    let (formula, summed) = (formula::bind(&row, &by_element)?, is_sum.then_some(dtype));
    Some((Rule::Columns(ColumnSums { formula, updates, rows, length, summed }), domain))
}

fn fits_sum(call: &Call, input: &Layout, rows: i64) -> bool {
    let (reduced, length) = (call.reduced_dims(input.sizes.len()), call.result.elements());
    let first_dims = &input.sizes[..reduced.last().map_or(0, |last| last + 1)];
    input.is_contiguous()
        && first_dims.iter().product::<i64>() == rows
        && ROWS_OF_SUM.contains(&rows)
        // Otherwise aten's blocks have another shape.
        && (length >= 64 && length % 4 == 0)
}

fn fits_norm(call: &Call, input: &Layout, rows: i64) -> bool {
    let mut of_rows = input.sizes.clone();
    of_rows.iter_mut().rev().take(call.result.sizes.len()).for_each(|size| *size = 1);
    // aten takes each tensor's elements in order, whatever its shape is.
    let is_like = |name, sizes: &[i64]| {
        call.operand(name).is_some_and(|operand| call.operands[operand].sizes == sizes)
    };
    let is_statistic = |name| {
        let layout = call.operand(name).map(|operand| &call.operands[operand]);
        is_like(name, &of_rows) && layout.is_some_and(Layout::is_contiguous)
    };
    is_like("grad_out", &input.sizes)
        && ["mean", "rstd"].into_iter().all(is_statistic)
        && ROWS_OF_NORM.contains(&rows)
        && call.result.elements() <= MAX_LENGTH_OF_NORM
}

impl ColumnSums {
    /// `None` if we do not know it. `start` is the first byte of the first operand.
    pub fn order(&self, gpu: Gpu, start: i64) -> Option<Order> {
        let Some(dtype) = self.summed else {
            return Some(Order { groups: 32, inner: 1, outer: 32, sums: 1, run: 8 });
        };
        (start % (4 * dtype.width()) == 0).then(|| Order::of_sum(self.rows, self.length, gpu))
    }
}

impl Order {
    /// aten shares long columns among as many blocks as fill the GPU.
    fn of_sum(rows: i64, length: i64, gpu: Gpu) -> Self {
        const BLOCK: i64 = 128;
        let across = 1 << (length / 4).min(32).ilog2();
        let (inner, blocks) = (BLOCK / across, ceil_div(length / 4, across));
        let (each_has, wanted) =
            (ceil_div(rows, inner), gpu.multiprocessors * (gpu.threads_in_multiprocessor / BLOCK));
        let groups = match each_has >= 256 && blocks <= wanted {
            true => ceil_div(wanted, blocks).clamp(ceil_div(each_has, 256), ceil_div(each_has, 16)),
            false => 1,
        };
        Self { groups, inner, outer: inner, sums: 4, run: 1 }
    }

    /// Where aten has few threads for a column, ours take one column each.
    pub fn lanes(self) -> i64 {
        if self.inner == 1 { 1 } else { 4 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_goes_by_both_sizes_and_by_the_gpu() {
        let of = |rows, length, multiprocessors| {
            let gpu = Gpu { multiprocessors, threads_in_multiprocessor: 2048, shared_bytes: 0 };
            let Order { groups, inner, .. } = Order::of_sum(rows, length, gpu);
            [groups, inner]
        };
        assert_eq!(of(1020, 512, 132), [1, 4]);
        assert_eq!(of(1021, 512, 132), [16, 4]);
        assert_eq!(of(8192, 96, 132), [64, 8]);
        assert_eq!(of(8192, 3072, 132), [88, 4]);
        assert_eq!(of(8192, 3072, 108), [72, 4]);
        assert_eq!(of(*ROWS_OF_SUM.end(), 128, 132), [MAX_GROUPS, 4]);
    }
}

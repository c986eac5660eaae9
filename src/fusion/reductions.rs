//! The table of ops that reduce each row of a tensor, where a row is its last dimensions.

use super::call::{Argument, Call, Layout};
use super::dtype::{Category, Dtype, Number};
use super::formula;
use super::op::Formula;
use super::order::{Kernel, Order, Rows};
use super::table::{Domain, Doubt, Row};

/// One pass over a row.
#[derive(Debug)]
pub struct Pass {
    /// What the formulas that follow call its one or two totals.
    pub totals: &'static str,
    /// One of cuda/fused/reducers.cuh.
    pub reducer: &'static str,
    /// Its terms: an input, or a formula that gives an f32.
    pub terms: &'static str,
    /// `None` if the order does not matter.
    pub kernel: Option<Kernel>,
}

impl Pass {
    /// Whether its total is one of its terms. Otherwise each is an f32.
    pub fn keeps_dtype(&self) -> bool {
        self.kernel == Some(Kernel::Extreme)
    }
}

struct Entry {
    /// Its formula may use the passes' totals, and the last one's `term`. Its first parameter has the rows.
    row: Row,
    passes: &'static [Pass],
    /// The formulas of its other results, which have an f32 for each row.
    statistics: &'static [&'static str],
}

#[derive(Debug)]
pub struct Reduction {
    pub formula: Formula,
    pub passes: &'static [Pass],
    pub statistics: &'static [&'static str],
    /// As if the first row were aligned.
    pub rows: Rows,
    /// The operands that aten reads where they lie, each with its width. It copies the others.
    uncopied: Vec<(usize, i64)>,
}

const fn pass(
    totals: &'static str,
    reducer: &'static str,
    terms: &'static str,
    kernel: Kernel,
) -> Pass {
    Pass { totals, reducer, terms, kernel: Some(kernel) }
}

const fn entry(
    names: &'static str,
    parameters: &'static str,
    passes: &'static [Pass],
    formula: &'static str,
) -> Entry {
    let (domain, doubt) = (Domain::Target, Doubt::InLastBit);
    let row = Row { names, parameters, domain, formula, gives_bool: false, doubt };
    Entry { row, passes, statistics: &[] }
}

const fn layer_norm(
    parameters: &'static str,
    passes: &'static [Pass],
    formula: &'static str,
) -> Entry {
    let statistics = &["mean", "rsqrtf(variance + eps)"];
    Entry { statistics, ..entry("native_layer_norm", parameters, passes, formula) }
}

const fn rms_norm(parameters: &'static str, formula: &'static str) -> Entry {
    const PASSES: &[Pass] = &[pass("mean_square", "MeanSquare", "input", Kernel::VectorNorm)];
    let statistics = &["rsqrtf(mean_square + eps)"];
    Entry { statistics, ..entry("_fused_rms_norm", parameters, PASSES, formula) }
}

const fn odd_rms_norm(parameters: &'static str, formula: &'static str) -> Entry {
    let statistics = &["rsqrtf(fmaf(mean, mean, variance) + eps)"];
    Entry { statistics, ..entry("_fused_rms_norm", parameters, MOMENTS, formula) }
}

const TOP: Pass = Pass { totals: "top", reducer: "Top", terms: "self", kernel: None };
const QUICK_MOMENTS: &[Pass] =
    &[pass("mean variance", "QuickMoments", "input", Kernel::VectorNorm)];
const MOMENTS: &[Pass] = &[pass("mean variance", "Moments", "input", Kernel::Norm)];
const SUM: &[Pass] = &[pass("total", "Sum", "self", Kernel::Sum)];
pub const SHARE: &str = "share(term, total, has_tiny_term)";
const AFFINE: &str = "fmaf(weight, rsqrtf(variance + eps) * (input - mean), bias)";

#[rustfmt::skip]
const ENTRIES: &[Entry] = &[
    entry("_softmax", "self", &[TOP, pass("total has_tiny_term", "SumOfShares", "exponential(self - top)", Kernel::Softmax)], SHARE),
    entry("_log_softmax", "self", &[TOP, pass("total", "Sum", "expf(self - top)", Kernel::Softmax)], "self - top - F32::of(logf(total))"),
    entry("_softmax_backward_data", "grad_output output", &[pass("total", "Sum", "product(grad_output, output)", Kernel::SoftmaxBackward)], "fmaf(-output, total, term)"),
    entry("_log_softmax_backward_data", "grad_output output", &[pass("total", "Sum", "grad_output", Kernel::SoftmaxBackward)], "fmaf(-expf(output), total, grad_output)"),

    layer_norm("input weight bias eps", QUICK_MOMENTS, AFFINE),
    layer_norm("input weight bias eps", MOMENTS, AFFINE),
    layer_norm("input weight eps", QUICK_MOMENTS, "weight * (rsqrtf(variance + eps) * (input - mean))"),
    layer_norm("input weight eps", MOMENTS, "fmaf(weight, rsqrtf(variance + eps) * (input - mean), 0)"),
    layer_norm("input eps", QUICK_MOMENTS, "rsqrtf(variance + eps) * (input - mean)"),
    layer_norm("input eps", MOMENTS, "fmaf(rsqrtf(variance + eps), input - mean, 0)"),
    rms_norm("input weight eps", "weight * (rsqrtf(mean_square + eps) * input)"),
    rms_norm("input eps", "rsqrtf(mean_square + eps) * input"),
    odd_rms_norm("input weight eps", "weight * (rsqrtf(fmaf(mean, mean, variance) + eps) * input)"),
    odd_rms_norm("input eps", "rsqrtf(fmaf(mean, mean, variance) + eps) * input"),

    entry("sum", "self", SUM, "total"),
    // `find` adds the factor.
    entry("mean", "self factor", SUM, "__fmul_rn(total, factor)"),
    entry("amax", "self", &[pass("largest", "Largest", "self", Kernel::Extreme)], "largest"),
    entry("amin", "self", &[pass("smallest", "Smallest", "self", Kernel::Extreme)], "smallest"),
];

/// Their effects are all in the rows and in the result's layout.
const SETTLED: &[&str] = &["dim", "keepdim", "normalized_shape", "half_to_float", "input_dtype"];

/// The reduction, and the contiguous layout that its formula's inputs are read in.
pub fn find(call: &Call) -> Option<(Reduction, Layout)> {
    let mut entries = ENTRIES.iter().filter(|entry| entry.row.names == call.name).peekable();
    let operand = call.operand(entries.peek()?.row.parameters.split(' ').next()?)?;
    let input = &call.operands[operand];
    let (dtype, result) = (input.dtype?, call.result.dtype?);
    let length: i64 = input.sizes[first_reduced_dim(call, input)?..].iter().product();
    let count = input.elements().checked_div(length)?;

    let keeps_shape = call.result.elements() == input.elements();
    let widens = dtype.width() < result.width();
    // Otherwise aten casts first, or adds in an order that depends on the strides.
    let is_plain = keeps_shape || (input.is_contiguous() && (widens || dtype == result));
    let are_floats = [dtype, result].iter().all(|it| it.category() == Category::Float);
    if !is_plain
        || !are_floats
        || length < 2
        || call.target.is_some()
        || !call.result.is_contiguous()
    {
        return None;
    }

    let domain = Layout::contiguous(dtype.promote(result), &input.sizes);
    let mut by_element = Call { result: domain.clone(), ..call.clone() };
    by_element.arguments.retain(|(name, _)| !SETTLED.contains(&name.as_str()));
    if call.name == "mean" {
        let factor = Number::Real((count as f32 / input.elements() as f32).into());
        by_element.arguments.push(("factor".into(), Argument::Number(factor)));
    }
    let suits_length =
        |entry: &&Entry| entry.passes[0].kernel != Some(Kernel::VectorNorm) || length % 4 == 0;
    let (entry, formula) = entries
        .filter(suits_length)
        .find_map(|entry| Some((entry, formula::bind(&entry.row, &by_element)?)))?;

    let contiguous = call.operands.iter().enumerate().filter(|(_, it)| it.is_contiguous());
    let uncopied = contiguous.map(|(at, it)| Some((at, it.dtype.map(Dtype::width)?)));
    let reduction = Reduction {
        formula,
        passes: entry.passes,
        statistics: entry.statistics,
        rows: Rows { count, length, dtype, widens, first: 0, starts_in_fours: true },
        uncopied: uncopied.collect::<Option<_>>()?,
    };
    Some((reduction, domain))
}

/// `None` unless those after it are reduced too.
fn first_reduced_dim(call: &Call, input: &Layout) -> Option<usize> {
    let dims = input.sizes.len();
    if let Some(shape) = call.integers("normalized_shape") {
        return dims.checked_sub(shape.len());
    }
    let reduced = call.reduced_dims(dims);
    let first = reduced.first().copied().unwrap_or(0);
    (first..dims).all(|dim| reduced.contains(&dim) || input.sizes[dim] == 1).then_some(first)
}

impl Reduction {
    /// The order of a pass that has one, if we know it. `start_of` gives an operand's first byte.
    pub fn order(&self, kernel: Kernel, start_of: impl Fn(usize) -> i64) -> Option<Order> {
        let starts =
            self.uncopied.iter().map(|&(operand, width)| (operand, start_of(operand) / width));
        let first = starts.clone().find(|&(operand, _)| operand == 0).map_or(0, |it| it.1);
        let starts_in_fours = starts.into_iter().all(|(_, start)| start % 4 == 0);
        Order::of(kernel, Rows { first, starts_in_fours, ..self.rows })
    }
}

//! The op table: one record for each form of each drop-in, in a file for each family.
//!
//! The generic tests and the benchmark's search run every record. The benchmark includes this
//! folder, so it uses none of the tests' helpers.

mod compact;
mod index;
mod map;
mod select;

use std::fmt;

use tch_kernels as tk;
use tch_kernels::tch::{Kind, TchError, Tensor};

/// The arguments of one call. An op takes those that it needs.
///
/// As a test or the benchmark makes them, the tensors broadcast together, in any layout. `t` has
/// the whole shape if the op writes it. [`Op::sample`] turns that into what the op takes.
pub struct Sample {
    pub t: Tensor,
    pub mask: Tensor,
    /// Of the same dtype as `t`, unless [`Op::sample`] changes that.
    pub other: Tensor,
    pub value: f64,
}

impl Sample {
    /// A handle to `t` for an in-place call.
    pub fn target(&self) -> Tensor {
        self.t.shallow_clone()
    }

    /// Calls an in-place function of ours, and returns its target, as tch's do.
    fn update(&self, call: impl FnOnce(&mut Tensor) -> tk::Result<()>) -> tk::Result<Tensor> {
        call(&mut self.target()).map(|()| self.target())
    }
}

type Stock<T = Tensor> = Result<T, TchError>;

pub struct Op {
    /// The name under which `install` chooses and counts the stock call.
    pub name: &'static str,
    /// Tells the records of one name apart.
    pub variant: Option<&'static str>,
    pub sample: fn(Sample) -> Stock<Sample>,
    pub stock: fn(&Sample) -> Stock,
    /// The stock call's `out=` form.
    pub stock_out: Option<fn(&Sample, &Tensor) -> Stock>,
    /// Our free function.
    pub ours: Option<fn(&Sample) -> tk::Result<Tensor>>,
    /// The dtypes that our kernel takes, the most usual first. Empty if it takes all that aten does.
    pub kinds: &'static [Kind],
    /// It writes `t`.
    pub in_place: bool,
    /// It looks at where `t` is zero, so the zeros decide its time, as a mask does for others.
    pub finds_zeros: bool,
    pub has_gradient: bool,
    /// Whether a kernel must run, on a GPU and if aten takes the call.
    pub must_be_served: fn(&Sample) -> bool,
    pub waits: bool,
    pub can_be_captured: bool,
}

impl Op {
    /// The usual record, from which the others state their differences.
    const fn new(name: &'static str, stock: fn(&Sample) -> Stock) -> Self {
        Self {
            name,
            variant: None,
            sample: Ok,
            stock,
            stock_out: None,
            ours: None,
            kinds: &[],
            in_place: false,
            finds_zeros: false,
            has_gradient: true,
            must_be_served: |_| true,
            waits: false,
            can_be_captured: true,
        }
    }

    pub fn all() -> impl Iterator<Item = &'static Op> {
        [select::OPS, compact::OPS, compact::COUNTS, index::OPS, map::MOVES]
            .into_iter()
            .chain(map::ARITHMETIC)
            .flatten()
    }

    pub fn takes(&self, kind: Kind) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }

    pub fn usual_kind(&self) -> Kind {
        self.kinds.first().copied().unwrap_or(Kind::Int)
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.variant {
            Some(variant) => write!(f, "{} ({variant})", self.name),
            None => f.write_str(self.name),
        }
    }
}

/// Makes `other` a single value, with no dimensions.
fn with_one_value(x: Sample) -> Stock<Sample> {
    Ok(Sample { other: x.other.f_as_strided([], [], None)?, ..x })
}

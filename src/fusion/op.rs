//! An op that can be fused, as a rule for each element of its result.

use super::call::{Call, Layout};
use super::columns::ColumnSums;
use super::dtype::{Constant, Dtype};
use super::matmul::Matmul;
use super::reductions::Reduction;
use super::table::Doubt;
use super::{columns, formula, matmul, moves, reductions, scatter};

#[derive(Debug)]
pub struct Op {
    pub name: String,
    pub dtype: Dtype,
    pub result: Layout,
    /// The elements that its reads go by. For most ops they are those of the result.
    pub domain: Layout,
    /// As [`Call::target`].
    pub target: Option<usize>,
    pub rule: Rule,
}

#[derive(Debug)]
pub enum Rule {
    Formula(Formula),
    /// An element comes from the first piece that holds it, or else is `rest`. With no `rest`, the
    /// pieces hold all.
    Move {
        pieces: Vec<Piece>,
        rest: Option<Constant>,
    },
    Reduction(Reduction),
    Columns(ColumnSums),
    Matmul(Matmul),
    /// Each element of the domain is added to one of the target's.
    Scatter {
        formula: Formula,
        place: Read,
    },
}

#[derive(Debug)]
pub struct Formula {
    /// CUDA's expression of the inputs.
    pub text: &'static str,
    pub inputs: Vec<(&'static str, Input)>,
    /// What `T` stands for in the text.
    pub common: Dtype,
    /// What the text's value is rounded to.
    pub dtype: Dtype,
    pub doubt: Doubt,
}

#[derive(Debug)]
pub enum Input {
    /// With the dtype that it is cast to.
    Tensor(Read, Dtype),
    Constant(Constant),
}

/// A sum of the coordinates of a domain's element, each times the weight of its dimension.
pub type Weights = Vec<i64>;

/// Which element of an operand is read for each element of the domain.
#[derive(Clone, Debug)]
pub struct Read {
    pub operand: usize,
    pub dtype: Dtype,
    /// The offset from the operand's first element is this, the `strides` and the `detours` together.
    pub start: i64,
    pub strides: Weights,
    pub detours: Vec<Detour>,
}

/// A coordinate of the operand that no weights can give, with its stride there.
#[derive(Clone, Debug)]
pub enum Detour {
    /// The result's coordinate in `dim`, plus `shift`, and wrapped around.
    Roll { dim: usize, shift: i64, stride: i64 },
    /// An element of another operand. It has to be under `count`.
    Lookup { indices: Read, count: i64, stride: i64 },
}

#[derive(Debug)]
pub struct Piece {
    /// It holds the elements that are within all of these.
    pub bounds: Vec<Bound>,
    pub read: Read,
}

#[derive(Debug)]
pub struct Bound {
    pub weights: Weights,
    pub start: i64,
    pub length: i64,
}

impl Op {
    /// `None` unless the call can be fused.
    pub fn of(call: Call) -> Option<Self> {
        let is_plain = match call.target {
            Some(_) => call.result.span_unless_overlapping().is_some(),
            None => call.result.is_dense(),
        };
        if !is_plain || call.result.elements() == 0 {
            return None;
        }
        let dtype = call.result.dtype?;
        let by_element = formula::find(&call).map(Rule::Formula).or_else(|| moves::find(&call));
        let (rule, domain) = (by_element.map(|rule| (rule, call.result.clone())))
            .or_else(|| reductions::find(&call).map(|it| (Rule::Reduction(it.0), it.1)))
            .or_else(|| columns::find(&call))
            .or_else(|| scatter::find(&call))
            .or_else(|| matmul::find(&call))
            .filter(|(_, domain)| domain.elements() > 0)?;
        let Call { name, result, target, .. } = call;
        Some(Self { name, dtype, result, domain, target, rule })
    }

    pub fn bytes(&self) -> i64 {
        self.result.elements() * self.dtype.width()
    }

    fn formula(&self) -> Option<&Formula> {
        match &self.rule {
            Rule::Formula(formula) | Rule::Scatter { formula, .. } => Some(formula),
            Rule::Reduction(reduction) => Some(&reduction.formula),
            Rule::Columns(sums) => Some(&sums.formula),
            Rule::Move { .. } | Rule::Matmul(_) => None,
        }
    }

    pub fn reduction(&self) -> Option<&Reduction> {
        let Rule::Reduction(reduction) = &self.rule else { return None };
        Some(reduction)
    }

    pub fn column_sums(&self) -> Option<&ColumnSums> {
        let Rule::Columns(sums) = &self.rule else { return None };
        Some(sums)
    }

    pub fn matmul(&self) -> Option<&Matmul> {
        let Rule::Matmul(matmul) = &self.rule else { return None };
        Some(matmul)
    }

    /// What it reads, if it only copies that.
    pub fn copied(&self) -> Option<&Read> {
        let Rule::Formula(Formula { text: "self", inputs, .. }) = &self.rule else { return None };
        let [(_, Input::Tensor(read, _))] = &inputs[..] else { return None };
        (read.dtype == self.dtype).then_some(read)
    }

    /// Whether many threads make each element of its result, so that no later op can join them.
    pub fn ends_group(&self) -> bool {
        matches!(self.rule, Rule::Scatter { .. } | Rule::Columns(_))
    }

    /// For a scatter, where in its target each element goes.
    pub fn place(&self) -> Option<&Read> {
        let Rule::Scatter { place, .. } = &self.rule else { return None };
        Some(place)
    }

    pub fn doubt(&self) -> Doubt {
        self.formula().map_or(Doubt::None, |formula| formula.doubt)
    }

    /// Those of its elements. The reads of indices are inside them.
    pub fn reads(&self) -> Vec<&Read> {
        match &self.rule {
            Rule::Move { pieces, .. } => return pieces.iter().map(|piece| &piece.read).collect(),
            Rule::Matmul(Matmul { left, right, .. }) => return vec![left, right],
            _ => {}
        }
        let inputs = self.formula().into_iter().flat_map(|formula| &formula.inputs);
        Vec::from_iter(inputs.filter_map(|input| {
            let (_, Input::Tensor(read, _)) = input else { return None };
            Some(read)
        }))
    }

    /// Whether one of a formula's reads gives an element to several of the domain's.
    pub fn broadcasts(&self, read: &Read) -> bool {
        self.formula().is_some()
            && self.domain.order().into_iter().any(|dim| read.strides[dim] == 0)
    }

    /// For a gather or a scatter, the read of its indices and the count that they have to be under.
    pub fn lookup(&self) -> Option<(&Read, i64)> {
        self.reads().into_iter().chain(self.place()).find_map(Read::lookup)
    }
}

impl Read {
    /// With the operand's dimensions lined up with the result's last ones, and broadcast.
    pub fn broadcast(call: &Call, operand: usize) -> Option<Self> {
        let added = call.result.sizes.len().checked_sub(call.operands[operand].sizes.len())?;
        Self::placed(call, operand, |dim| Some(added + dim))
    }

    /// With each of the operand's dimensions at `place(dim)` among the result's, or left out.
    pub fn placed(
        call: &Call,
        operand: usize,
        place: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        let Layout { dtype, sizes, strides } = &call.operands[operand];
        let mut weights = vec![0; call.result.sizes.len()];
        for dim in (0..sizes.len()).filter(|&dim| sizes[dim] > 1) {
            if let Some(place) = place(dim) {
                *weights.get_mut(place)? = strides[dim];
            }
        }
        Some(Self { operand, dtype: (*dtype)?, start: 0, strides: weights, detours: Vec::new() })
    }

    pub fn lookup(&self) -> Option<(&Read, i64)> {
        self.detours.iter().find_map(|detour| match detour {
            Detour::Lookup { indices, count, .. } => Some((indices, *count)),
            Detour::Roll { .. } => None,
        })
    }
}

/// The weights that give the coordinate in `dim`.
pub fn coordinate(dims: usize, dim: usize) -> Weights {
    (0..dims).map(|each| (each == dim).into()).collect()
}

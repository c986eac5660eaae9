//! How an operand lies in memory. The benchmark's search includes this file too.

use proptest::prelude::*;
use tch_kernels::tch::{Kind, Tensor};

pub const ONE_KIND_PER_WIDTH: [Kind; 5] =
    [Kind::Uint8, Kind::BFloat16, Kind::Float, Kind::Int64, Kind::ComplexDouble];

/// A view into a flat buffer that has guard elements around and between the view's own.
#[derive(Clone, Debug)]
pub struct View {
    pub size: Vec<i64>,
    pub stride: Vec<i64>,
    pub offset: i64,
}

impl View {
    pub fn new(size: &[i64], stride: &[i64], offset: i64) -> Self {
        Self { size: size.to_vec(), stride: stride.to_vec(), offset }
    }

    pub fn contiguous(size: &[i64], offset: i64) -> Self {
        let stride: Vec<i64> = (0..size.len()).map(|d| size[d + 1..].iter().product()).collect();
        Self::new(size, &stride, offset)
    }

    pub fn buffer_length(&self) -> i64 {
        let reach: i64 = self.size.iter().zip(&self.stride).map(|(n, s)| (n - 1).max(0) * s).sum();
        self.offset + reach + 40
    }

    pub fn of(&self, buffer: &Tensor) -> Tensor {
        buffer.as_strided(&self.size, &self.stride, self.offset)
    }
}

pub const MAX_DIMS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Spread {
    Full,
    Expanded,
    One,
}

/// How an operand lies in memory, whatever its shape.
#[derive(Clone, Debug)]
pub struct Arrangement {
    /// Dimensions from the innermost outward.
    order: Vec<usize>,
    step: i64,
    padding: [i64; MAX_DIMS],
    spread: [Spread; MAX_DIMS],
    dropped_dims: usize,
    offset: i64,
}

impl Arrangement {
    pub fn strategy() -> impl Strategy<Value = Self> {
        let natural: Vec<_> = (0..MAX_DIMS).rev().collect();
        let order = prop_oneof![3 => Just(natural.clone()), 1 => Just(natural).prop_shuffle()];
        let mostly =
            |usual: i64, rare: std::ops::Range<i64>| prop_oneof![4 => Just(usual), 1 => rare];
        let spread = prop_oneof![6 => Just(Spread::Full), 1 => Just(Spread::Expanded), 1 => Just(Spread::One)];
        let (padding, spread) =
            (prop::array::uniform(mostly(0, 1..3)), prop::array::uniform(spread));
        (order, mostly(1, 2..4), padding, spread, mostly(0, 1..4), prop_oneof![Just(0), 1..70_i64])
            .prop_map(|(order, step, padding, spread, dropped_dims, offset)| Self {
                order,
                step,
                padding,
                spread,
                dropped_dims: dropped_dims as usize,
                offset,
            })
    }

    pub fn view(&self, shape: &[i64], broadcasts: bool) -> View {
        let shape = &shape[if broadcasts { self.dropped_dims.min(shape.len()) } else { 0 }..];
        let mut view = View::new(shape, &vec![0; shape.len()], self.offset);
        let mut stride = self.step;
        for &d in self.order.iter().filter(|&&d| d < shape.len()) {
            match self.spread[d] {
                Spread::Expanded if broadcasts => continue,
                Spread::One if broadcasts => view.size[d] = 1,
                _ => {}
            }
            view.stride[d] = stride;
            stride *= view.size[d].max(1) + self.padding[d];
        }
        view
    }
}

//! The index family's records. In their samples an index takes the place of the mask.

use super::{Kind, Op, Sample, Stock, Tensor};

const KINDS: &[Kind] = {
    use Kind::*;
    &[
        Int,
        Bool,
        Uint8,
        Int8,
        Int16,
        Int64,
        Half,
        BFloat16,
        Float,
        Double,
        ComplexFloat,
        ComplexDouble,
    ]
};

const fn read(
    name: &'static str,
    sample: fn(Sample) -> Stock<Sample>,
    stock: fn(&Sample) -> Stock,
) -> Op {
    Op {
        sample,
        kinds: KINDS,
        must_be_served: |x| (1..=8).contains(&x.t.dim()) && x.t.numel() > 0,
        ..Op::new(name, stock)
    }
}

const fn write(
    name: &'static str,
    sample: fn(Sample) -> Stock<Sample>,
    stock: fn(&Sample) -> Stock,
) -> Op {
    Op { in_place: true, ..read(name, sample, stock) }
}

pub const OPS: &[Op] = &[
    Op {
        variant: Some("first dimension"),
        stock_out: Some(|x, out| x.t.f_index_select_out(out, 0, &x.mask)),
        ..read("index_select", |x| with_list(x, 0), |x| x.t.f_index_select(0, &x.mask))
    },
    Op {
        variant: Some("last dimension"),
        ..read("index_select", |x| with_i32(with_list(x, -1)?), |x| x.t.f_index_select(-1, &x.mask))
    },
    Op {
        stock_out: Some(|x, out| x.t.f_gather_out(out, -1, &x.mask, false)),
        ..read("gather", |x| with_index_each(x, -1), |x| x.t.f_gather(-1, &x.mask, false))
    },
    Op {
        variant: Some("integers"),
        stock_out: Some(|x, out| x.t.f_index_tensor_out(out, &[Some(&x.mask)])),
        ..read("index", |x| with_negatives(with_list(x, 0)?), |x| x.t.f_index(&[Some(&x.mask)]))
    },
    write("index_copy_", |x| with_list(x, 0), |x| x.target().f_index_copy_(0, &x.mask, &x.other)),
    write(
        "index_fill_",
        |x| with_negatives(with_list(x, 0)?),
        |x| x.target().f_index_fill_(0, &x.mask, x.value),
    ),
    write("scatter_", |x| with_index_each(x, -1), |x| x.target().f_scatter_(-1, &x.mask, &x.other)),
    Op {
        variant: Some("scalar"),
        ..write(
            "scatter_",
            |x| with_index_each(x, 0),
            |x| x.target().f_scatter_value_(0, &x.mask, x.value),
        )
    },
    Op {
        variant: Some("integers"),
        ..write(
            "index_put_",
            |x| with_negatives(with_list(x, 0)?),
            |x| x.target().f_index_put_(&[Some(&x.mask)], &x.other, false),
        )
    },
];

/// Three quarters of the positions along `dim`, far apart and each once. Where they start depends
/// on the mask. `other` is cut to as many.
fn with_list(x: Sample, dim: i64) -> Stock<Sample> {
    const PRIME: i64 = 1_000_003;
    let [t, _, other] =
        Tensor::f_broadcast_tensors(&[&x.t, &x.mask, &x.other])?.try_into().unwrap();
    let t = if x.t.size() == t.size() { x.t } else { t };
    let length = t.f_movedim(dim, 0)?.size().first().copied().unwrap_or(1);
    let count = length - length / 4;
    let positions = Tensor::f_arange(count, (Kind::Int64, t.device()))? * PRIME
        + x.mask.f_count_nonzero(None)?;
    Ok(Sample {
        t,
        mask: positions.f_remainder(length.max(1))?,
        other: other.f_narrow(dim, 0, count)?,
        ..x
    })
}

/// An index for each element of `other`: the list, rotated by more in each next row.
fn with_index_each(x: Sample, dim: i64) -> Stock<Sample> {
    let x = with_list(x, dim)?;
    let mut rows = x.t.f_movedim(dim, -1)?.size();
    let length = std::mem::replace(rows.last_mut().unwrap(), 1);
    let turns = Tensor::f_arange(rows.iter().product::<i64>(), (Kind::Int64, x.t.device()))?;
    let index = (turns.f_reshape(rows)? * 7_i64 + &x.mask).f_remainder(length.max(1))?;
    Ok(Sample { mask: index.f_movedim(-1, dim)?.f_contiguous()?, ..x })
}

/// Counts the odd positions of a list for the first dimension from the end.
fn with_negatives(x: Sample) -> Stock<Sample> {
    Ok(Sample { mask: &x.mask - x.mask.f_remainder(2)? * x.t.size()[0], ..x })
}

fn with_i32(x: Sample) -> Stock<Sample> {
    Ok(Sample { mask: x.mask.f_to_kind(Kind::Int)?, ..x })
}

//! The compact family's records.

use super::{Kind, Op, Sample, Stock, Tensor, tk, with_one_value};

pub const OPS: &[Op] = &[
    Op {
        stock_out: Some(|x, out| x.t.f_nonzero_out(out)),
        ours: Some(|x| tk::nonzero(&x.t)),
        finds_zeros: true,
        has_gradient: false,
        waits: true,
        can_be_captured: false,
        ..Op::new("nonzero", |x| x.t.f_nonzero())
    },
    Op {
        stock_out: Some(|x, out| x.t.f_nonzero_static_out(out, capacity(x), -1)),
        finds_zeros: true,
        has_gradient: false,
        must_be_served: |_| cfg!(libtorch_from = "2.6"),
        ..Op::new("nonzero_static", |x| x.t.f_nonzero_static(capacity(x), -1))
    },
    Op {
        stock_out: Some(|x, out| x.t.f_count_nonzero_out(out, None)),
        ours: Some(|x| tk::count_nonzero(&x.t, None)),
        finds_zeros: true,
        has_gradient: false,
        ..Op::new("count_nonzero", |x| x.t.f_count_nonzero(None))
    },
    Op {
        stock_out: Some(|x, out| x.t.f_masked_select_out(out, &x.mask)),
        ours: Some(|x| tk::masked_select(&x.t, &x.mask)),
        waits: true,
        can_be_captured: false,
        ..Op::new("masked_select", |x| x.t.f_masked_select(&x.mask))
    },
    Op {
        sample: |x| Ok(Sample { other: x.other.f_expand_as(&x.t)?, ..x }),
        ours: Some(|x| x.update(|t| tk::masked_scatter_(t, &x.mask, &x.other))),
        in_place: true,
        // With nothing to scatter, aten takes dtypes that it otherwise lacks.
        must_be_served: can_scatter,
        ..Op::new("masked_scatter_", |x| x.target().f_masked_scatter_(&x.mask, &x.other))
    },
    Op {
        sample: with_mask_as_index,
        stock_out: Some(|x, out| x.t.f_index_tensor_out(out, &[Some(&x.mask)])),
        must_be_served: can_index,
        waits: true,
        can_be_captured: false,
        ..Op::new("index", |x| x.t.f_index(&[Some(&x.mask)]))
    },
    Op {
        variant: Some("one value"),
        sample: |x| with_one_value(with_mask_as_index(x)?),
        in_place: true,
        must_be_served: |x| x.t.dim() > 0 && x.t.numel() > 0,
        ..Op::new("index_put_", assign)
    },
    Op {
        variant: Some("a value each"),
        sample: |x| {
            let x = with_mask_as_index(x)?;
            Ok(Sample { other: x.other.f_expand_as(&x.t)?.f_index(&[Some(&x.mask)])?, ..x })
        },
        in_place: true,
        must_be_served: |x| can_index(x) && can_scatter(x),
        waits: true,
        can_be_captured: false,
        ..Op::new("index_put_", assign)
    },
];

/// An op on the mask alone, so that one dtype of the other operands stands for all.
const fn count(
    name: &'static str,
    variant: Option<&'static str>,
    stock: fn(&Sample) -> Stock,
) -> Op {
    Op {
        variant,
        kinds: &[Kind::Uint8],
        has_gradient: false,
        must_be_served: can_count,
        ..Op::new(name, stock)
    }
}

const FIRST: Option<&str> = Some("first dimension");
const LAST: Option<&str> = Some("last dimension");

pub const COUNTS: &[Op] = &[
    count("sum", None, |x| x.mask.f_sum(None)),
    count("sum", FIRST, |x| x.mask.f_sum_dim_intlist(0, true, None)),
    count("count_nonzero", LAST, |x| x.mask.f_count_nonzero(-1)),
    Op { must_be_served: can_test, ..count("any", LAST, |x| x.mask.f_any_dim(-1, false)) },
    Op { must_be_served: can_test, ..count("all", FIRST, |x| x.mask.f_all_dim(0, false)) },
    count("cumsum", FIRST, |x| x.mask.f_cumsum(0, None)),
    count("cumsum", LAST, |x| x.mask.f_cumsum(-1, None)),
];

/// Some samples overflow it, and others leave padding.
fn capacity(x: &Sample) -> i64 {
    x.t.numel() as i64 * 3 / 5
}

fn assign(x: &Sample) -> Stock {
    x.target().f_index_put_(&[Some(&x.mask)], &x.other, false)
}

/// An index covers the leading dimensions, so a mask that repeats along the last ones picks rows.
fn with_mask_as_index(x: Sample) -> Stock<Sample> {
    let whole = Tensor::f_broadcast_tensors(&[&x.t, &x.mask, &x.other])?;
    let mut mask = whole[1].shallow_clone();
    while mask.dim() > 1 && mask.stride().ends_with(&[0]) && mask.numel() > 0 {
        mask = mask.f_select(-1, 0)?;
    }
    let t = if x.t.size() == whole[0].size() { x.t } else { whole[0].shallow_clone() };
    Ok(Sample { t, mask, ..x })
}

fn can_index(x: &Sample) -> bool {
    let can_pick_rows = x.t.numel() > 0 && (x.mask.dim() == 1 || x.t.is_contiguous());
    x.t.dim() > 0 && (x.mask.dim() == x.t.dim() || can_pick_rows)
}

fn can_count(x: &Sample) -> bool {
    (1..=8).contains(&x.mask.dim()) && x.mask.numel() > 0
}

fn can_test(x: &Sample) -> bool {
    can_count(x)
        && x.mask.size().into_iter().zip(x.mask.stride()).any(|(n, stride)| n > 1 && stride == 1)
}

fn can_scatter(x: &Sample) -> bool {
    x.t.numel() > 0 && x.t.dim() <= 8
}

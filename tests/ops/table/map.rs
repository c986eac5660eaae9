//! The map family's records.

use super::{Kind, Op, Sample, Stock, Tensor};

const FLOATS: &[Kind] = &[Kind::Float, Kind::BFloat16, Kind::Half];
const CONVERTED: &[Kind] =
    &[Kind::Int, Kind::Bool, Kind::Uint8, Kind::Half, Kind::BFloat16, Kind::Float, Kind::Int64];
const UPSAMPLED: &[Kind] = &[Kind::Float, Kind::Uint8, Kind::Half, Kind::BFloat16, Kind::Double];

type Call = fn(&Sample) -> Stock;

const fn remap(name: &'static str, stock: Call) -> Op {
    Op {
        must_be_served: |x| (1..=8).contains(&x.t.dim()) && x.t.numel() > 0,
        ..Op::new(name, stock)
    }
}

const fn triangle(name: &'static str, stock: Call) -> Op {
    Op { sample: |x| with_dims(x.t.dim().max(2), x), ..remap(name, stock) }
}

const fn upsample<const DIMS: usize>(name: &'static str, stock: Call) -> Op {
    Op { sample: |x| with_dims(2 + DIMS, x), kinds: UPSAMPLED, ..remap(name, stock) }
}

const fn cat(variant: &'static str, stock: Call, out: fn(&Sample, &Tensor) -> Stock) -> Op {
    Op {
        variant: Some(variant),
        sample: with_one_shape,
        stock_out: Some(out),
        must_be_served: |x| x.t.numel() > 0,
        ..Op::new("cat", stock)
    }
}

/// The records of an op on floats: its new and `out` forms, and its in-place form.
macro_rules! forms {
    ($name:literal, $variant:expr, $new:ident, $in_place:ident, $out:ident, |$x:ident| $($other:expr)?) => {
        &[
            Op {
                variant: $variant,
                kinds: FLOATS,
                stock_out: Some(|$x, out| $x.t.$out(out, $($other)?)),
                ..Op::new($name, |$x| $x.t.$new($($other)?))
            },
            Op {
                variant: $variant,
                kinds: FLOATS,
                in_place: true,
                ..Op::new(concat!($name, "_"), |$x| $x.target().$in_place($($other)?))
            },
        ]
    };
}

const SCALAR: Option<&str> = Some("scalar");

pub const ARITHMETIC: [&[Op]; 13] = [
    forms!("neg", None, f_neg, f_neg_, f_neg_out, |x|),
    forms!("add", None, f_add, f_add_, f_add_out, |x| &x.other),
    forms!("sub", None, f_sub, f_sub_, f_sub_out, |x| &x.other),
    forms!("mul", None, f_mul, f_mul_, f_mul_out, |x| &x.other),
    forms!("div", None, f_div, f_div_, f_div_out, |x| &x.other),
    forms!("div", SCALAR, f_div_scalar, f_div_scalar_, f_div_scalar_out, |x| x.value),
    forms!("eq", None, f_eq_tensor, f_eq_tensor_, f_eq_tensor_out, |x| &x.other),
    forms!("ne", SCALAR, f_ne, f_ne_, f_ne_scalar_out, |x| x.value),
    forms!("lt", None, f_lt_tensor, f_lt_tensor_, f_lt_tensor_out, |x| &x.other),
    forms!("le", SCALAR, f_le, f_le_, f_le_scalar_out, |x| x.value),
    forms!("gt", SCALAR, f_gt, f_gt_, f_gt_scalar_out, |x| x.value),
    forms!("ge", None, f_ge_tensor, f_ge_tensor_, f_ge_tensor_out, |x| &x.other),
    &[Op {
        variant: Some("mixed dtypes"),
        sample: with_f16_other,
        kinds: FLOATS,
        ..Op::new("mul", |x| x.t.f_mul(&x.other))
    }],
];

pub const MOVES: &[Op] = &[
    Op { in_place: true, ..Op::new("copy_", copy) },
    Op {
        variant: Some("cast"),
        sample: with_f16_other,
        kinds: CONVERTED,
        in_place: true,
        ..Op::new("copy_", copy)
    },
    cat(
        "first dimension",
        |x| Tensor::f_cat(&[&x.t, &x.other], 0),
        |x, out| Tensor::f_cat_out(out, &[&x.t, &x.other], 0),
    ),
    cat(
        "last dimension",
        |x| Tensor::f_cat(&[&x.t, &x.other], -1),
        |x, out| Tensor::f_cat_out(out, &[&x.t, &x.other], -1),
    ),
    cat(
        "stack",
        |x| Tensor::f_stack(&[&x.t, &x.other], -1),
        |x, out| Tensor::f_stack_out(out, &[&x.t, &x.other], -1),
    ),
    remap("roll", |x| x.t.f_roll([3, -5], [0, -1])),
    remap("flip", |x| x.t.f_flip([-1])),
    remap("constant_pad_nd", |x| x.t.f_pad([1, 2], "constant", x.value)),
    triangle("triu", |x| x.t.f_triu(1)),
    triangle("tril", |x| x.t.f_tril(2)),
    upsample::<1>("upsample_nearest1d", |x| x.t.f_upsample_nearest1d(wider(x), None)),
    upsample::<2>("upsample_nearest2d", |x| x.t.f_upsample_nearest2d(wider(x), None, None)),
    upsample::<3>("upsample_nearest3d", |x| x.t.f_upsample_nearest3d(wider(x), None, None, None)),
    upsample::<1>("_upsample_nearest_exact1d", |x| {
        x.t.f_internal_upsample_nearest_exact1d(wider(x), None)
    }),
    upsample::<2>("_upsample_nearest_exact2d", |x| {
        x.t.f_internal_upsample_nearest_exact2d(wider(x), None, None)
    }),
    upsample::<3>("_upsample_nearest_exact3d", |x| {
        x.t.f_internal_upsample_nearest_exact3d(wider(x), None, None, None)
    }),
];

fn copy(x: &Sample) -> Stock {
    x.target().f_copy_(&x.other).map(|()| x.target())
}

/// The size of `t`'s images, with the last dimension half as long again.
fn wider(x: &Sample) -> Vec<i64> {
    let mut size = x.t.size().split_off(2);
    size.last_mut().into_iter().for_each(|length| *length += *length / 2);
    size
}

fn with_f16_other(x: Sample) -> Stock<Sample> {
    Ok(Sample { other: x.other.f_to_kind(Kind::Half)?, ..x })
}

fn with_one_shape(x: Sample) -> Stock<Sample> {
    let whole = Tensor::f_broadcast_tensors(&[&x.t, &x.other])?;
    Ok(Sample { t: whole[0].shallow_clone(), other: whole[1].shallow_clone(), ..x })
}

/// Adds dimensions to `t` before its last, or joins its first ones.
fn with_dims(dims: usize, x: Sample) -> Stock<Sample> {
    let mut t = x.t.f_atleast_1d()?;
    while t.dim() < dims {
        t = t.f_unsqueeze(-2)?;
    }
    Ok(Sample { t: t.f_flatten(0, (t.dim() - dims) as i64)?, ..x })
}

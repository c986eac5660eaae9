//! The select family's records.

use super::{Op, tk, with_one_value};

pub const OPS: &[Op] = &[
    Op {
        ours: Some(|x| x.update(tk::zero_)),
        in_place: true,
        ..Op::new("zero_", |x| x.target().f_zero_())
    },
    Op {
        ours: Some(|x| x.update(|t| tk::fill_(t, x.value))),
        in_place: true,
        ..Op::new("fill_", |x| x.target().f_fill_(x.value))
    },
    Op {
        variant: Some("tensor value"),
        sample: with_one_value,
        in_place: true,
        ..Op::new("fill_", |x| x.target().f_fill_tensor_(&x.other))
    },
    Op {
        stock_out: Some(|x, out| x.t.f_where_self_out(out, &x.mask, &x.other)),
        ours: Some(|x| tk::where_self(&x.t, &x.mask, &x.other)),
        ..Op::new("where", |x| x.t.f_where_self(&x.mask, &x.other))
    },
    Op {
        variant: Some("scalar other"),
        ours: Some(|x| tk::where_scalarother(&x.t, &x.mask, x.value)),
        ..Op::new("where", |x| x.t.f_where_scalarother(&x.mask, x.value))
    },
    Op {
        stock_out: Some(|x, out| x.t.f_masked_fill_scalar_out(out, &x.mask, x.value)),
        ours: Some(|x| tk::masked_fill(&x.t, &x.mask, x.value)),
        ..Op::new("masked_fill", |x| x.t.f_masked_fill(&x.mask, x.value))
    },
    Op {
        variant: Some("tensor value"),
        sample: with_one_value,
        stock_out: Some(|x, out| x.t.f_masked_fill_tensor_out(out, &x.mask, &x.other)),
        waits: true,
        can_be_captured: false,
        ..Op::new("masked_fill", |x| x.t.f_masked_fill_tensor(&x.mask, &x.other))
    },
    Op {
        ours: Some(|x| x.update(|t| tk::masked_fill_(t, &x.mask, x.value))),
        in_place: true,
        ..Op::new("masked_fill_", |x| x.target().f_masked_fill_(&x.mask, x.value))
    },
    Op {
        variant: Some("tensor value"),
        sample: with_one_value,
        in_place: true,
        waits: true,
        can_be_captured: false,
        ..Op::new("masked_fill_", |x| x.target().f_masked_fill_tensor_(&x.mask, &x.other))
    },
];

//! Arithmetic and comparisons: the roundings, promotions and strides of aten's.

use tch::TchError;

use crate::common::*;

on_gpu!(
    rounds_every_mix_of_dtypes_as_aten,
    treats_scalars_as_aten,
    scales_and_adds_with_one_rounding,
    keeps_the_signs_of_zero,
    negates_every_value_as_aten,
    takes_transposed_and_ragged_operands,
    keeps_the_gaps_in_out,
    leaves_the_rest_and_the_errors_to_aten,
    matches_aten_under_autocast,
    #[cfg(libtorch_from = "2.6")]
    adds_to_a_huge_tensor,
);

const FLOATS: [Kind; 3] = [Kind::Float, Kind::Half, Kind::BFloat16];

type Stock = Result<Tensor, TchError>;
type OnTensors =
    (&'static str, fn(&Tensor, &Tensor) -> Stock, fn(&Tensor, &Tensor, &Tensor) -> Stock);

/// Each op, with its `out` form.
const OPS: [OnTensors; 10] = [
    ("add", Tensor::f_add, Tensor::f_add_out),
    ("sub", Tensor::f_sub, Tensor::f_sub_out),
    ("mul", Tensor::f_mul, Tensor::f_mul_out),
    ("div", Tensor::f_div, Tensor::f_div_out),
    ("eq", Tensor::f_eq_tensor, Tensor::f_eq_tensor_out),
    ("ne", Tensor::f_ne_tensor, Tensor::f_ne_tensor_out),
    ("lt", Tensor::f_lt_tensor, Tensor::f_lt_tensor_out),
    ("le", Tensor::f_le_tensor, Tensor::f_le_tensor_out),
    ("gt", Tensor::f_gt_tensor, Tensor::f_gt_tensor_out),
    ("ge", Tensor::f_ge_tensor, Tensor::f_ge_tensor_out),
];

/// Edge values, then tenths, which often tie, and then random bits.
fn floats(length: i64, kind: Kind) -> Tensor {
    let edges = on(GPU, &[0.0, -0.0, f32::NAN, f32::INFINITY, -f32::INFINITY, 1e-40, 65504.0]);
    let tenths = Tensor::randint(30, [length / 2], (Kind::Float, GPU)) / 10.0;
    let parts = [edges.to_kind(kind), tenths.to_kind(kind), random(&[length], kind, GPU)];
    Tensor::cat(&parts, 0).narrow(0, 0, length)
}

fn rounds_every_mix_of_dtypes_as_aten() {
    for (left, right) in FLOATS.into_iter().flat_map(|left| FLOATS.map(|right| (left, right))) {
        let (a, row) = (floats(200, left).unsqueeze(1), floats(203, right));
        // A tensor with no dimensions takes the other's dtype, and so may be rounded.
        for b in [row.shallow_clone(), row.get(9), row.get(10).to(CPU)] {
            for (name, op, op_out) in OPS {
                let case = (name, left, right, b.size(), b.device());
                assert_served(&[name], &|| op(&a, &b), &case);
                for kind in FLOATS {
                    let out = || Tensor::empty((&a + &b).size(), (kind, GPU));
                    assert_served(&[name], &|| op_out(&a, &out(), &b), (&case, kind));
                }
            }
        }
        assert_served(&["sub"], &|| row.get(9).f_sub(&a), (left, right));
    }
}

fn treats_scalars_as_aten() {
    // The reciprocals of 1.1 and 0.001 differ by whether they are taken in f32 or in f64.
    let scalars = [0.1, 1.1, 0.001, 0.0, -0.0, 65520.0, 1e-40, 3e39, f64::NAN, f64::INFINITY];
    let check = |name: &str, call: Call, case: &dyn std::fmt::Debug| {
        // An older libtorch is left to divide by such numbers itself.
        if name == "div" && cfg!(not(libtorch_from = "2.11")) {
            compare(&[name], call, case);
        } else {
            assert_served(&[name], call, case);
        }
    };
    for t in FLOATS.map(|kind| floats(5000, kind)) {
        let fresh = || t.copy();
        for value in scalars {
            let calls: [(_, Call); 17] = [
                ("add", &|| t.f_add_scalar(value)),
                ("sub", &|| t.f_sub_scalar(value)),
                ("mul", &|| t.f_mul_scalar(value)),
                ("div", &|| t.f_div_scalar(value)),
                ("add_", &|| fresh().f_add_scalar_(value)),
                ("sub_", &|| fresh().f_sub_scalar_(value)),
                ("mul", &|| fresh().f_mul_scalar_(value)),
                ("mul", &|| Tensor::from(value).f_mul(&t)),
                ("eq", &|| t.f_eq(value)),
                ("ne", &|| t.f_ne(value)),
                ("lt", &|| t.f_lt(value)),
                ("le", &|| t.f_le(value)),
                ("gt", &|| t.f_gt(value)),
                ("ge", &|| t.f_ge(value)),
                ("eq_", &|| fresh().f_eq_(value)),
                ("lt_", &|| fresh().f_lt_(value)),
                ("ge_", &|| fresh().f_ge_(value)),
            ];
            for (name, call) in calls {
                check(name, call, &(name, t.kind(), value));
            }
        }
        let large = (1_i64 << 24) + 1;
        check("div", &|| t.f_div_scalar(large), &large);
        check("sub", &|| t.f_sub_scalar(large), &large);
    }
}

/// tch binds `alpha` only here: `add_` by the learning rate is the whole of SGD's step.
fn scales_and_adds_with_one_rounding() {
    use tch::nn::{OptimizerConfig, Sgd, VarStore};
    for kind in FLOATS {
        let [start, slope] = [(); 2].map(|()| Tensor::randn([70, 300], (kind, GPU)));
        let step = || {
            let store = VarStore::new(GPU);
            let weights = start.copy();
            add_variable(&store, "weights", weights.shallow_clone(), Some(0));
            Sgd::default().build(&store, 0.1)?.backward_step(&(&weights * &slope).sum(None));
            Ok(weights)
        };
        assert_served(&["add_"], &step, kind);
    }
}

fn keeps_the_signs_of_zero() {
    let (zeros, negative) = (on(GPU, &[0_f32, -0.0]), on(GPU, &[-0_f32]));
    let sums = served_result(&["add"], &|| zeros.f_add(&negative));
    assert_eq!(values::<i32>(&sums.view_dtype(Kind::Int)), [0, i32::MIN]);
    let quotients = served_result(&["div"], &|| zeros.f_div(&negative));
    assert!(values::<f32>(&quotients).iter().all(|quotient| quotient.is_nan()));
}

fn negates_every_value_as_aten() {
    let every = Tensor::arange(1 << 16, (Kind::Int, GPU)).to_kind(Kind::Int16);
    let halves = [Kind::Half, Kind::BFloat16].map(|kind| every.view_dtype(kind));
    for t in halves.into_iter().chain([random(&[1 << 16], Kind::Float, GPU)]) {
        assert_all_served(&["neg"], &[&|| t.f_neg(), &|| t.slice(0, 1, None, 3).f_neg()]);
    }
}

fn takes_transposed_and_ragged_operands() {
    let mixes = [(Kind::Half, Kind::Half), (Kind::Float, Kind::Float), (Kind::Float, Kind::Half)];
    for (left, right) in mixes {
        for size @ [batch, rows, columns] in
            [[2, 256, 384], [3, 197, 197], [2, 3, 20_001], [9, 4001, 3]]
        {
            let a = View::contiguous(&size, 1).random(left, GPU);
            let transposed = random(&[batch, columns, rows], right, GPU).transpose(1, 2);
            let others = [transposed.get(0), transposed.select(1, 1).unsqueeze(1), transposed];
            for b in others {
                let out = || Tensor::empty(size, (left, GPU));
                let across = || a.transpose(1, 2).contiguous().transpose(1, 2);
                assert_all_served(
                    &["sub", "sub_", "div", "lt"],
                    &[
                        &|| a.f_sub(&b),
                        &|| b.f_div(&a),
                        &|| a.f_lt_tensor(&b),
                        &|| a.copy().f_sub_(&b),
                        &|| b.f_sub_out(&out(), &a),
                        &|| across().f_sub_out(&out(), &b),
                    ],
                );
            }
        }
    }
}

fn keeps_the_gaps_in_out() {
    let t = on(GPU, &[1_f32, 2.0, 3.0]);
    let into_every_second = |op: &dyn Fn(&Tensor) -> Stock| {
        let call = || {
            let buffer = Tensor::full([6], 9.0, (Kind::Float, GPU));
            op(&buffer.slice(0, 0, None, 2)).map(|_| buffer)
        };
        values::<f32>(&served_result(&["map"], &call))
    };
    assert_eq!(into_every_second(&|out| t.f_mul_out(out, &t)), [1., 9., 4., 9., 9., 9.]);
    assert_eq!(into_every_second(&|out| t.f_gt_scalar_out(out, 1)), [0., 9., 1., 9., 1., 9.]);
    assert_eq!(into_every_second(&|out| t.f_flip_out(out, [0])), [3., 9., 2., 9., 1., 9.]);
    let cat = |out: &Tensor| Tensor::f_cat_out(out, &t.split(2, 0), 0);
    assert_eq!(into_every_second(&cat), [1., 9., 2., 9., 3., 9.]);
}

fn leaves_the_rest_and_the_errors_to_aten() {
    let t = Tensor::randn([6, 6], (Kind::Float, GPU));
    let (integers, row) = (t.to_kind(Kind::Int), t.get(0));
    let within = |views: fn(&Tensor) -> [Tensor; 2]| {
        let [mut target, other] = views(&t.copy());
        target.f_add_(&other)
    };
    assert_none_served(
        &["add", "add_", "sub", "mul", "mul_", "neg"],
        &[
            &|| integers.f_add(&integers),
            &|| t.f_mul(&integers),
            &|| t.f_add(&t.to_kind(Kind::Double)),
            &|| row.get(0).f_add(&Tensor::from(0.1)),
            &|| Tensor::from(0.1).f_sub(&t),
            &|| Tensor::from(0.1_f32).f_mul_(&row.get(0)),
            &|| t.f_sub(&Tensor::from(true)),
            &|| t.f_add(&t.narrow(1, 0, 2)),
            &|| t.f_add(&t.to(CPU)),
            &|| row.get(0).expand([1 << 40, 1], false).f_add(&row.get(0).expand([1 << 40], false)),
            &|| row.copy().f_add_(&t),
            &|| t.f_add_out(&integers.empty_like(), &t),
            &|| t.f_add_out(&t.gt(0), &t),
            &|| t.f_add_out(&Tensor::empty([0], (Kind::Float, GPU)), &t),
            &|| t.f_neg_out(&t.to_kind(Kind::Half)),
            &|| within(|t| [t.shallow_clone(), t.get(0)]),
            &|| within(|t| [t.shallow_clone(), t.tr()]),
            &|| within(|t| [t.get(0).expand([6, 6], false), t.ones_like()]),
        ],
    );
    assert_served(&["add_"], &|| within(|t| [t.alias(), t.alias()]), "to itself");
}

fn matches_aten_under_autocast() {
    let [x, weights] = [(); 2].map(|()| Tensor::randn([300, 300], (Kind::Float, GPU)));
    let gradient = || {
        let x = x.detach().set_requires_grad(true);
        let loss = tch::autocast(true, || {
            let product = x.matmul(&weights);
            (Tensor::cat(&[&product.tr(), &product], 1) * 0.1 + product.select(1, 0).unsqueeze(1))
                .square()
        });
        Ok(Tensor::f_run_backward(&[loss.mean(None)], &[&x], false, false)?.remove(0))
    };
    for op in ["copy_", "cat", "mul", "add"] {
        assert_served(&[op], &gradient, op);
    }
}

fn adds_to_a_huge_tensor() {
    let t = Tensor::randn([65_537, 32_771], (Kind::Half, GPU));
    let column = Tensor::randn([65_537, 1], (Kind::Half, GPU));
    let aten = &t + &column;
    tk::install().unwrap();
    assert!(served(GPU, || Ok(&t + &column)).equal(&aten));
}

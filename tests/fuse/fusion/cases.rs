//! Inputs on which other compilers have gone wrong. Each runs as it is, and repeated to a large size.

use super::*;

on_gpu!(keep_the_values_of_eager_code, keep_the_order_of_sums);
on_each_device!(keep_loads_apart_from_stores, keep_layouts_apart, keep_calls_apart_that_look_alike);

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// `f` gets `input` in each row, and has to give `expected` in each.
#[track_caller]
fn assert_rows(
    device: Device,
    input: &[f32],
    groups: &[&str],
    f: impl Fn(&Tensor) -> Tensor,
    expected: &[f32],
) {
    for rows in [1, 100_003] {
        let x = on(device, input).repeat([rows, 1]);
        let result = assert_fused(device, groups, || vec![f(&x)]).remove(0);
        let found: Vec<f32> = values(&result.get(rows - 1).to_kind(Kind::Float));
        assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{groups:?}");
    }
}

fn keep_the_values_of_eager_code() {
    let rows = |input: &[f32], group: &str, f: fn(&Tensor) -> Tensor, expected: &[f32]| {
        assert_rows(GPU, input, &[group], f, expected);
    };
    fn bf16(x: &Tensor) -> Tensor {
        x.to_kind(Kind::BFloat16)
    }
    // No product is contracted into a sum, and no overflow is lost.
    rows(
        &[7.0, 1.0],
        "to_copy mul softmax",
        |x| (copied(x) * 1.1e10).softmax(-1, None),
        &[1.0, 0.0],
    );
    rows(&[1.0 + 2f32.powi(-12)], "mul sub", |x| x * x - (1.0 + 2f64.powi(-11)), &[0.0]);
    rows(
        &[1e30, 1.0],
        "to_copy mul softmax",
        |x| (copied(x) * 1e10).softmax(-1, None),
        &[NAN, NAN],
    );
    rows(
        &[400.0],
        "to_copy mul div",
        |x| {
            let x = x.to_kind(Kind::Half);
            &x * &x / &x
        },
        &[INF],
    );
    // Masked rows.
    let masked: fn(&Tensor) -> Tensor =
        |x| x.masked_fill(&x.lt(0), f64::NEG_INFINITY).log_softmax(-1, None);
    rows(&[-1.0, 0.0, -1.0], "lt masked_fill log_softmax", masked, &[-INF, 0.0, -INF]);
    rows(&[-1.0; 3], "lt masked_fill log_softmax", masked, &[NAN; 3]);
    // Each cast rounds, and so does a comparison with a number.
    rows(
        &[1.003_906_3, 1.011_718_8],
        "to_copy to_copy",
        |x| bf16(x).to_kind(Kind::Float),
        &[1.0, 1.015_625],
    );
    rows(&[0.3], "to_copy eq", |x| bf16(x).eq(0.3), &[1.0]);
    rows(&[0.3], "to_copy gt", |x| bf16(x).gt(0.3), &[0.0]);
    // A 0-dim operand is rounded on the GPU, and not on the CPU.
    let on_gpu = Tensor::from(-0.3).to_device(GPU);
    assert_rows(GPU, &[0.3], &["neg to_copy"], |x| bf16(&-x) - &on_gpu, &[0.0]);
    let on_gpu = on_gpu.to_kind(Kind::Float);
    assert_rows(GPU, &[0.3], &["to_copy add"], |x| bf16(x) + &on_gpu, &[0.0]);
    rows(&[0.3], "to_copy add", |x| bf16(x) + Tensor::from(-0.3), &[0.000_782_012_94]);
    // No algebra.
    rows(&[INF, NAN, -2.0], "to_copy mul", |x| copied(x) * 0.0, &[NAN, NAN, -0.0]);
    rows(&[90.0], "exp log", |x| x.exp().log(), &[INF]);
    rows(
        &[-0.0, 0.0],
        "to_copy neg minimum",
        |x| {
            let x = bf16(x);
            x.minimum(&-&x)
        },
        &[-0.0, -0.0],
    );
    rows(&[41.0], "to_copy div", |x| copied(x) / x, &[1.0]);
    rows(&[41.0], "to_copy div", |x| copied(x) / 41.0, &[0.999_999_94]);
    rows(&[-140.0], "exp2 mul", |x| x.exp2() * 2f64.powi(100), &[2f32.powi(-40)]);
    rows(&[INF, NAN, -1.0], "clamp_min mul", |x| x.clamp_min(2) * 0.5, &[INF, NAN, 1.0]);
    let normed = [-1.341_619_3, -0.447_206_4, 0.447_206_4, 1.341_619_3];
    let norm: fn(&Tensor) -> Tensor =
        |x| (x * 0.5 + 4096.0).layer_norm([4], None::<Tensor>, None, 1e-5, true);
    rows(&[0.0, 1.0, 2.0, 3.0], "mul add native_layer_norm", norm, &normed);
    // An integer is not widened.
    let wrapped: fn(&Tensor) -> Tensor = |x| {
        let x = x.to_kind(Kind::Int);
        (&x + &x).to_kind(Kind::Int64)
    };
    rows(&[2f32.powi(30)], "to_copy add to_copy", wrapped, &[-(2f32.powi(31))]);
    // Numbers do not share a place.
    let scalars: fn(&Tensor) -> Tensor =
        |x| copied(&(copied(x) * 3.0).sum_dim_intlist(1, true, None)) + 10.0;
    rows(&[1.0, 2.0], "to_copy mul sum to_copy add", scalars, &[19.0]);
}

/// aten picks its order by the alignment.
fn keep_the_order_of_sums() {
    let x = normal(&[65_537], Kind::Float, GPU);
    for offset in [0, 1] {
        assert_fused(GPU, &["mul abs sum softmax"], || {
            let part = (&x * 3.0).abs().narrow(0, offset, 65_536);
            vec![part.sum(None), part.softmax(0, None)]
        });
    }
}

fn keep_loads_apart_from_stores(device: Device) {
    let add_flipped = |x: &Tensor| {
        // It runs by itself, so the flip has to load what the sum then stores.
        let mut x = x.cummax(1).0;
        let flipped = copied(&x.flip([1]));
        x.g_add_(&flipped)
    };
    assert_rows(device, &[1.0, 2.0, 4.0], &["to_copy add"], add_flipped, &[5.0, 4.0, 5.0]);
}

fn keep_layouts_apart(device: Device) {
    for is_dense in [true, false] {
        let squares = |x: &Tensor| {
            let x = if is_dense { x.shallow_clone() } else { x.narrow(1, 0, 1).expand_as(x) };
            copied(&x.view([-1, 2, 3]).square()).sum_dim_intlist(1, false, None)
        };
        let expected = if is_dense { [4.0; 3] } else { [8.0; 3] };
        let input =
            if is_dense { [2.0, 2.0, 2.0, 0.0, 0.0, 0.0] } else { [2.0, 0.0, 0.0, 0.0, 0.0, 0.0] };
        assert_rows(device, &input, &["pow to_copy"], squares, &expected);
    }
    // A view of a copy counts from the copy's first element.
    let x = Tensor::arange(6, (Kind::Float, device));
    let results = assert_fused(device, &["to_copy abs"], || {
        vec![copied(&x.narrow(0, 2, 3)).as_strided([2], [1], 0).abs()]
    });
    assert_eq!(values::<f32>(&results[0]), [2.0, 3.0]);
}

/// In each pair the first call has its kernel trusted, and the second must not use that.
fn keep_calls_apart_that_look_alike(device: Device) {
    fuse_on(device);
    let integers = Tensor::arange_start(-99, 900, (Kind::Int64, device));
    let (number, row) = (normal(&[], Kind::Float, device), normal(&[3], Kind::Float, device));
    type Call<'a> = &'a dyn Fn() -> Tensor;
    let divided_by = |divisor: &Tensor| copied(&number).g_div_(divisor);
    let mut pairs: Vec<[Call; 2]> = Vec::new();
    let (positive, negative) =
        (|| copied(&integers).threshold_(0.5, 7.0), || copied(&integers).threshold_(-0.5, 7.0));
    let gradient = |size: [i64; 3]| Tensor::select_backward(&row.neg(), size, 0, 0);
    let (fitting, broadcast) = (|| gradient([2, 3, 3]), || gradient([2, 1, 3]));
    pairs.extend([[&positive as Call, &negative], [&fitting, &broadcast]]);
    let (general, special) =
        (|| copied(&integers).pow_tensor_scalar(1.5), || copied(&integers).pow_tensor_scalar(-0.5));
    let (by_number, by_double) =
        (|| copied(&number).g_div_scalar_(0.3), || divided_by(&Tensor::from(0.3)));
    if device.is_cuda() {
        pairs.extend([[&general as Call, &special], [&by_number, &by_double]]);
    }
    for (at, call) in pairs.into_iter().flatten().enumerate() {
        groups_of(|| warm_up(call));
        for _ in 0..20 {
            let _ = number.shallow_clone().normal_(0.0, 1.0);
            assert_same_bits(&tk::fuse(call).unwrap(), &call(), at);
        }
    }
}

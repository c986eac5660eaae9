//! Which kernels programs that reduce rows become. On the CPU only `amax` and `amin` have aten's bits,
//! and sums of small integers.

use super::trust::{groups_once_warm, plant};
use super::*;
use crate::ways::floats;

on_each_device!(
    fuses_before_between_and_after,
    stores_a_value_for_each_row,
    reduces_the_last_dimensions,
    moves_whole_rows,
    stores_a_reduction_that_is_read_across_rows,
    leaves_unaligned_rows_in_their_places,
    cuts_a_long_chain_of_reductions,
    reduces_in_place,
    takes_each_term_once,
    adds_by_atomics,
    keeps_sums_by_atomics_apart_from_their_target,
    verifies_sums_by_atomics_that_cancel,
);
on_gpu!(
    fuses_norms_as_they_are_written,
    fuses_attention_weights,
    stores_what_the_backward_ops_need,
    takes_over_a_large_lone_norm,
    leaves_an_unknown_order_to_aten,
    tells_two_orders_apart,
    keeps_atomics_out_of_deterministic_mode,
);

fn top(x: &Tensor) -> Tensor {
    x.amax(-1, true)
}

fn fuses_before_between_and_after(device: Device) {
    for (kind, length) in [(Kind::Float, 7), (Kind::BFloat16, 96), (Kind::Half, 1100)] {
        let (x, weight) = (normal(&[3, 5, length], kind, device), normal(&[length], kind, device));
        assert_fused(device, &["abs amax neg add mul amin sub"], || {
            let shifted = (&x + -top(&x.abs())) * &weight;
            vec![&shifted - shifted.amin(-1, true)]
        });
    }
}

fn stores_a_value_for_each_row(device: Device) {
    let (x, y) = (floats(&[70, 24], device), floats(&[70, 24], device));
    assert_fused(device, &["mul amax neg"], || vec![-top(&(&x * &y))]);
    assert_fused(device, &["add amax neg mul"], || {
        let sum = &x + &y;
        let scale = -top(&sum);
        vec![&sum * &scale, scale, sum]
    });
}

fn reduces_the_last_dimensions(device: Device) {
    let x = floats(&[4, 6, 5, 1], device);
    for dims in [&[2][..], &[-1, -2], &[1, 2], &[]] {
        assert_fused(device, &["neg amax"], || vec![x.neg().amax(dims, false)]);
    }
    assert_fused(device, &["neg abs"], || vec![x.neg().abs().amax(1, false)]);
    assert_fused(device, &["neg abs"], || vec![x.neg().abs().transpose(1, 2).amax(2, false)]);
}

fn moves_whole_rows(device: Device) {
    let x = normal(&[2, 6, 6, 16], Kind::BFloat16, device);
    assert_fused(device, &["amax sub constant_pad_nd roll clone"], || {
        let moved = (&x - top(&x)).constant_pad_nd([0, 0, 0, 2, 0, 2]).roll([-2, -2], [1, 2]);
        vec![moved.view([2, 2, 4, 2, 4, 16]).transpose(2, 3).contiguous()]
    });
    let rows = on(device, &[1_i64, 0, 1]);
    assert_fused(device, &["index_select amax sub flip"], || {
        let chosen = x.index_select(0, &rows);
        vec![(&chosen - top(&chosen)).flip(-1)]
    });
}

fn stores_a_reduction_that_is_read_across_rows(device: Device) {
    let x = floats(&[16, 16], device);
    assert_fused(device, &["abs amax", "sub neg"], || vec![-(&x - x.abs().amax(-1, false))]);
    assert_fused(device, &["abs amax", "sub clone"], || {
        vec![(&x - top(&x.abs())).tr().contiguous()]
    });
}

/// aten's order for such a row depends on where it starts.
fn leaves_unaligned_rows_in_their_places(device: Device) {
    let x = floats(&[17, 131], device);
    let shifted = |start| vec![-(&x - top(&x.abs())).narrow(0, start, 16)];
    assert_fused(device, &["abs amax sub neg"], || shifted(0));
    assert_fused(device, &["abs amax", "sub neg"], || shifted(1));
}

fn cuts_a_long_chain_of_reductions(device: Device) {
    let x = floats(&[3, 8], device);
    fuse_on(device);
    let chain = || (0..7).fold(x.neg(), |x, _| top(&x) - &x);
    warm_up(chain);
    let (result, groups) = groups_of(|| tk::fuse(chain).unwrap());
    assert_same_bits(&result, &chain(), &groups);
    assert!(groups.iter().all(|group| group.matches("amax").count() <= 6), "{groups:?}");
}

fn reduces_in_place(device: Device) {
    for length in [40, 9000] {
        let x = floats(&[3, length], device);
        assert_fused(device, &["amax sub"], || {
            let mut y = x.cumsum(0, None);
            vec![y.g_sub_(&top(&y))]
        });
        // A row's threads would load what its first one stores.
        assert_fused(device, &["abs amax", "mul neg"], || {
            let mut total = x.narrow(1, 0, 1).cumsum(0, None);
            vec![-(total.g_add_(&top(&x.abs())) * &x), total]
        });
    }
}

fn takes_each_term_once(device: Device) {
    let child = || {
        fuse_on(device);
        // SAFETY: the function compiles the source as it is.
        unsafe { tk::testing::set_host_compiler(host::compile_any) };
        for size in [[5, 3], [17, 100], [3, 131], [16, 1024], [2, 4097], [3, 20_001]] {
            let x = Tensor::randint_low(-100, 100, size, (Kind::Int8, device));
            let groups =
                groups_once_warm(|| x.to_kind(Kind::Float).sum_dim_intlist(-1, false, None));
            assert_eq!(groups, ["to_copy sum"], "{size:?}");
        }
    };
    in_new_process(child, assert_success);
}

/// Their sums are exact in any order.
fn integers(size: &[i64], device: Device) -> Tensor {
    (floats(size, device) * 8.0).round()
}

fn adds_by_atomics(device: Device) {
    for length in [24, 7] {
        let (x, weights) = (integers(&[50, length], device), integers(&[300, 1], device));
        let [from, to] = [(); 2].map(|()| Tensor::randint(50, [300], (Kind::Int64, device)));
        let messages = || x.index_select(0, &from) * &weights;
        assert_fused(device, &["index_select mul index_add"], || {
            vec![x.zeros_like().index_add_(0, &to, &messages())]
        });
        assert_fused(device, &["index_select mul scatter_add"], || {
            let places = to.unsqueeze(1).expand([-1, length], false);
            vec![x.zeros_like().scatter_add_(0, &places, &messages())]
        });
        let columns = Tensor::randint(length, [length - 2, 30], (Kind::Int64, device)).tr();
        assert_fused(device, &["neg scatter_add"], || {
            vec![x.zeros_like().scatter_add_(1, &columns, &-&x)]
        });
    }
}

fn keeps_sums_by_atomics_apart_from_their_target(device: Device) {
    let (x, to) = (integers(&[8, 8], device), on(device, &[0_i64, 0, 1, 1, 7, 7, 7, 2]));
    assert_fused(device, &["neg index_add", "neg index_add"], || {
        let mut sums = x.zeros_like();
        vec![sums.index_add_(0, &to, &-&x).index_add_(0, &to, &-&x)]
    });
    assert_fused(device, &["neg index_add"], || {
        let mut sums = x.cumsum(0, None);
        vec![sums.index_add_(0, &to, &-sums.abs())]
    });
}

/// What is left of them is only rounding, which differs with the order.
fn verifies_sums_by_atomics_that_cancel(device: Device) {
    let child = || {
        fuse_on(device);
        tk::install_with(tk::InstallOptions::new().verify(true)).unwrap();
        let half = floats(&[5000, 4], device);
        let (terms, to) =
            (Tensor::cat(&[&half, &-&half], 0), Tensor::zeros([10_000], (Kind::Int64, device)));
        let sums = || half.zeros_like().index_add_(0, &to, &-&terms);
        warm_up(sums);
        assert_eq!(groups_of(|| tk::fuse(sums).unwrap()).1, ["neg index_add"]);
    };
    in_new_process(child, assert_success);
}

fn fuses_norms_as_they_are_written() {
    for length in [2048, 383] {
        let x = normal(&[40, length], Kind::BFloat16, GPU);
        let weight = normal(&[length], Kind::BFloat16, GPU);
        assert_fused(GPU, &["to_copy pow mean add rsqrt mul to_copy mul"], || {
            let wide = x.to_kind(Kind::Float);
            let scale = (wide.square().mean_dim(-1, true, None) + 1e-5).rsqrt();
            vec![&weight * (wide * scale).to_kind(Kind::BFloat16)]
        });
        assert_fused(GPU, &["mean sub pow mean add sqrt div mul"], || {
            let gap = &x - x.mean_dim(-1, true, None);
            vec![&gap / (gap.square().mean_dim(-1, true, None) + 1e-5).sqrt() * &weight]
        });
        assert_fused(GPU, &["add native_layer_norm"], || {
            let sum = &x + &weight;
            vec![sum.layer_norm([length], Some(&weight), Some(&weight), 1e-5, true), sum]
        });
    }
}

fn fuses_attention_weights() {
    for length in [64, 49] {
        // Some weights are zero, and some are subnormal.
        let scores = normal(&[2, 3, length, length], Kind::BFloat16, GPU) * 200.0;
        let mask = scores.get(0).get(0).full_like(f64::NEG_INFINITY).triu(1);
        assert_fused(GPU, &["div add to_copy softmax to_copy"], || {
            let weights = (&scores / 8.0 + &mask).softmax(-1, Kind::Float);
            vec![weights.to_kind(Kind::BFloat16), weights]
        });
    }
}

fn stores_what_the_backward_ops_need() {
    let [x, weight] = [&[30, 64][..], &[64]].map(|size| floats(size, GPU).set_requires_grad(true));
    let gradient = floats(&[30, 64], GPU);
    let groups =
        ["mul native_layer_norm", "mul softmax mul", "flip mul softmax_backward_data mul flip"];
    fuse_on(GPU);
    let step = || {
        let normed = (&x * 2.0).layer_norm([64], Some(&weight), Some(&weight), 1e-5, true);
        let loss = ((normed.cumsum(0, None) * 3.0).softmax(-1, None) * &gradient).cumsum(0, None);
        Tensor::run_backward(&[loss.get(29).get(3)], &[&x, &weight], false, false)
    };
    warm_up(step);
    let (gradients, found) = groups_of(|| tk::fuse(step).unwrap());
    assert!(groups.iter().all(|group| found.contains(&(*group).to_owned())), "{found:?}");
    gradients.iter().zip(step()).for_each(|(ours, eager)| assert_same_bits(ours, &eager, &found));
}

fn takes_over_a_large_lone_norm() {
    for (rows, groups) in [(20_000, &["native_layer_norm"][..]), (20, &[])] {
        let x = normal(&[rows, 96], Kind::Half, GPU);
        assert_fused(GPU, groups, || vec![x.layer_norm([96], None::<Tensor>, None, 1e-5, true)]);
    }
}

fn leaves_an_unknown_order_to_aten() {
    let x = floats(&[1 << 20], GPU);
    assert_fused(GPU, &["neg abs"], || vec![x.neg().abs().sum(None)]);
    assert_fused(GPU, &["neg abs"], || {
        let unaligned = x.neg().abs().narrow(0, 1, 1024).view([16, 64]);
        vec![unaligned.layer_norm([64], None::<Tensor>, None, 1e-5, true)]
    });
}

/// Rounding to 16 bits hides the order from all but one of 65,536 ordinary sums.
fn tells_two_orders_apart() {
    let child = || {
        fuse_on(GPU);
        plant(|source| source.replace("Order<32, 32,", "Order<32, 16,"));
        let x = normal(&[16, 512], Kind::BFloat16, GPU);
        let sums = || copied(&x).neg().sum_dim_intlist(-1, false, None);
        assert_eq!(groups_once_warm(sums), ["to_copy neg"]);
        assert_eq!(
            groups_once_warm(|| copied(&x).neg().softmax(-1, Kind::Float)),
            ["to_copy neg to_copy"]
        );
        let x = x.repeat([64, 1]);
        assert_eq!(groups_once_warm(|| copied(&x).abs().softmax(-1, None)), ["to_copy abs"]);
        assert_eq!(tk::fuse_stats().dropped_kernels.len(), 3);
    };
    in_new_process(child, assert_success);
}

fn keeps_atomics_out_of_deterministic_mode() {
    let child = || {
        let (x, to) = (floats(&[3000, 8], GPU), Tensor::randint(5, [3000], (Kind::Int64, GPU)));
        set_deterministic(true);
        assert_fused(GPU, &["neg abs"], || vec![x.zeros_like().index_add_(0, &to, &x.neg().abs())]);
    };
    in_new_process(child, assert_success);
}

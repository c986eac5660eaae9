//! Which kernels known programs become.

use super::*;
use crate::ways::floats;

on_each_device!(
    fuses_a_chain,
    wraps_the_least_integer_for_the_next_op,
    fuses_rotary_positions,
    fuses_moves,
    fuses_gathers,
    gathers_by_indices_that_were_changed_in_place,
    passes_its_check_with_a_stored_value_that_is_changed_in_place,
    fuses_in_place_and_out_forms,
    reads_any_layout,
    writes_any_view,
    stores_several_results,
    stores_what_a_backward_pass_needs,
    computes_a_broadcast_operand_once,
    cuts_what_is_too_large_for_a_kernel,
    serves_many_sizes_and_numbers_with_one_kernel,
    fuses_large_ops_in_their_first_call,
    keeps_a_chain_whole_that_grows_large,
    leaves_unfused_what_would_be_slower,
);
on_gpu!(
    fuses_activations_as_they_are_written,
    fuses_batch_norm,
    leaves_batch_norm_of_other_layouts,
    fuses_in_a_graph
);

const HALVES: [Kind; 2] = [Kind::BFloat16, Kind::Half];

fn fuses_a_chain(device: Device) {
    // The last gives a block several tiles.
    for size in [&[][..], &[1], &[7], &[1000, 33], &[3001, 2001]] {
        let (x, y) = (floats(size, device), floats(size, device));
        let chain = || vec![((&x * &y + &x).abs() - &y).to_kind(Kind::Half)];
        assert_fused(device, &["mul add abs sub to_copy"], chain);
    }
}

fn wraps_the_least_integer_for_the_next_op(device: Device) {
    for (kind, bits) in [(Kind::Int8, 8), (Kind::Int16, 16), (Kind::Int, 32), (Kind::Int64, 64)] {
        let x = Tensor::full([64], i64::MIN >> (64 - bits), (kind, device));
        assert_fused(device, &["neg clamp"], || vec![x.neg().clamp(-90, 90)]);
        assert_fused(device, &["neg to_copy clamp"], || vec![copied(&x.neg()).clamp(-90, 90)]);
        assert_fused(device, &["abs lt"], || vec![x.abs().lt(0)]);
        assert_fused(device, &["abs relu sign"], || vec![x.abs().relu().sign()]);
    }
}

fn fuses_rotary_positions(device: Device) {
    for (kind, head) in [(Kind::BFloat16, 64), (Kind::Float, 26)] {
        let x = normal(&[2, 19, 3, head], kind, device).transpose(1, 2);
        let [cos, sin] = [(); 2].map(|()| normal(&[19, head], kind, device));
        assert_fused(device, &["mul neg cat mul add"], || {
            let halves = x.chunk(2, -1);
            vec![&x * &cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * &sin]
        });
    }
}

fn fuses_moves(device: Device) {
    let x = normal(&[3, 14, 14, 16], Kind::BFloat16, device);
    let windows = |t: Tensor| t.view([3, 2, 7, 2, 7, 16]).transpose(2, 3).reshape([-1, 49, 16]);
    assert_fused(device, &["roll clone"], || vec![windows(x.roll([-3, -3], [1, 2]))]);
    assert_fused(device, &["flip neg"], || vec![-x.flip([0, 3])]);
    assert_fused(device, &["neg constant_pad_nd"], || {
        vec![(-&x).constant_pad_nd([3, -2, 0, 0, 1, 1])]
    });
    assert_fused(device, &["neg stack"], || vec![Tensor::stack(&[&x, &-&x, &x], 2)]);
    assert_fused(device, &["slice_backward select_backward"], || {
        let wider = Tensor::slice_backward(&x, [3, 14, 14, 20], 3, -18, 18, 1);
        vec![Tensor::select_backward(&wider, [3, 2, 14, 14, 20], 1, -1)]
    });
    let (empty, wide) = (x.narrow(1, 0, 0), floats(&[3, 5, 14, 16], device));
    assert_fused(device, &["cat abs"], || vec![Tensor::cat(&[&x, &empty, &wide], 1).abs()]);
}

fn fuses_gathers(device: Device) {
    let (table, weights) = (floats(&[50, 24], device), floats(&[70, 1], device));
    let rows = Tensor::randint(50, [70], (Kind::Int64, device));
    assert_fused(device, &["index_select mul"], || vec![table.index_select(0, &rows) * &weights]);
    let tokens = rows.view([7, 10]).tr().to_kind(Kind::Int);
    assert_fused(device, &["embedding neg"], || {
        vec![-Tensor::embedding(&table, &tokens, -1, false, false)]
    });
    let (cache, new) = (floats(&[2, 50, 9, 8], device), floats(&[70, 1, 8], device));
    // Part of a gather leaves some indices unread, so a kernel of its own checks them all.
    assert_fused(device, &["index_select cat", "index_select indices"], || {
        vec![Tensor::cat(&[&cache.index_select(1, &rows).get(1), &new], 1)]
    });
}

/// The check of a group with the first and the last op would make up indices that nothing clamps.
fn gathers_by_indices_that_were_changed_in_place(device: Device) {
    fuse_on(device);
    let (table, ids) = (floats(&[50], device), Tensor::randint(90, [700], (Kind::Int64, device)));
    let look_up = || {
        let mut places = &ids - 20_i64;
        let is_outside = places.lt(0);
        let _ = places.clamp_(0, 49);
        table.index_select(0, &places).masked_fill(&is_outside, 0.0)
    };
    groups_of(|| warm_up(look_up));
    let (result, groups) = groups_of(|| tk::fuse(look_up).unwrap());
    assert_same_bits(&result, &look_up(), &groups);
    assert!(!groups.is_empty());
}

/// Only the sum is worth storing. A check that negated aten's sum too would find a difference.
fn passes_its_check_with_a_stored_value_that_is_changed_in_place(device: Device) {
    fuse_on(device);
    let (x, y) = (floats(&[700], device), floats(&[700], device));
    let negate = || {
        let negated = (&x + &y).neg_();
        [&negated * 3.0, negated.roll([1], [0])]
    };
    groups_of(|| warm_up(negate));
    let (results, groups) = groups_of(|| tk::fuse(negate).unwrap());
    results.iter().zip(&negate()).for_each(|(ours, eager)| assert_same_bits(ours, eager, &groups));
    assert!(!groups.is_empty());
}

fn fuses_in_place_and_out_forms(device: Device) {
    let (x, y) = (floats(&[40, 50], device), floats(&[50], device));
    let target = x.zeros_like().to_kind(Kind::Half);
    assert_fused(device, &["mul add relu"], || vec![(&x * 2.0).g_add_(&y).relu_()]);
    assert_fused(device, &["neg mul"], || vec![(-&x).mul_out(&target, &y)]);
    // tch's `copy` first makes zeros, which nobody reads.
    assert_fused(device, &["copy mul"], || vec![x.copy() * &y]);
}

fn reads_any_layout(device: Device) {
    for kind in [Kind::Float, Kind::BFloat16, Kind::Uint8, Kind::Int64] {
        let base = (floats(&[301, 603], device) * 50.0).abs().to_kind(kind);
        let views = [
            base.narrow(1, 1, 301),
            base.narrow(1, 0, 301).tr(),
            base.slice(1, 1, None, 2),
            base.view([-1]).narrow(0, 3, 301 * 301).view([301, 301]),
            base.select(1, 5).unsqueeze(1),
        ];
        let dense = views[0].contiguous();
        for view in views {
            assert_fused(device, &["maximum minimum"], || {
                vec![dense.maximum(&view).minimum(&dense.get(0))]
            });
        }
    }
}

fn writes_any_view(device: Device) {
    for kind in [Kind::Float, Kind::Half] {
        let x = normal(&[64, 64], kind, device);
        type Part = fn(&Tensor) -> Tensor;
        let parts: [Part; 3] =
            [|t| t.narrow(1, 64, 64), |t| t.narrow(1, 3, 64).tr(), |t| t.slice(1, 1, 129, 2)];
        for part in parts {
            let whole = normal(&[64, 136], kind, device);
            let expected = whole.copy();
            part(&expected).copy_(&-&x);
            assert_fused(device, &["neg copy"], || {
                drop(part(&whole).f_copy_(&-&x));
                Vec::new()
            });
            assert_same_bits(&whole, &expected, kind);
        }
    }
}

fn stores_several_results(device: Device) {
    let (x, y) = (floats(&[100, 9], device), floats(&[100, 9], device));
    assert_fused(device, &["mul add neg gt"], || {
        let product = &x * &y;
        vec![&product + &x, -&product, product.gt(0.0)]
    });
}

fn stores_what_a_backward_pass_needs(device: Device) {
    let [x, w] = [(); 2].map(|()| floats(&[64, 8], device).set_requires_grad(true));
    assert_fused(device, &["mul mul threshold_backward mul mul add", "mul relu mul"], || {
        let loss = ((&x * &w).relu() * &x).sum_dim_intlist(0, false, None).sum(None);
        Tensor::run_backward(&[loss], &[&x, &w], false, false)
    });
}

fn computes_a_broadcast_operand_once(device: Device) {
    let (x, row) = (floats(&[100, 64], device), floats(&[64], device));
    assert_fused(device, &["add neg", "mul abs"], || vec![-(&x + (&row * &row).abs())]);
}

fn cuts_what_is_too_large_for_a_kernel(device: Device) {
    let many = Vec::from_iter((0..20).map(|_| floats(&[33], device)));
    fuse_on(device);
    type Program<'a> = &'a dyn Fn() -> Tensor;
    let programs: [Program; 3] = [
        &|| many.iter().fold(many[0].neg(), |sum, each| sum + each),
        &|| Tensor::cat(&many, 0).neg().abs(),
        &|| (1..20).fold(many[0].neg(), |sum, shift| &sum + sum.roll([shift], [0])),
    ];
    for program in programs {
        warm_up(program);
        let (result, groups) = groups_of(|| tk::fuse(program).unwrap());
        assert_same_bits(&result, &program(), &groups);
        assert!((1..=10).contains(&groups.len()), "{groups:?}");
    }
}

fn serves_many_sizes_and_numbers_with_one_kernel(device: Device) {
    let step = |length: i64| {
        let (cache, new) = (floats(&[2, 4, length, 16], device), floats(&[2, 4, 1, 16], device));
        let temperature = 1.0 + length as f64 / 8.0;
        assert_fused(device, &["mul cat"], || {
            vec![Tensor::cat(&[&cache, &(&new * temperature)], 2)]
        });
        tk::fuse_stats().kernels
    };
    let kernels = step(5);
    for length in (6..20).chain([64, 777]) {
        assert_eq!(step(length), kernels, "{length}");
    }
}

fn fuses_large_ops_in_their_first_call(device: Device) {
    fuse_on(device);
    let layers = |length| {
        let x = floats(&[length], device);
        let call = || (0..3).fold(x.shallow_clone(), |x, _| (x.abs().neg() * 0.5).cumsum(0, None));
        (groups_of(|| tk::fuse(call).unwrap()).1, tk::wait_for_kernels()).0
    };
    layers(1 << 23);
    assert_eq!(layers((1 << 23) + 8), ["abs neg mul"; 2]);
}

/// A large op starts a plan of its own, also where autograd might save what comes before it.
fn keeps_a_chain_whole_that_grows_large(device: Device) {
    let x = normal(&[3, 3 << 20], Kind::BFloat16, device).set_requires_grad(true);
    assert_fused(device, &["neg to_copy neg"], || {
        vec![x.cumsum(0, None).neg().to_kind(Kind::Float).neg()]
    });
}

fn leaves_unfused_what_would_be_slower(device: Device) {
    let [cache, new] = [382, 1].map(|length| normal(&[8, 6, length, 64], Kind::Half, device));
    let beams = Tensor::randperm(8, (Kind::Int64, device));
    assert_fused(device, &[], || {
        vec![Tensor::cat(&[cache.index_select(0, &beams).transpose(2, 3), new.transpose(2, 3)], 3)]
    });
}

fn fuses_activations_as_they_are_written() {
    for kind in HALVES.into_iter().chain([Kind::Float]) {
        let [x, y] = [(); 2].map(|()| normal(&[1000, 1001], kind, GPU) * 3.0);
        assert_fused(GPU, &["mul div erf add mul"], || {
            vec![&x * 0.5 * ((&x / 2f64.sqrt()).erf() + 1.0)]
        });
        assert_fused(GPU, &["mul pow mul add mul tanh add mul"], || {
            vec![&x * 0.5 * (((x.pow_tensor_scalar(3.0) * 0.044715 + &x) * 0.79788).tanh() + 1.0)]
        });
        assert_fused(GPU, &["silu mul"], || vec![x.silu() * &y]);
    }
}

fn fuses_batch_norm() {
    use Kind::{BFloat16, Float, Half};
    for (kind, statistics) in [(Float, Float), (Half, Float), (Half, Half), (BFloat16, BFloat16)] {
        let [weight, bias, mean, variance] = [(); 4].map(|()| normal(&[24], statistics, GPU).abs());
        let images = [
            normal(&[5, 24, 8, 8], kind, GPU),
            normal(&[5, 7, 7, 24], kind, GPU).permute([0, 3, 1, 2]),
        ];
        for x in images.iter().chain([&images[1].contiguous()]) {
            let group = if statistics == Float {
                "cudnn_batch_norm relu"
            } else {
                "native_batch_norm relu"
            };
            assert_fused(GPU, &[group], || {
                let [weight, bias, mean, variance] = [&weight, &bias, &mean, &variance].map(Some);
                vec![x.batch_norm(weight, bias, mean, variance, false, 0.1, 1e-5, true).relu()]
            });
        }
    }
}

/// aten has another formula for them, and they would share the kernel of a usual layout.
fn leaves_batch_norm_of_other_layouts() {
    let statistics = floats(&[64, 2], GPU).abs();
    let (strided, dense) = (statistics.select(1, 0), statistics.select(1, 1).contiguous());
    let normalize = |x: &Tensor, weight: &Tensor| {
        let [weight, other] = [weight, &dense].map(Some);
        vec![x.native_batch_norm(weight, other, other, other, false, 0.1, 1e-5).0.relu()]
    };
    let x = floats(&[4096, 64], GPU);
    assert_fused(GPU, &["native_batch_norm relu"], || normalize(&x, &dense));
    assert_fused(GPU, &[], || normalize(&x.view([8, 512, 64]).transpose(1, 2), &dense));
    assert_fused(GPU, &[], || normalize(&x, &strided));
    for order in [[0, 3, 2, 1], [0, 1, 3, 2]] {
        assert_fused(GPU, &[], || normalize(&x.view([1, 64, 64, 64]).permute(order), &dense));
    }
}

fn fuses_in_a_graph() {
    fuse_on(GPU);
    let (mut x, weight) = (floats(&[64, 64], GPU), floats(&[64, 64], GPU).set_requires_grad(true));
    let input = x.shallow_clone();
    let step = || {
        let loss = ((input.mm(&weight) * 0.5).tanh() + &input).mm(&weight).square().sum(None);
        (Tensor::run_backward(&[&loss], &[&weight], false, false).remove(0), loss.detach())
    };
    warm_up(step);
    let ((mut graph, (gradient, loss)), groups) =
        groups_of(|| Graph::capture(GPU, || tk::fuse(step)).unwrap());
    assert!(groups.contains(&"mul tanh add".to_owned()), "{groups:?}");
    for replay in 0..3 {
        let _ = x.normal_(0.0, 1.0);
        graph.replay().unwrap();
        let expected = step();
        assert_same_bits(&gradient, &expected.0, replay);
        assert_same_bits(&loss, &expected.1, replay);
    }
}

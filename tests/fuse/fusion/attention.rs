//! Attention as programs write it. The CPU cannot run its kernel, so there the tests look at what the
//! compiler asks for, and at the results of the ops that run in its place.

use Kind::{BFloat16, Float, Half};

use super::sources::{keep, sources_of};
use super::trust::{groups_once_warm, plant};
use super::*;

on_each_device!(
    takes_a_decoder_with_repeated_keys,
    takes_an_encoder_with_padding,
    takes_windows_with_a_bias,
    takes_boolean_masks_and_ops_on_the_weights,
    takes_unequal_lengths_and_sizes,
    stores_factors_that_it_cannot_read_where_they_lie,
    leaves_wanted_scores_and_weights_to_three_kernels,
    leaves_other_forms_to_three_kernels,
    reads_its_factors_before_they_change,
);
on_gpu!(
    every_length_has_the_bits_of_cublas,
    every_head_size_has_the_bits_of_cublas,
    counts_what_the_mask_hides,
    takes_no_memory_for_held_scores,
    drops_a_kernel_that_differs,
    runs_in_a_graph,
    is_fused_once_it_may_wait,
);

/// Asserts eager code's bits in each call. Returns the groups that have matmuls, like `bmm softmax bmm`.
fn attention_in(device: Device, f: impl Fn() -> Vec<Tensor>) -> Vec<String> {
    fuse_on(device);
    let (eager, dropped) = (f(), tk::fuse_stats().dropped_kernels);
    let call = || {
        let results = tk::fuse(&f).unwrap();
        tk::wait_for_kernels();
        for (at, (ours, eager)) in results.iter().zip(&eager).enumerate() {
            assert_same_bits(&ours.detach(), &eager.detach(), at);
        }
    };
    let asked = sources_of(keep, || (0..2 * WARM_UP_CALLS).for_each(|_| call()));
    let label = |source: &String| source.lines().next().unwrap().replace("// fused(", "");
    let groups = match device {
        CPU => asked.iter().map(|source| label(source).replace([',', ')'], "")).collect(),
        _ => groups_of(call).1,
    };
    assert_eq!(tk::fuse_stats().dropped_kernels, dropped);
    groups.into_iter().filter(|group| group.contains("bmm")).collect()
}

/// As a projection leaves them: `[batch, heads, length, size]`, with the heads of a token together.
fn heads([batch, heads, length, size]: [i64; 4], kind: Kind, device: Device) -> Tensor {
    normal(&[batch, length, heads, size], kind, device).transpose(1, 2)
}

fn scores(queries: &Tensor, keys: &Tensor) -> Tensor {
    queries.matmul(&keys.transpose(-1, -2))
}

fn plain(queries: &Tensor, keys: &Tensor, values: &Tensor) -> Tensor {
    (scores(queries, keys) / 8.0).softmax(-1, None).matmul(values)
}

fn causal_mask(length: i64, kind: Kind, device: Device) -> Tensor {
    Tensor::full([length, length], f64::NEG_INFINITY, (kind, device)).triu(1)
}

fn takes_a_decoder_with_repeated_keys(device: Device) {
    let queries = heads([2, 4, 136, 64], BFloat16, device);
    let [keys, values] = [(); 2].map(|()| heads([2, 2, 136, 64], BFloat16, device));
    let repeated = |t: &Tensor| t.unsqueeze(2).expand([-1, -1, 2, -1, -1], false).flatten(1, 2);
    let mask = causal_mask(136, BFloat16, device);
    let groups = attention_in(device, || {
        let (keys, values) = (repeated(&keys), repeated(&values));
        let weights = (scores(&queries, &keys) / 8.0 + &mask).softmax(-1, Float).to_kind(BFloat16);
        vec![weights.matmul(&values).transpose(1, 2).flatten(2, 3)]
    });
    assert_eq!(groups, ["clone clone clone bmm div add to_copy softmax to_copy bmm clone"]);
}

fn takes_an_encoder_with_padding(device: Device) {
    let [queries, keys, values] = [(); 3].map(|()| heads([3, 2, 96, 32], Half, device));
    let lengths = on(device, &[96_i64, 70, 1]).view([3, 1, 1, 1]);
    let mask = Tensor::arange(96, (Kind::Int64, device)).ge_tensor(&lengths).to_kind(Half) * -1e4;
    let groups = attention_in(device, || {
        vec![(scores(&queries, &keys) + &mask).softmax(-1, None).matmul(&values)]
    });
    assert_eq!(groups, ["clone clone bmm add softmax clone bmm"]);
}

fn takes_windows_with_a_bias(device: Device) {
    let parts = normal(&[8, 49, 3, 3, 32], BFloat16, device);
    let [queries, keys, values] = [0, 1, 2].map(|part| parts.select(2, part).transpose(1, 2));
    let [bias, mask] = [&[3, 49, 49][..], &[4, 1, 49, 49]].map(|it| normal(it, BFloat16, device));
    let groups = attention_in(device, || {
        let scores = (scores(&(&queries * 0.18), &keys) + &bias).unflatten(0, [-1, 4]) + &mask;
        vec![scores.flatten(0, 1).softmax(-1, None).matmul(&values).transpose(1, 2).flatten(2, 3)]
    });
    assert_eq!(groups, ["clone clone bmm add add softmax clone bmm clone"]);
}

fn takes_boolean_masks_and_ops_on_the_weights(device: Device) {
    let [queries, keys, values] = [(); 3].map(|()| normal(&[4, 200, 40], Half, device));
    let (is_future, extra) =
        (causal_mask(200, Float, device).isinf(), normal(&[200], Half, device));
    let groups = attention_in(device, || {
        let weights = scores(&queries, &keys).masked_fill(&is_future, -1e4).softmax(-1, None);
        // A hidden key gets a weight too.
        vec![(weights + &extra).matmul(&values)]
    });
    assert!(matches!(&groups[..], [it] if it.ends_with("softmax add bmm")), "{groups:?}");
}

fn takes_unequal_lengths_and_sizes(device: Device) {
    for [queries, keys, key_size, value_size] in [[300, 72, 40, 128], [23, 264, 96, 24]] {
        let [q, k, v] = [[queries, key_size], [keys, key_size], [keys, value_size]]
            .map(|[length, size]| normal(&[12, length, size], BFloat16, device));
        let groups = attention_in(device, || vec![plain(&q, &k, &v).neg()]);
        assert_eq!(groups, ["bmm div softmax bmm"]);
    }
}

fn stores_factors_that_it_cannot_read_where_they_lie(device: Device) {
    let x = normal(&[4, 64, 64], Half, device);
    let unaligned = normal(&[4, 64, 66], Half, device).narrow(2, 1, 64);
    let groups = attention_in(device, || {
        let mixed = plain(&unaligned.contiguous(), &x.neg(), &x.transpose(1, 2).contiguous());
        vec![mixed.transpose(1, 2).contiguous()]
    });
    assert_eq!(groups, ["bmm div softmax bmm"]);
}

fn leaves_wanted_scores_and_weights_to_three_kernels(device: Device) {
    let x = normal(&[4, 64, 32], BFloat16, device);
    for wanted in [0, 1] {
        let groups = attention_in(device, || {
            let scores = scores(&x, &x);
            let weights = (&scores / 8.0).softmax(-1, None);
            vec![weights.matmul(&x), [scores, weights][wanted].shallow_clone()]
        });
        assert_eq!(groups, [""; 0]);
    }
    let trained = x.copy().set_requires_grad(true);
    let groups = attention_in(device, || {
        Tensor::run_backward(&[plain(&trained, &x, &trained).sum(None)], &[&trained], false, false)
    });
    assert_eq!(groups, [""; 0]);
}

fn leaves_other_forms_to_three_kernels(device: Device) {
    let [x, wide, long] =
        [[4, 64, 64], [1, 64, 256], [1, 1100, 32]].map(|it| normal(&it, Half, device));
    let (floats, narrow) = (x.to_kind(Float), x.narrow(2, 0, 26).contiguous());
    let forms: [&dyn Fn() -> Tensor; 10] = [
        &|| plain(&floats, &floats, &floats),
        &|| plain(&narrow, &narrow, &narrow),
        &|| plain(&wide, &wide, &wide),
        &|| plain(&long, &long, &long),
        &|| plain(&x, &x.transpose(1, 2), &x),
        &|| plain(&x, &x, &x.narrow(0, 0, 1).narrow(1, 0, 1).narrow(2, 0, 1).expand_as(&x)),
        &|| (scores(&x, &x) / 8.0).softmax(1, None).matmul(&x),
        &|| (scores(&x, &x) / 8.0).softmax(-1, None).transpose(1, 2).matmul(&x),
        &|| (scores(&x, &x).flip(0) / 8.0).softmax(-1, None).matmul(&x),
        &|| (scores(&x, &x) + scores(&x, &-&x)).softmax(-1, None).matmul(&x),
    ];
    for (at, form) in forms.iter().enumerate() {
        assert_eq!(attention_in(device, || vec![form()]), [""; 0], "{at}");
    }
}

fn reads_its_factors_before_they_change(device: Device) {
    let x = heads([2, 2, 64, 32], Half, device);
    for changed in 0..3 {
        attention_in(device, || {
            let mut factors = [(); 3].map(|()| x.transpose(1, 2).cumsum(1, None).transpose(1, 2));
            let weights = (scores(&factors[0], &factors[1]) / 64.0).softmax(-1, None);
            let values = factors[2].contiguous();
            let _ = factors[changed].neg_();
            vec![weights.matmul(&values), factors[changed].shallow_clone()]
        });
    }
}

/// Its first batches have equal weights and values that cancel, which shows the order of their sums.
fn telling_factors(length: i64, size: i64, kind: Kind) -> [Tensor; 3] {
    let [queries, keys, values] = [(); 3].map(|()| normal(&[12, length, size], kind, GPU));
    let large = values.abs().gt(2.0) * values.sign() * 30_000.0;
    let _ = queries.narrow(0, 0, 6).zero_();
    values.narrow(0, 0, 6).copy_(&(large + &values / 64.0).narrow(0, 0, 6));
    [queries, keys, values]
}

/// The lengths and sizes that stay three kernels. All have eager code's bits.
fn unfused_among(shapes: impl Iterator<Item = [i64; 2]>, kind: Kind) -> Vec<[i64; 2]> {
    fuse_on(GPU);
    let before = tk::fuse_stats();
    let cases = Vec::from_iter(shapes.map(|it| (it, telling_factors(it[0], it[1], kind))));
    let run = |[q, k, v]: &[Tensor; 3]| tk::fuse(|| plain(q, k, v)).unwrap();
    cases.iter().for_each(|case| (1..WARM_UP_CALLS).for_each(|_| drop(run(&case.1))));
    tk::wait_for_kernels();
    let unfused = cases.iter().filter_map(|(shape, factors @ [q, k, v])| {
        let (result, groups) = groups_while(|| run(factors));
        assert_same_bits(&result, &plain(q, k, v), shape);
        (groups != ["bmm div softmax bmm"]).then_some(*shape)
    });
    let (unfused, after) = (unfused.collect(), tk::fuse_stats());
    assert_eq!(after.dropped_kernels, before.dropped_kernels);
    assert_eq!(after.failed_kernels, before.failed_kernels, "{}", tk::diagnose());
    unfused
}

fn every_length_has_the_bits_of_cublas() {
    let lengths = || (17..=260).chain([333, 384, 511, 512, 520, 577, 770, 1000, 1023, 1024]);
    let unfused = unfused_among(lengths().map(|length| [length, 64]), BFloat16);
    // For unaligned rows cuBLAS has some kernels whose order we do not know.
    assert!(unfused.iter().all(|[length, _]| length % 8 != 0), "{unfused:?}");
    assert!(unfused.len() < lengths().count() / 10, "{unfused:?}");
}

fn every_head_size_has_the_bits_of_cublas() {
    let sizes = (24..=128).step_by(8).map(|size| [if size % 16 == 0 { 104 } else { 56 }, size]);
    assert_eq!(unfused_among(sizes.chain([[1024, 128], [197, 32], [77, 128]]), Half), [[0; 2]; 0]);
}

fn counts_what_the_mask_hides() {
    let [queries, keys, values] = [(); 3].map(|()| normal(&[8, 512, 32], BFloat16, GPU));
    let mask = causal_mask(512, BFloat16, GPU);
    for (batch, hard) in [f64::NAN, f64::INFINITY].into_iter().enumerate() {
        for (at, factor) in [&queries, &keys, &values].into_iter().enumerate() {
            let _ = factor.get((3 * batch + at) as i64).get(500).get(3).fill_(hard);
        }
    }
    // One row sees nothing, and one has weights near underflow.
    let _ = (mask.get(7).fill_(f64::NEG_INFINITY), mask.get(9).slice(0, 1, None, 1).fill_(-95.0));
    let groups = attention_in(GPU, || {
        vec![(scores(&queries, &keys) + &mask).softmax(-1, None).matmul(&values)]
    });
    assert_eq!(groups, ["bmm add softmax bmm"]);
}

fn takes_no_memory_for_held_scores() {
    // The matmul is a large op, or only the ops in f32 are.
    for batch in [64, 12] {
        let x = normal(&[batch, 1024, 64], BFloat16, GPU);
        let attend = || {
            let scores = scores(&x, &x) / 8.0;
            let weights = scores.softmax(-1, Float).to_kind(BFloat16);
            vec![weights.matmul(&x).cumsum(0, None)]
        };
        assert_eq!(attention_in(GPU, attend), ["bmm div to_copy softmax to_copy bmm"]);
        tk::memory::reset_peak(GPU).unwrap();
        let before = tk::memory::allocated(GPU).unwrap();
        drop(tk::fuse(attend).unwrap());
        assert!(tk::memory::peak(GPU).unwrap() - before < 4 * 2 * x.numel() as u64);
    }
}

fn drops_a_kernel_that_differs() {
    let child = || {
        fuse_on(GPU);
        plant(|source| source.replace("= score[k]", "= Bf16::of(score[k] * 1.01f)"));
        let x = normal(&[4, 64, 32], BFloat16, GPU) / 4.0;
        assert_eq!(groups_once_warm(|| plain(&x, &x, &x)), ["div softmax"]);
        assert_eq!(tk::fuse_stats().dropped_kernels.len(), 1);
    };
    in_new_process(child, assert_success);
}

fn runs_in_a_graph() {
    let mut x = normal(&[4, 600, 64], Half, GPU);
    fuse_on(GPU);
    warm_up(|| plain(&x, &x, &x));
    let (captured, groups) =
        groups_of(|| tk::Graph::capture(GPU, || tk::fuse(|| plain(&x, &x, &x))).unwrap());
    assert!(groups.contains(&"bmm div softmax bmm".to_owned()), "{groups:?}");
    let (mut graph, result) = captured;
    x.copy_(&x.randn_like());
    graph.replay().unwrap();
    assert_same_bits(&result, &plain(&x, &x, &x), "a replay");
}

fn is_fused_once_it_may_wait() {
    let child = || {
        let x = normal(&[4, 64, 32], Half, GPU);
        fuse_on(GPU);
        tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
        warm_up(|| plain(&x, &x, &x));
        tk::set_sync_debug_mode(tk::SyncDebugMode::Off);
        assert_eq!(groups_once_warm(|| plain(&x, &x, &x)), ["bmm div softmax bmm"]);
    };
    in_new_process(child, assert_success);
}

#[test]
#[cfg(with_kernels)]
fn compiles_for_the_oldest_and_the_newest_gpu() {
    use super::sources::{assert_all_compile, uncompiled_sources_of};
    let _turn = take_turn();
    let mut sources = uncompiled_sources_of(|| {
        for (size, kind) in [([2, 49, 32], BFloat16), ([1, 512, 128], Half), ([1, 1024, 40], Half)]
        {
            let x = normal(&size, kind, CPU);
            warm_up(|| plain(&x, &x, &x));
        }
    });
    sources.retain(|source| source.contains("Attention<"));
    assert_eq!(sources.len(), 3);
    assert_all_compile(&sources, 80);
    assert!(sources.iter().all(|source| tk::testing::compile_for_gpu(source, 90).is_ok()));
}

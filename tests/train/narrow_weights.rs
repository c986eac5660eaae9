//! bf16 and f16 weights, which are rounded at random.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_each_device!(
    follows_updates_under_the_last_place,
    rounds_to_a_neighbour_once_a_step,
    keeps_what_needs_no_rounding,
    rounds_no_finite_weight_to_infinity,
);

const KINDS: [Kind; 2] = [Kind::BFloat16, Kind::Half];

/// A weight for the kernels, and one with gaps for aten's ops.
fn pair(values: &Tensor, kind: Kind, device: Device) -> Model {
    let dense = values.to(device).to_kind(kind);
    Model::of(device, [dense.copy(), Tensor::stack(&[&dense, &dense], 1).select(1, 0)])
}

fn follows_updates_under_the_last_place(device: Device) {
    let sgd = Config::Sgd(nn::Sgd::default());
    let cases = [
        (Config::Adam(nn::Adam::default()), Kind::BFloat16, 1.0, 1e-3),
        (sgd, Kind::BFloat16, -1.0, 1e-3),
        (sgd, Kind::Half, 1.0, 1e-4),
        // Among the subnormal numbers, and through zero.
        (sgd, Kind::Half, 2_f64.powi(-20), 5e-9),
    ];
    for (config, kind, start, lr) in cases {
        let model = pair(&Tensor::full([4096], start, (Kind::Float, CPU)), kind, device);
        let optimizer = config.ours(&model);
        optimizer.set_lr(lr).unwrap();
        model.weights().iter().for_each(|weight| weight.sum(None).backward());
        (0..500).for_each(|_| optimizer.step().unwrap());
        for weight in model.weights() {
            let moved = (start - weight.detach().to_kind(Kind::Double)) / (500.0 * lr);
            let (mean, spread) =
                (moved.mean(None).double_value(&[]), moved.std(true).double_value(&[]));
            assert!((mean - 1.0).abs() < 0.02, "{config:?} {kind:?}: {mean} of the way");
            assert!(spread < 0.2, "{config:?} {kind:?}: some weights lag, by {spread}");
        }
    }
}

fn rounds_to_a_neighbour_once_a_step(device: Device) {
    for (config, kind) in Config::each_kernel().into_iter().flat_map(|c| KINDS.map(|k| (c, k))) {
        let ours = pair(&noise(&[8193], 1), kind, device);
        let wide =
            Model::of(device, ours.weights().iter().map(|w| w.detach().to_kind(Kind::Float)));
        let (optimizer, reference) = (config.ours(&ours), config.ours(&wide));
        for step in 0..10 {
            optimizer.backward_step(&ours.loss(step)).unwrap();
            reference.backward_step(&wide.loss(step)).unwrap();
            for (rounded, exact) in ours.weights().iter().zip(wide.weights()) {
                let (rounded, mut exact) = (rounded.detach(), exact.detach());
                let magnitude = |t: &Tensor| t.abs().view_dtype(Kind::Int16);
                let nearest = exact.to_kind(kind);
                let is_beyond = (&rounded - &exact) * (&nearest - &exact);
                let apart = (magnitude(&rounded) - magnitude(&nearest)).abs();
                let is_neighbour =
                    apart.eq(0).logical_or(&apart.eq(1).logical_and(&is_beyond.le(0)));
                // aten's ops round in other places than the kernel, which shows where terms cancel.
                let is_near = (&rounded - &exact).abs().le(1e-7);
                assert!(
                    bool::try_from(is_neighbour.logical_or(&is_near).all()).unwrap(),
                    "{config:?}"
                );
                exact.copy_(&rounded);
            }
        }
    }
}

fn keeps_what_needs_no_rounding(device: Device) {
    let every_number = Tensor::arange(1 << 16, (Kind::Int, CPU)).to_kind(Kind::Int16);
    for kind in KINDS {
        let model = pair(&every_number.view_dtype(kind), kind, device);
        let before = model.all_weights();
        let optimizer = Config::Sgd(nn::Sgd::default()).ours(&model);
        model.weights().iter().for_each(|weight| (weight * 0.0).sum(None).backward());
        (0..5).for_each(|_| optimizer.step().unwrap());
        let [after, before] = [model.all_weights(), before].map(|t| t.masked_fill(&t.isnan(), 0.3));
        assert_same_bits(&after, &before, kind);
    }
}

fn rounds_no_finite_weight_to_infinity(device: Device) {
    let model = pair(&Tensor::full([4096], -65504.0, (Kind::Float, CPU)), Kind::Half, device);
    let optimizer = Optimizer::new(nn::Sgd::default(), &model.0, 8.0).unwrap();
    model.weights().iter().for_each(|weight| weight.sum(None).backward());
    optimizer.step().unwrap();
    assert_eq!(values::<f64>(&model.all_weights()), [-65504.0; 8192]);
}

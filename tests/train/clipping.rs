//! Clipping by value and by norm, alone and within a step.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_each_device!(
    clips_as_tch_does,
    gives_the_same_bits_within_a_step,
    takes_one_norm_wherever_the_gradients_lie,
    takes_the_norm_of_f16_in_f32,
    clips_nan_and_infinity_as_tch_does,
);

fn with_gradients(device: Device, kind: Kind) -> Model {
    let mut model = Model::new(device);
    model.0.set_kind(kind);
    model.loss(1).backward();
    model
}

fn clips_as_tch_does(device: Device) {
    let config = Config::Sgd(nn::Sgd::default());
    for kind in [Kind::Float, Kind::Double] {
        for max in [0.0, 0.3, 20.0, 1e6, 1e300, f64::INFINITY] {
            let [ours, theirs] = [(); 2].map(|()| with_gradients(device, kind));
            let (optimizer, stock) = (config.ours(&ours), config.stock(&theirs));
            let (weights, exact) = (ours.all_weights(), ours.all_gradients().norm());

            optimizer.clip_grad_norm(max).unwrap();
            let norm = optimizer.grad_norm().unwrap();
            stock.clip_grad_norm(max);
            assert_eq!((norm.size(), norm.kind(), norm.device()), (vec![], Kind::Float, device));
            assert_within(&norm.to(CPU), &exact, 1e-6, "the norm");
            assert_within(&ours.all_gradients(), &theirs.all_gradients(), 1e-6, (kind, max));

            optimizer.clip_grad_value(max / 100.0).unwrap();
            stock.clip_grad_value(max.min(1e30) / 100.0);
            assert_within(&ours.all_gradients(), &theirs.all_gradients(), 1e-6, (kind, max));
            assert_same_bits(&ours.all_weights(), &weights, "the weights");
        }
    }
}

fn gives_the_same_bits_within_a_step(device: Device) {
    for config in Config::each_kernel() {
        for kind in [Kind::Float, Kind::BFloat16, Kind::Half] {
            let [within, apart] = [(); 2].map(|()| with_gradients(device, kind));
            let (fused, in_turn) = (config.ours(&within), config.ours(&apart));
            served(device, || fused.step_clip_norm(7.0));
            served(device, || in_turn.clip_grad_norm(7.0));
            assert_eq!(norm_of(&fused), norm_of(&in_turn));
            in_turn.step().unwrap();
            assert_same_bits(&within.all_gradients(), &apart.all_gradients(), (config, kind));

            fused.backward_step_clip(&within.loss(2), 0.3).unwrap();
            in_turn.zero_grad().unwrap();
            apart.loss(2).backward();
            served(device, || in_turn.clip_grad_value(0.3));
            in_turn.step().unwrap();
            assert_same_bits(&within.all_gradients(), &apart.all_gradients(), (config, kind));
            assert_same_bits(&within.all_weights(), &apart.all_weights(), (config, kind));
        }
    }
}

fn takes_one_norm_wherever_the_gradients_lie(device: Device) {
    const LENGTH: i64 = 5_000_011;
    let slope = Tensor::randn([LENGTH], (Kind::Float, device));
    let model = Model::of(device, [slope.zeros_like()]);
    let optimizer = Optimizer::new(nn::Sgd::default(), &model.0, 0.1).unwrap();
    model.weights()[0].sum(None).backward();
    let norms = Vec::from_iter((0..12).map(|offset| {
        let mut gradient =
            Tensor::empty([LENGTH + 12], (Kind::Float, device)).narrow(0, offset, LENGTH);
        gradient.copy_(&slope);
        model.weights()[0].grad().set_data(&gradient);
        optimizer.clip_grad_norm(f64::INFINITY).unwrap();
        norm_of(&optimizer)
    }));
    assert!(norms.iter().all(|&norm| norm == norms[0]), "{norms:?}");
    // aten's sum on the CPU is the less exact one.
    let tolerance = if device.is_cuda() { 1e-6 } else { 1e-3 };
    let exact = slope.to_kind(Kind::Double).norm().double_value(&[]);
    assert!((norms[0] / exact - 1.0).abs() < tolerance, "{} for {exact}", norms[0]);
}

fn takes_the_norm_of_f16_in_f32(device: Device) {
    let model = Model::of(device, [Tensor::zeros([100], (Kind::Half, device))]);
    let optimizer = Optimizer::new(nn::Sgd::default(), &model.0, 1.0).unwrap();
    let loss = (&model.weights()[0] * 32768.0_f64).sum(None);
    optimizer.backward_step_clip_norm(&loss, 5.0).unwrap();
    assert_eq!(norm_of(&optimizer), 327_680.0);
    assert_eq!(values::<f64>(&model.all_weights()), [-0.5; 100]);
}

fn clips_nan_and_infinity_as_tch_does(device: Device) {
    let config = Config::Sgd(nn::Sgd::default());
    for kind in [Kind::Float, Kind::Double] {
        for odd in [f64::NAN, f64::INFINITY] {
            let [ours, theirs] = [(); 2].map(|()| {
                let model = with_gradients(device, kind);
                let _ = model.weights()[1].grad().fill_(odd);
                model
            });
            let (optimizer, stock) = (config.ours(&ours), config.stock(&theirs));
            optimizer.clip_grad_norm(1.0).unwrap();
            assert!(!norm_of(&optimizer).is_finite());
            optimizer.clip_grad_value(0.5).unwrap();
            stock.clip_grad_norm(1.0);
            stock.clip_grad_value(0.5);
            assert!(
                ours.all_gradients().allclose(&theirs.all_gradients(), 0.0, 0.0, true),
                "{odd}"
            );
        }
    }
}

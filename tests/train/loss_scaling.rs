//! Dynamic loss scaling. A power of two adds no rounding error, so an optimizer with no scaling that
//! is spared the overflows has to give the same bits.

use std::collections::BTreeMap;

use tch::nn;
use tempfile::NamedTempFile;
use tk::LossScaling;

use crate::common::*;
use crate::model::*;

on_each_device!(
    follows_the_rule_of_grad_scaler,
    keeps_small_f16_gradients,
    finds_a_scale_that_fits_f16,
    recovers_from_a_long_run_of_nan,
    adds_up_backward_passes,
    follows_a_store_to_its_device,
    trains_alike_under_fuse,
    resumes_with_its_scale,
    shares_files_with_runs_that_do_not_scale,
    refuses_a_damaged_scale,
    refuses_bad_use,
);
on_gpu!(skips_steps_in_a_graph, never_waits_while_stalled);

const QUICK: LossScaling = LossScaling { initial: 256.0, growth: 2.0, backoff: 0.25, interval: 3 };
const PLAIN_SGD: fn() -> Config = || Config::Sgd(nn::Sgd::default());

/// With each dtype that the kernels take.
fn fusible(device: Device) -> Model {
    let model = Model::new(device);
    for kind in [Kind::BFloat16, Kind::Half] {
        model.add(noise(&[6, 5], 9).to(device).to_kind(kind), 0);
    }
    model
}

/// Also with an f64 weight and a tied one, which go to aten.
fn mixed(device: Device) -> Model {
    let model = fusible(device);
    model.add(noise(&[7], 3).to(device).to_kind(Kind::Double), 1);
    model.add(model.weights().remove(8), 0);
    model
}

/// Some steps get a gradient that is not finite, each in another variable.
fn fault_in(step: i64) -> Option<(usize, f64)> {
    match step {
        0 => Some((4, f64::INFINITY)),
        5 => Some((1, f64::NAN)),
        6 => Some((8, f64::NEG_INFINITY)),
        9 => Some((9, f64::INFINITY)),
        _ => None,
    }
}

fn faulty_loss(model: &Model, step: i64) -> Tensor {
    let Some((at, value)) = fault_in(step) else { return model.loss(step) };
    let weights = model.weights();
    model.loss(step) + weights[at % weights.len()].view([-1]).get(-1) * value
}

fn train(model: &Model, optimizer: &Optimizer, steps: std::ops::Range<i64>) {
    steps.for_each(|step| optimizer.backward_step(&faulty_loss(model, step)).unwrap());
}

fn scale_and_skips(optimizer: &Optimizer) -> (f64, i64) {
    let (scale, skips) = (optimizer.loss_scale().unwrap(), optimizer.skipped_steps().unwrap());
    (scale.double_value(&[]), skips.int64_value(&[]))
}

fn entries_of(optimizer: &Optimizer) -> BTreeMap<String, Tensor> {
    BTreeMap::from_iter(Tensor::read_safetensors(file_of(optimizer)).unwrap())
}

#[track_caller]
fn assert_has_state_of(scaled: &Optimizer, plain: &Optimizer) {
    let ours = entries_of(scaled);
    entries_of(plain).iter().for_each(|(key, t)| assert_same_bits(&ours[key], t, key));
}

fn follows_the_rule_of_grad_scaler(device: Device) {
    let in_turn = |optimizer: &Optimizer, loss: &Tensor| {
        optimizer.zero_grad()?;
        optimizer.backward(loss)
    };
    type Way<'a> = &'a dyn Fn(&Optimizer, &Tensor) -> tk::Result<()>;
    let ways: [Way; 5] = [
        &|it, loss| it.backward_step(loss),
        &|it, loss| it.backward_step_clip(loss, 0.5),
        &|it, loss| it.backward_step_clip_norm(loss, 20.0),
        &|it, loss| {
            in_turn(it, loss).and_then(|()| it.clip_grad_value(0.5)).and_then(|()| it.step())
        },
        &|it, loss| {
            in_turn(it, loss).and_then(|()| it.clip_grad_norm(20.0)).and_then(|()| it.step())
        },
    ];
    for config in Config::each_kernel() {
        for (at, way) in ways.iter().enumerate() {
            for make in [fusible, mixed] {
                let (ours, spared) = (make(device), make(device));
                let (optimizer, plain) = (config.scaling(&ours, QUICK), config.ours(&spared));
                let (mut scale, mut good_steps, mut skips) = (QUICK.initial, 0, 0);
                for step in 0..14 {
                    way(&optimizer, &faulty_loss(&ours, step)).unwrap();
                    if fault_in(step).is_some() {
                        (scale, good_steps, skips) = (scale * QUICK.backoff, 0, skips + 1);
                    } else {
                        way(&plain, &spared.loss(step)).unwrap();
                        good_steps = (good_steps + 1) % QUICK.interval;
                        scale *= if good_steps == 0 { QUICK.growth } else { 1.0 };
                    }
                    let case = (config, at, step);
                    assert_eq!(scale_and_skips(&optimizer), (scale, skips), "{case:?}");
                    assert_eq!(norm_of(&optimizer).is_finite(), fault_in(step).is_none());
                    assert_same_bits(&ours.all_weights(), &spared.all_weights(), case);
                }
                assert_has_state_of(&optimizer, &plain);
            }
        }
    }
}

/// One f32 weight of 0, which is used in f16 and has the square of `factor` as its gradient.
fn through_f16(device: Device, factor: f64) -> (Model, impl Fn() -> Tensor) {
    let model = Model::of(device, [Tensor::zeros([1], (Kind::Float, device))]);
    let weight = model.weights().remove(0);
    (model, move || (weight.to_kind(Kind::Half) * factor).sum(Kind::Float) * factor)
}

fn keeps_small_f16_gradients(device: Device) {
    let (model, loss) = through_f16(device, 0.5_f64.powi(14));
    PLAIN_SGD().ours(&model).backward_step(&loss()).unwrap();
    assert_eq!(values::<f64>(&model.all_weights()), [0.0]);

    let optimizer = PLAIN_SGD().scaling(&model, LossScaling::default());
    optimizer.backward_step(&loss()).unwrap();
    assert_eq!(norm_of(&optimizer), 0.5_f64.powi(28));
    assert_eq!(values::<f64>(&model.all_weights()), [f64::from(-0.01_f32) * 0.5_f64.powi(28)]);
}

fn finds_a_scale_that_fits_f16(device: Device) {
    let (model, loss) = through_f16(device, 4.0);
    let optimizer = PLAIN_SGD().scaling(&model, LossScaling::default());
    (0..6).for_each(|_| optimizer.backward_step(&loss()).unwrap());
    // f16 holds 16 times 2,048, and not twice that.
    assert_eq!(scale_and_skips(&optimizer), (2048.0, 5));
    assert_eq!(values::<f64>(&model.all_weights()), [f64::from(-0.01_f32) * 16.0]);
}

fn recovers_from_a_long_run_of_nan(device: Device) {
    let model = Model::of(device, [Tensor::zeros([1], (Kind::Float, device))]);
    let (optimizer, weight) = (PLAIN_SGD().scaling(&model, QUICK), model.weights().remove(0));
    (0..100).for_each(|_| optimizer.backward_step(&(&weight * f64::NAN)).unwrap());
    optimizer.backward_step(&(&weight * 2.0)).unwrap();
    assert_eq!(scale_and_skips(&optimizer), (f32::MIN_POSITIVE.into(), 100));
    assert_eq!(values::<f64>(&model.all_weights()), [f64::from(-0.02_f32)]);
}

fn adds_up_backward_passes(device: Device) {
    let config = Config::Sgd(MOMENTUM);
    let (ours, expected) = (mixed(device), mixed(device));
    let (optimizer, plain) = (config.scaling(&ours, QUICK), config.ours(&expected));
    for (model, optimizer) in [(&ours, &optimizer), (&expected, &plain)] {
        optimizer.backward(&model.loss(1)).unwrap();
        let loss = model.loss(2);
        tch::no_grad(|| optimizer.backward(&loss)).unwrap();
        optimizer.step_clip_norm(30.0).unwrap();
    }
    assert_eq!(norm_of(&optimizer), norm_of(&plain));
    assert_same_bits(&ours.all_weights(), &expected.all_weights(), "the weights");
    let scaled = expected.all_gradients() * QUICK.initial;
    assert_same_bits(&ours.all_gradients(), &scaled, "the gradients");
}

fn follows_a_store_to_its_device(device: Device) {
    let (mut ours, expected) = (Model::new(CPU), Model::new(device));
    let [optimizer, reference] = [&ours, &expected].map(|it| PLAIN_SGD().scaling(it, QUICK));
    train(&ours, &optimizer, 0..2);
    optimizer.zero_grad().unwrap();
    ours.0.set_device(device);
    train(&ours, &optimizer, 2..8);
    train(&expected, &reference, 0..8);
    assert_eq!(scale_and_skips(&optimizer), scale_and_skips(&reference));
    assert_eq!(optimizer.loss_scale().unwrap().device(), device);
    assert_close(&ours, &expected, "after the move");
}

/// It stays on the device. Its gradients are finite if `x` is.
fn loss_at(model: &Model, x: &Tensor) -> Tensor {
    let term = |weight: Tensor| (weight * x).sum(Kind::Float);
    model.weights().into_iter().map(term).reduce(|a, b| a + b).unwrap()
}

/// `step` takes the input, and has to train `model` as eager code would.
fn assert_trains_like_eager_code(
    (model, optimizer): (&Model, &Optimizer),
    (eager, reference): (&Model, &Optimizer),
    mut step: impl FnMut(&Tensor),
) {
    for at in 0..14 {
        let x = Tensor::from(fault_in(at).map_or(0.125 * at as f64, |it| it.1) as f32);
        let x = x.to(model.0.device());
        step(&x);
        reference.backward_step_clip_norm(&loss_at(eager, &x), 20.0).unwrap();
        assert_eq!(scale_and_skips(optimizer), scale_and_skips(reference), "{at}");
    }
    assert_eq!(scale_and_skips(optimizer).1, 4);
    assert_same_bits(&model.all_weights(), &eager.all_weights(), "the weights");
    assert!(saved(optimizer) == saved(reference));
}

fn trains_alike_under_fuse(device: Device) {
    let [ours, eager] = [(); 2].map(|()| mixed(device));
    let [optimizer, reference] = [&ours, &eager].map(|it| Config::Sgd(MOMENTUM).scaling(it, QUICK));
    let before = tk::fuse_stats().deferred;
    assert_trains_like_eager_code((&ours, &optimizer), (&eager, &reference), |x| {
        tk::testing::defer_on_cpu(device == CPU);
        tk::fuse(|| optimizer.backward_step_clip_norm(&loss_at(&ours, x), 20.0)).unwrap().unwrap();
        tk::testing::defer_on_cpu(false);
    });
    assert!(tk::fuse_stats().deferred > before);
}

fn skips_steps_in_a_graph() {
    for config in Config::each_kernel() {
        for make in [fusible, mixed] {
            let [ours, eager] = [(); 2].map(|()| make(GPU));
            let [optimizer, reference] = [&ours, &eager].map(|it| config.scaling(it, QUICK));
            let mut input = Tensor::from(1_f32).to(GPU);
            optimizer.backward_step(&loss_at(&ours, &input)).unwrap();
            reference.backward_step(&loss_at(&eager, &input)).unwrap();
            let step = || optimizer.backward_step_clip_norm(&loss_at(&ours, &input), 20.0);
            let (mut graph, ()) = Graph::capture(GPU, step).unwrap();
            assert_trains_like_eager_code((&ours, &optimizer), (&eager, &reference), |x| {
                input.copy_(x);
                graph.replay().unwrap();
            });
        }
    }
}

fn never_waits_while_stalled() {
    let x = Tensor::from(f32::INFINITY).to(GPU);
    for model in [fusible(GPU), mixed(GPU)] {
        let optimizer = Config::AdamW(nn::AdamW::default()).scaling(&model, QUICK);
        assert_does_not_wait(|| {
            optimizer.backward_step_clip(&loss_at(&model, &x), 1.0).unwrap();
            drop((optimizer.loss_scale().unwrap(), optimizer.skipped_steps().unwrap()));
        });
    }
}

fn resumes_with_its_scale(device: Device) {
    let (ours, mut later) = (mixed(device), mixed(device));
    let [optimizer, resumed] = [&ours, &later].map(|it| Config::Sgd(MOMENTUM).scaling(it, QUICK));
    train(&ours, &optimizer, 0..3);
    let file = file_of(&optimizer);
    later.0.copy(&ours.0).unwrap();
    resumed.load(&file).unwrap();
    train(&ours, &optimizer, 3..5);
    train(&later, &resumed, 3..5);
    assert_eq!(scale_and_skips(&resumed), (128.0, 1));
    assert_same_bits(&later.all_weights(), &ours.all_weights(), "the weights");
    assert!(saved(&resumed) == saved(&optimizer));

    // The file has counted more steps than this interval has.
    let hasty = Config::Sgd(MOMENTUM).scaling(&later, LossScaling { interval: 1, ..QUICK });
    hasty.load(&file).unwrap();
    train(&later, &hasty, 3..4);
    assert_eq!(scale_and_skips(&hasty), (128.0, 1));
}

fn shares_files_with_runs_that_do_not_scale(device: Device) {
    let model = Model::with_shapes(device, &[&[2, 3], &[4], &[], &[2]]);
    let config = Config::Sgd(MOMENTUM);
    let (optimizer, plain) = (config.scaling(&model, QUICK), config.ours(&model));
    train(&model, &optimizer, 0..3);
    plain.load(file_of(&optimizer)).unwrap();
    assert_has_state_of(&optimizer, &plain);

    let released = NamedTempFile::new().unwrap();
    std::fs::write(&released, include_bytes!("files/sgd-1.safetensors")).unwrap();
    [&optimizer, &plain].iter().for_each(|it| it.load(&released).unwrap());
    assert_has_state_of(&optimizer, &plain);
    assert_eq!(scale_and_skips(&optimizer), (QUICK.initial, 0));
}

fn refuses_a_damaged_scale(device: Device) {
    let model = Model::new(device);
    let optimizer = Config::Sgd(MOMENTUM).scaling(&model, QUICK);
    let (earlier, file) = (entries_of(&optimizer), NamedTempFile::new().unwrap());
    train(&model, &optimizer, 0..2);
    let before = saved(&optimizer);
    let edits = [0.0, -1.0, f32::NAN, f32::INFINITY].map(|it| ("loss_scale", Some(it.into())));
    let others = [("growth_tracker", None), ("skipped_steps", Some(Tensor::from(-1_i64)))];
    for (key, value) in edits.into_iter().chain(others) {
        let kept = earlier.iter().map(|(name, t)| (name.as_str(), t)).filter(|it| it.0 != key);
        let entries = Vec::from_iter(kept.chain(value.iter().map(|t| (key, t))));
        Tensor::write_safetensors(&entries, &file).unwrap();
        assert_invalid(optimizer.load(&file), &[key]);
        assert!(saved(&optimizer) == before, "{key}");
    }
}

fn refuses_bad_use(device: Device) {
    let model = Model::new(device);
    let refuses = |scaling, name| {
        let made = Optimizer::with_loss_scaling(MOMENTUM, &model.0, 0.1, scaling);
        assert_invalid(made, &["Optimizer::with_loss_scaling", name]);
    };
    for bad in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        refuses(LossScaling { initial: bad, ..QUICK }, "`initial`");
        refuses(LossScaling { growth: bad, ..QUICK }, "`growth`");
        refuses(LossScaling { backoff: bad, ..QUICK }, "`backoff`");
    }
    refuses(LossScaling { initial: 1e-40, ..QUICK }, "`initial`");
    refuses(LossScaling { interval: 0, ..QUICK }, "`interval`");
    assert_invalid(PLAIN_SGD().ours(&model).loss_scale(), &["with_loss_scaling"]);
    assert_invalid(PLAIN_SGD().ours(&model).skipped_steps(), &["with_loss_scaling"]);

    let (optimizer, weights) = (PLAIN_SGD().scaling(&model, QUICK), model.all_weights());
    model.loss(0).backward();
    assert_invalid(optimizer.step(), &["optimizer.backward(&loss)"]);
    optimizer.backward(&model.loss(0)).unwrap();
    optimizer.zero_grad().unwrap();
    model.loss(0).backward();
    assert_invalid(optimizer.step(), &["optimizer.backward(&loss)"]);
    assert_invalid(optimizer.clip_grad_norm(1.0), &["optimizer.backward(&loss)"]);
    assert_invalid(optimizer.backward(&model.loss(0).detach()), &["require a gradient"]);
    assert_same_bits(&model.all_weights(), &weights, "the weights");
}

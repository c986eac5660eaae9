//! Variables of every dtype and layout, and stores that change while they train.

use std::thread;

use tch::nn::{self, RNN};
use tk::DeclineReason;

use crate::common::*;
use crate::model::*;

on_each_device!(
    trains_every_layout_and_writes_no_gap,
    leaves_other_variables_to_aten,
    trains_complex_weights_as_pairs,
    takes_on_later_variables_and_groups,
    skips_variables_with_no_gradient,
    updates_tied_weights_in_turn,
    follows_a_store_that_is_converted,
    trains_a_recurrent_layer,
    trains_more_variables_than_a_launch_holds,
    trains_thousands_of_variables,
    tells_autograd_that_weights_changed,
    moves_to_another_thread,
);
on_gpu!(trains_a_store_on_two_devices, trains_a_huge_variable);

const ADAMW: Config =
    Config::AdamW(nn::AdamW { beta1: 0.9, beta2: 0.999, wd: 0.1, eps: 1e-8, amsgrad: false });

/// Trains two models from `make`, with our optimizer and with tch's.
#[track_caller]
fn assert_trains_alike(config: Config, make: impl Fn() -> Model) {
    let (ours, theirs) = (make(), make());
    let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
    for step in 0..4 {
        optimizer.backward_step_clip_norm(&ours.loss(step), 2.0).unwrap();
        stock.backward_step_clip_norm(&theirs.loss(step), 2.0);
    }
    assert_close(&ours, &theirs, config);
}

fn trains_every_layout_and_writes_no_gap(device: Device) {
    // Transposed, channels last, and at each misalignment.
    let views = |buffer: &Tensor| {
        let mut views = vec![
            buffer.as_strided([70, 90], [1, 70], 0),
            buffer.as_strided([2, 3, 4, 5], [60, 1, 15, 3], 6400),
        ];
        views.extend((1..4).map(|skew| buffer.narrow(0, 2000 + 5001 * skew, 4500)));
        views
    };
    for config in Config::each_kernel() {
        let buffers = [(); 2].map(|()| noise(&[22_000], 3).to(device));
        let [ours, theirs] = buffers.each_ref().map(|buffer| Model::of(device, views(buffer)));
        let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
        for step in 0..3 {
            let loss = ours.loss(step);
            served(device, || optimizer.backward_step_clip(&loss, 0.5));
            stock.backward_step_clip(&theirs.loss(step), 0.5);
        }
        assert_within(&buffers[0], &buffers[1], TOLERANCE, config);
    }
}

fn leaves_other_variables_to_aten(device: Device) {
    let others: [(_, &dyn Fn() -> Tensor); 2] = [
        (DeclineReason::Dtype, &|| noise(&[40], 1).to(device).to_kind(Kind::Double)),
        (DeclineReason::Layout, &|| noise(&[9, 8], 1).to(device).narrow(1, 2, 5)),
    ];
    for config in Config::each_kernel() {
        for (reason, other) in others {
            let reason = if device.is_cuda() { reason } else { DeclineReason::Device };
            let declined = || {
                tk::op_stats()
                    .get("Optimizer::step")
                    .declined
                    .get(&reason)
                    .map_or(0, |&calls| calls)
            };
            let before = declined();
            assert_trains_alike(config, || {
                Model::of(device, [noise(&[50], 0).to(device), other()])
            });
            assert_eq!(declined(), before + 4);
        }
    }
}

fn trains_complex_weights_as_pairs(device: Device) {
    let pairs = || noise(&[9, 2], 0).to(device);
    let (real, complex) =
        (Model::of(device, [pairs()]), Model::of(device, [pairs().view_as_complex()]));
    let (reference, optimizer) = (ADAMW.ours(&real), ADAMW.ours(&complex));
    let weight = || complex.weights()[0].view_as_real();
    for _ in 0..3 {
        reference.backward_step_clip_norm(&real.weights()[0].square().sum(None), 1.0).unwrap();
        optimizer.backward_step_clip_norm(&weight().square().sum(None), 1.0).unwrap();
    }
    assert_within(&weight(), &real.weights()[0], TOLERANCE, "complex");
    let file = tempfile::NamedTempFile::new().unwrap();
    optimizer.save(file.path()).unwrap();
    let resumed = ADAMW.ours(&complex);
    resumed.load(file.path()).unwrap();
    assert_eq!(saved(&resumed), saved(&optimizer));
}

fn takes_on_later_variables_and_groups(device: Device) {
    for config in Config::each_kernel() {
        let [ours, theirs] = [(); 2].map(|()| Model::of(device, []));
        let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
        for (step, group) in (0..).zip([0, 0, 3, 1, 7, 3]) {
            for model in [&ours, &theirs] {
                model.add(noise(&[33], step).to(device), group);
            }
            optimizer.backward_step(&ours.loss(step)).unwrap();
            stock.backward_step(&theirs.loss(step));
            // A new group starts with the rate of all groups, and not with that of group 0.
            optimizer.set_lr(0.02).unwrap();
            optimizer.set_lr_group(0, 0.05).unwrap();
            stock.set_lr(0.02);
            stock.set_lr_group(0, 0.05);
        }
        assert_close(&ours, &theirs, config);
        assert_eq!(optimizer.trainable_variables().len(), 6);
    }
}

fn skips_variables_with_no_gradient(device: Device) {
    for config in Config::each_kernel() {
        let [ours, theirs] = [(); 2].map(|()| Model::new(device));
        let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
        served_nothing(&optimizer);
        for step in 0..9 {
            for model in [&ours, &theirs] {
                drop(model.weights()[2].set_requires_grad(step >= 5));
            }
            // Each variable then has a step count of its own.
            let uses = |at: usize| at == 5 || !(at + step as usize).is_multiple_of(3);
            optimizer.backward_step(&ours.loss_of(step, uses)).unwrap();
            stock.backward_step(&theirs.loss_of(step, uses));
            assert_close(&ours, &theirs, (config, step));
        }
    }

    fn served_nothing(optimizer: &Optimizer) {
        let before = (tk::stats(), saved(optimizer));
        optimizer.step_clip_norm(1.0).unwrap();
        assert_eq!(norm_of(optimizer), 0.0);
        assert_eq!((tk::stats(), saved(optimizer)), before);
    }
}

fn updates_tied_weights_in_turn(device: Device) {
    for config in Config::each_kernel() {
        assert_trains_alike(config, || {
            let [twice, shared, alone] = [0, 1, 2].map(|seed| noise(&[9000], seed).to(device));
            let halves = [shared.narrow(0, 0, 6000), shared.narrow(0, 3000, 6000)];
            let [first, second] = halves;
            Model::of(
                device,
                [twice.shallow_clone(), alone, twice, first, shared.narrow(0, 0, 0), second],
            )
        });
    }
}

fn follows_a_store_that_is_converted(device: Device) {
    let (mut ours, theirs) = (Model::new(CPU), Model::new(CPU));
    let (optimizer, mut stock) = (ADAMW.ours(&ours), ADAMW.stock(&theirs));
    for step in 0..12 {
        optimizer.zero_grad().unwrap();
        match step {
            2 => ours.0.set_device(device),
            4 => ours.0.double(),
            6 => ours.0.float(),
            8 => {
                let mut matrix = ours.weights().remove(0);
                matrix.set_data(&matrix.detach().tr().contiguous().tr());
            }
            10 => ours.0.set_device(CPU),
            _ => {}
        }
        optimizer.backward_step(&ours.loss(step)).unwrap();
        stock.backward_step(&theirs.loss(step));
    }
    assert_close(&ours, &theirs, "converted");
}

/// On a GPU its weights are views of one buffer, and so are its gradients.
fn trains_a_recurrent_layer(device: Device) {
    let batch = noise(&[4, 6, 3], 0).to(device);
    let [(ours, our_loss), (theirs, their_loss)] = [(); 2].map(|()| {
        tch::manual_seed(1);
        let model = Model::of(device, []);
        let layer = nn::lstm(model.0.root(), 3, 5, Default::default());
        let batch = &batch;
        (model, move || layer.seq(batch).0.square().sum(None))
    });
    let config = Config::Sgd(MOMENTUM);
    let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
    for _ in 0..5 {
        optimizer.backward_step_clip_norm(&our_loss(), 0.5).unwrap();
        stock.backward_step_clip_norm(&their_loss(), 0.5);
    }
    assert_within(&ours.all_weights(), &theirs.all_weights(), 1e-4, "LSTM");
}

fn assert_trains_many_alike(count: i64, device: Device) {
    let weights = || (0..count).map(|at| noise(&[1 + at * at % 5003], at).to(device));
    assert_trains_alike(ADAMW, || Model::of(device, weights()));
}

/// A launch's arguments hold the table of 56 variables. A longer one is fetched from the host.
fn trains_more_variables_than_a_launch_holds(device: Device) {
    for count in [55, 56, 57] {
        assert_trains_many_alike(count, device);
    }
}

fn trains_thousands_of_variables(device: Device) {
    assert_trains_many_alike(2000, device);
}

fn tells_autograd_that_weights_changed(device: Device) {
    let model = Model::new(device);
    let stale = model.weights()[0].square().sum(None);
    ADAMW.ours(&model).backward_step(&model.loss(0)).unwrap();
    assert!(first_line(&stale.f_backward().unwrap_err()).contains("modified by an inplace"));
}

fn moves_to_another_thread(device: Device) {
    let (ours, theirs) = (Model::new(device), Model::new(device));
    let (optimizer, loss) = (ADAMW.ours(&ours), ours.loss(0));
    thread::spawn(move || optimizer.backward_step(&loss).unwrap()).join().unwrap();
    ADAMW.stock(&theirs).backward_step(&theirs.loss(0));
    assert_close(&ours, &theirs, "another thread");
}

fn trains_a_store_on_two_devices() {
    for devices in [[GPU, CPU], [CPU, GPU]] {
        let ours = Model::of(GPU, devices.map(|device| noise(&[99], 0).to(device)));
        let theirs = Model::of(CPU, devices.map(|_| noise(&[99], 0)));
        let (optimizer, mut stock) = (ADAMW.ours(&ours), ADAMW.stock(&theirs));
        for step in 0..3 {
            optimizer.backward_step_clip_norm(&ours.loss(step), 2.0).unwrap();
            stock.backward_step_clip_norm(&theirs.loss(step), 2.0);
        }
        assert_close(&ours, &theirs, devices);
    }
}

fn trains_a_huge_variable() {
    const LENGTH: i64 = (1 << 32) + 4099;
    let model = Model::of(GPU, [Tensor::zeros([LENGTH], (Kind::BFloat16, GPU))]);
    let optimizer = Optimizer::new(nn::Sgd::default(), &model.0, 0.5).unwrap();
    let weight = model.weights().remove(0);
    weight.sum(None).backward();
    let _ = weight.grad().narrow(0, 1 << 32, 4099).fill_(1024);
    served(GPU, || optimizer.step_clip_norm(f64::INFINITY));
    let norm = norm_of(&optimizer);
    assert!((norm / (2_f64.powi(32) + 4099.0 * 1024.0 * 1024.0).sqrt() - 1.0).abs() < 1e-6);
    for (start, length, expected) in [(0, 1 << 32, -0.5), (1 << 32, 4099, -512.0)] {
        let (least, most) = weight.detach().narrow(0, start, length).aminmax(None, false);
        assert_eq!([least, most].map(|t| t.double_value(&[])), [expected; 2]);
    }
    drop((model, optimizer, weight));
    tk::memory::empty_cache();
}

//! Each algorithm and option, against tch's own optimizer.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_each_device!(
    follows_tch_for_a_thousand_steps,
    follows_changed_settings,
    starts_and_pauses_momentum,
    treats_infinities_and_nan_as_tch_does,
);

fn every_option() -> Vec<Config> {
    let (sgd, adam, adamw) = (nn::Sgd::default(), nn::Adam::default(), nn::AdamW::default());
    let sgds = [
        sgd,
        nn::Sgd { wd: 0.1, ..sgd },
        nn::Sgd { momentum: 0.9, ..sgd },
        nn::Sgd { momentum: 0.8, wd: 0.01, nesterov: true, ..sgd },
        MOMENTUM,
    ];
    let adams = [adam, adam.wd(0.1), adam.amsgrad(true), adam.beta1(0.0).beta2(0.5).eps(1e-3)];
    let adamws = [adamw, adamw.wd(0.0), adamw.amsgrad(true).wd(0.2), adamw.beta1(0.5).beta2(0.95)];
    [&sgds.map(Config::Sgd)[..], &adams.map(Config::Adam), &adamws.map(Config::AdamW)].concat()
}

fn follows_tch_for_a_thousand_steps(device: Device) {
    let slopes: Vec<_> = (0..37).map(|seed| noise(&[4133], seed).to(device)).collect();
    for config in every_option() {
        let [ours, theirs] = [(); 2].map(|()| Model::with_shapes(device, &[&[4133]]));
        let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
        let [mut our_gradient, mut their_gradient] = [&ours, &theirs].map(|model| {
            model.loss(0).backward();
            model.weights()[0].grad()
        });
        for slope in slopes.iter().cycle().take(1000) {
            our_gradient.copy_(slope);
            their_gradient.copy_(slope);
            served(device, || optimizer.step());
            stock.step();
        }
        assert_close(&ours, &theirs, config);
    }
}

/// f32 is for the kernels, and f64 for aten's ops.
fn pairs(device: Device) -> [[Model; 2]; 2] {
    [Kind::Float, Kind::Double].map(|kind| {
        [(); 2].map(|()| {
            let mut model = Model::new(device);
            model.0.set_kind(kind);
            model
        })
    })
}

fn follows_changed_settings(device: Device) {
    for config in Config::each_kernel() {
        for [ours, theirs] in pairs(device) {
            let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
            for step in 0..12 {
                if step == 2 {
                    optimizer.set_lr(0.03).unwrap();
                    optimizer.set_lr_group(1, 0.0).unwrap();
                    stock.set_lr(0.03);
                    stock.set_lr_group(1, 0.0);
                }
                if step == 4 {
                    optimizer.set_weight_decay(0.2).unwrap();
                    optimizer.set_weight_decay_group(0, 0.5).unwrap();
                    optimizer.set_momentum(0.5).unwrap();
                    optimizer.set_lr_group(1, 0.1).unwrap();
                    stock.set_weight_decay(0.2);
                    stock.set_weight_decay_group(0, 0.5);
                    stock.set_momentum(0.5);
                    stock.set_lr_group(1, 0.1);
                }
                optimizer.backward_step(&ours.loss(step)).unwrap();
                stock.backward_step(&theirs.loss(step));
            }
            assert_close(&ours, &theirs, config);
        }
    }

    // tch panics in this call for Adam. There, one group's beta1 must act as all groups' does.
    let config = Config::Adam(nn::Adam::default());
    let [ours, theirs] = [(); 2].map(|()| Model::new(device));
    let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
    optimizer.set_momentum_group(1, 0.3).unwrap();
    stock.set_momentum(0.3);
    for step in 0..3 {
        optimizer.backward_step(&ours.loss_of(step, |at| at % 2 == 1)).unwrap();
        stock.backward_step(&theirs.loss_of(step, |at| at % 2 == 1));
    }
    assert_close(&ours, &theirs, "one group's beta1");
}

fn starts_and_pauses_momentum(device: Device) {
    let config = Config::Sgd(nn::Sgd { momentum: 0.0, ..MOMENTUM });
    for [ours, theirs] in pairs(device) {
        let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
        let changes = [(0, 0.0), (1, 0.9), (0, 0.5), (1, 0.0), (0, 0.0), (1, 0.7), (0, 0.9)];
        for (step, (group, momentum)) in (0..).zip(changes) {
            optimizer.set_momentum_group(group, momentum).unwrap();
            stock.set_momentum_group(group, momentum);
            optimizer.backward_step(&ours.loss(step)).unwrap();
            stock.backward_step(&theirs.loss(step));
        }
        assert_close(&ours, &theirs, config);
    }
}

fn treats_infinities_and_nan_as_tch_does(device: Device) {
    let odd = [0.0, -0.0, 1e-40, 1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1.0];
    let slopes = on(device, &odd).view([-1, 1]);
    let nesterov = Config::Sgd(nn::Sgd { momentum: 0.9, nesterov: true, ..Default::default() });
    let configs =
        Config::each_kernel().into_iter().chain([nesterov, Config::Adam(Default::default())]);
    for (config, kind) in configs.flat_map(|config| [(config, Kind::Float), (config, Kind::Double)])
    {
        let weight = || on(device, &odd).repeat([8, 1]).to_kind(kind);
        let [ours, theirs] = [(); 2].map(|()| Model::of(device, [weight()]));
        let (optimizer, mut stock) = (config.ours(&ours), config.stock(&theirs));
        for step in 0..3 {
            // This pauses SGD's buffer, which an infinite gradient must then leave alone.
            if step == 2 {
                optimizer.set_momentum(0.0).unwrap();
                stock.set_momentum(0.0);
            }
            optimizer.backward_step(&(&ours.weights()[0] * &slopes).sum(None)).unwrap();
            stock.backward_step(&(&theirs.weights()[0] * &slopes).sum(None));
        }
        let (ours, theirs) = (ours.all_weights(), theirs.all_weights());
        assert!(ours.allclose(&theirs, TOLERANCE, TOLERANCE, true), "{config:?}: {ours} {theirs}");
    }
}

//! Each error says what is wrong, and changes nothing.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_each_device!(
    refuses_a_bad_configuration,
    refuses_bad_arguments,
    refuses_a_sparse_gradient,
    refuses_a_variable_that_has_changed_shape,
    refuses_an_expanded_weight,
);
on_gpu!(changes_nothing_if_a_huge_step_runs_out_of_gpu_memory);

const BAD_NUMBERS: [f64; 4] = [-0.1, f64::NAN, f64::INFINITY, 1e39];

/// Runs `failures` on an optimizer that has stepped.
#[track_caller]
fn assert_changes_nothing(model: &Model, optimizer: &Optimizer, failures: impl FnOnce()) {
    let (weights, state) = (model.all_weights(), saved(optimizer));
    failures();
    assert_same_bits(&model.all_weights(), &weights, "the weights");
    assert!(saved(optimizer) == state, "the state has changed");
}

fn trained(device: Device) -> (Model, Optimizer) {
    let model = Model::new(device);
    let optimizer = Optimizer::new(nn::AdamW::default(), &model.0, 0.01).unwrap();
    optimizer.backward_step(&model.loss(0)).unwrap();
    (model, optimizer)
}

fn refuses_a_bad_configuration(device: Device) {
    let store = nn::VarStore::new(device);
    let (sgd, adam) = (nn::Sgd::default(), nn::Adam::default());
    let refuses = |config: tk::OptimizerConfig, name| {
        assert_invalid(Optimizer::new(config, &store, 0.1), &["Optimizer::new", name]);
    };
    for bad in BAD_NUMBERS {
        assert_invalid(Optimizer::new(sgd, &store, bad), &["`lr`", &format!("{bad:?}")]);
        refuses(nn::Sgd { momentum: bad, ..sgd }.into(), "`momentum`");
        refuses(nn::Sgd { dampening: bad, ..sgd }.into(), "`dampening`");
        refuses(nn::Sgd { wd: bad, ..sgd }.into(), "`weight_decay`");
        refuses(adam.eps(bad).into(), "`eps`");
        refuses(nn::AdamW::default().wd(bad).into(), "`weight_decay`");
    }
    for bad in [-0.1, f64::NAN, 1.0] {
        refuses(adam.beta1(bad).into(), "`beta1`");
        refuses(adam.beta2(bad).into(), "`beta2`");
    }
    refuses(nn::Sgd { nesterov: true, ..sgd }.into(), "`nesterov`");
    refuses(nn::Sgd { nesterov: true, ..MOMENTUM }.into(), "`nesterov`");
    let missing = Optimizer::new(sgd, &nn::VarStore::new(Device::Cuda(99)), 0.1);
    assert!(matches!(missing, Err(Error::CudaUnavailable { .. })));
}

fn refuses_bad_arguments(device: Device) {
    let (model, optimizer) = trained(device);
    let gradients = model.all_gradients();
    assert_changes_nothing(&model, &optimizer, || {
        for bad in BAD_NUMBERS {
            assert_invalid(optimizer.set_lr(bad), &["set_lr:", "`lr`"]);
            assert_invalid(optimizer.set_lr_group(1, bad), &["`lr`"]);
            assert_invalid(optimizer.set_momentum(bad), &["`beta1`"]);
            assert_invalid(optimizer.set_weight_decay(bad), &["`weight_decay`"]);
        }
        for bad in [-1.0, f64::NAN] {
            assert_invalid(optimizer.clip_grad_norm(bad), &["`max`"]);
            assert_invalid(optimizer.clip_grad_value(bad), &["`max`"]);
            assert_invalid(optimizer.step_clip_norm(bad), &["`max`"]);
            assert_invalid(optimizer.backward_step_clip(&model.loss(1), bad), &["`max`"]);
            assert_invalid(optimizer.backward_step_clip_norm(&model.loss(1), bad), &["`max`"]);
        }
        for group in [2, usize::MAX] {
            assert_invalid(optimizer.set_lr_group(group, 0.5), &["`group`", "under 2"]);
            assert_invalid(optimizer.set_momentum_group(group, 0.5), &["`group`"]);
            assert_invalid(optimizer.set_weight_decay_group(group, 0.5), &["`group`"]);
        }
        assert_invalid(optimizer.backward_step(&Tensor::new()), &["`loss`", "undefined"]);
        assert_invalid(optimizer.backward_step(&model.weights()[0]), &["`loss`", "[5, 7]"]);
        assert_invalid(optimizer.backward_step(&model.loss(1).detach()), &["`loss`", "gradient"]);
    });
    assert_same_bits(&model.all_gradients(), &gradients, "the gradients");
}

fn refuses_a_sparse_gradient(device: Device) {
    let (model, optimizer) = trained(device);
    model.add(noise(&[9, 4], 0).to(device), 0);
    let rows = Tensor::embedding(&model.weights()[7], &on(device, &[1_i64]), -1, false, true);
    assert_changes_nothing(&model, &optimizer, || {
        let loss = model.loss_of(1, |at| at < 7) + rows.sum(None);
        assert_invalid(optimizer.backward_step(&loss), &["`w7.grad()`", "Sparse"]);
        let first = model.weights()[0].grad().copy();
        assert_invalid(optimizer.clip_grad_norm(0.1), &["`w7.grad()`", "Sparse"]);
        assert_same_bits(&model.weights()[0].grad(), &first, "an earlier gradient");
    });
    optimizer.backward_step(&model.loss(1)).unwrap();
}

fn refuses_a_variable_that_has_changed_shape(device: Device) {
    let (model, optimizer) = trained(device);
    let mut last = model.weights().remove(6);
    let (weights, state, original) = (model.all_weights(), saved(&optimizer), last.detach());
    last.set_data(&original.view([-1]));
    assert_invalid(optimizer.step(), &["`w6.grad()`", "[120]", "[2, 3, 4, 5]"]);
    assert_invalid(optimizer.backward_step(&model.loss(1)), &["`w6`", "new Optimizer"]);
    last.set_data(&original);
    assert_same_bits(&model.all_weights(), &weights, "the weights");
    assert!(saved(&optimizer) == state, "the state has changed");
}

fn refuses_an_expanded_weight(device: Device) {
    let (model, optimizer) = trained(device);
    model.add(noise(&[1], 0).to(device).expand([5], false), 0);
    assert_changes_nothing(&model, &optimizer, || {
        assert_invalid(optimizer.backward_step(&model.loss(1)), &["`w7`", "expanded"]);
    });
}

/// The last variable goes through aten's ops, and is too large for what `use_up_memory` leaves.
fn runs_out_of_memory<R>(device: Device, use_up_memory: impl Fn() -> R, give_back: impl Fn(R)) {
    let (model, optimizer) = trained(device);
    model.add(noise(&[9], 0).to(device).to_kind(Kind::Double), 0);
    model.add(Tensor::ones([1 << 23], (Kind::Double, device)), 0);
    optimizer.backward_step_clip_norm(&model.loss(1), 1e4).unwrap();
    optimizer.zero_grad().unwrap();
    model.loss(2).backward();
    let (gradients, norm) = (model.all_gradients(), norm_of(&optimizer));
    assert_changes_nothing(&model, &optimizer, || {
        let taken = use_up_memory();
        let outcomes = [optimizer.step(), optimizer.step_clip_norm(1.0)];
        give_back(taken);
        assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
    });
    assert_same_bits(&model.all_gradients(), &gradients, "the gradients");
    assert_eq!(norm_of(&optimizer), norm);
    optimizer.step().unwrap();
}

fn changes_nothing_if_a_huge_step_runs_out_of_gpu_memory() {
    runs_out_of_memory(GPU, fill_the_gpu, drop);
    tk::memory::empty_cache();
}

#[test]
fn changes_nothing_if_a_step_runs_out_of_host_memory() {
    let limit_to = |rlim_cur| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call only reads its argument, and this process runs no other test.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    };
    let leave_little = || limit_to(bytes_in_status("VmSize:") as u64 + (16 << 20));
    let child = || runs_out_of_memory(CPU, leave_little, |()| limit_to(libc::RLIM_INFINITY));
    // Each of glibc's other arenas holds addresses in reserve.
    in_new_process_with(&[("MALLOC_ARENA_MAX", "1")], child, assert_success);
}

//! The kinds of op and model that run under `Graphed`.

use std::cell::RefCell;

use anyhow::Ok;
use tch::nn::{self, ModuleT, RNN};

use crate::common::*;
use crate::graphed::{CALLS, assert_graphs, assert_like_eager, floats};

on_each_device!(runs_inside_another, runs_convolutions_attention_and_recurrence, runs_a_script,);

on_gpu!(
    runs_our_ops_and_installed_ones,
    #[cfg(libtorch_from = "2.10")]
    follows_a_fork,
);

fn runs_inside_another(device: Device) {
    let inner = RefCell::new(Graphed::new(|inputs| Ok(vec![inputs[0].sin()])));
    let f = |inputs: &[Tensor]| inner.borrow_mut().call(&[&inputs[0].cos()]).unwrap();
    assert_like_eager(device, f, || vec![floats(&[9], device)]);
}

fn runs_convolutions_attention_and_recurrence(device: Device) {
    let weights = nn::VarStore::new(device);
    let root = weights.root();
    let vision = nn::seq_t()
        .add(nn::conv2d(&root / "conv", 3, 8, 3, Default::default()))
        .add(nn::batch_norm2d(&root / "norm", 8, Default::default()));
    let lstm = nn::lstm(&root / "lstm", 16, 8, Default::default());
    let f = |inputs: &[Tensor]| {
        let x = vision.forward_t(&inputs[0], false);
        let x = attention(&x, &x, 0.0, true);
        vec![lstm.seq(&x.flatten(1, 2)).0, x.fft_rfft(None, -1, "backward").conj()]
    };
    assert_like_eager(device, f, || vec![floats(&[2, 3, 18, 18], device)]);
}

fn runs_a_script(device: Device) {
    let weight = Tensor::randint(9, [4096], (Kind::Float, device));
    let inputs = || vec![Tensor::randint(9, [4096], (Kind::Float, device))];
    let mut forward = |inputs: &[Tensor]| vec![((&inputs[0] * 2_i64 + &weight).relu() - 1_i64)];
    let module =
        tch::CModule::create_by_tracing("Fused", "forward", &inputs(), &mut forward).unwrap();
    let mut graphed = Graphed::new(|inputs| Ok(vec![module.forward_ts(inputs)?.neg()]));
    for _ in 0..CALLS {
        let inputs = inputs();
        assert!(graphed.call(&[&inputs[0]]).unwrap()[0].equal(&forward(&inputs)[0].neg()));
    }
    assert_graphs(&graphed, device, 1);
}

fn runs_our_ops_and_installed_ones() {
    let f = |inputs: &[Tensor]| {
        let (x, mask) = (&inputs[0], inputs[0].gt(0));
        let picked = tk::masked_select_padded(x, &mask, 5000).unwrap();
        let mixed = tk::where_scalarother(x, &mask, 2.0).unwrap().masked_scatter(&mask, x);
        let total = tk::count_nonzero(&mask, None).unwrap() + mask.cumsum(0, None);
        vec![picked.values().shallow_clone(), Tensor::cat(&[&mixed.tr(), &x.tr()], 1), total]
    };
    for verifies in [false, true] {
        tk::install_with(tk::InstallOptions::new().verify(verifies)).unwrap();
        assert_like_eager(GPU, f, || vec![floats(&[50, 100], GPU)]);
    }
}

fn follows_a_fork() {
    let side = Stream::new(GPU).unwrap();
    let f = |inputs: &[Tensor]| {
        let main = Stream::current(GPU).unwrap();
        side.wait(&main.record().unwrap()).unwrap();
        let (there, here) = (side.scope(|| inputs[0].mm(&inputs[0])), inputs[0].sin());
        main.wait(&side.record().unwrap()).unwrap();
        main.keep_alive(&there).unwrap();
        vec![there + here]
    };
    assert_like_eager(GPU, f, || vec![floats(&[64, 64], GPU)]);
}

//! `autocast` and TF32.

use std::{panic, thread};

use tch::nn::{self, RNN};

use crate::common::*;
use crate::model::*;

on_each_device!(
    autocast_nests_and_ends,
    autocast_sees_updated_weights,
    autocast_refuses_other_kinds
);
on_gpu!(
    autocast_keeps_small_gradients_of_recurrent_layers,
    autocast_is_right_in_a_graph,
    autocast_prints_nothing,
    switches_tf32
);

fn autocast_nests_and_ends(device: Device) {
    // A weight, because libtorch's cache would hold its cast.
    let weight = noise(&[8, 8], 0).to(device).set_requires_grad(true);
    let assert_kind = |kind| {
        let expected = if device.is_cuda() { kind } else { Kind::Float };
        assert_eq!(weight.matmul(&weight).kind(), expected);
    };
    let nested = || {
        assert_kind(Kind::BFloat16);
        for inner in [Kind::Half, Kind::Float] {
            tk::autocast(inner, || assert_kind(inner)).unwrap();
            assert_kind(Kind::BFloat16);
            let panics = || tk::autocast(inner, || panic::resume_unwind(Box::new(())));
            assert!(panic::catch_unwind::<_, tk::Result<()>>(panics).is_err());
            assert_kind(Kind::BFloat16);
        }
        let x = weight.detach();
        assert_eq!(x.matmul(&x).softmax(0, None).kind(), Kind::Float);
        assert_eq!(thread::spawn(move || x.matmul(&x).kind()).join().unwrap(), Kind::Float);
    };
    tk::autocast(Kind::BFloat16, nested).unwrap();
    assert_kind(Kind::Float);
    tch::autocast(true, || {
        assert_kind(Kind::Half);
        tk::autocast(Kind::BFloat16, nested).unwrap();
        assert_kind(Kind::Half);
    });
}

fn autocast_sees_updated_weights(device: Device) {
    let model = Model::of(device, [Tensor::ones([8, 8], (Kind::Float, device))]);
    let optimizer = Optimizer::new(tch::nn::Sgd::default(), &model.0, 1.0).unwrap();
    let x = Tensor::eye(8, (Kind::Float, device));
    let loss = || x.matmul(&model.weights()[0]).sum(None);
    let train = || {
        // A cast from here must not come back with no gradient.
        assert_eq!(tch::no_grad(loss).double_value(&[]), 64.0);
        optimizer.backward_step(&loss()).unwrap();
        loss().double_value(&[])
    };
    assert_eq!(tk::autocast(Kind::BFloat16, train).unwrap(), 0.0);
}

fn autocast_refuses_other_kinds(_: Device) {
    for kind in [Kind::Double, Kind::Int64] {
        assert_invalid(tk::autocast(kind, || unreachable!()), &["`kind`", &format!("{kind:?}")]);
    }
}

fn autocast_keeps_small_gradients_of_recurrent_layers() {
    let store = nn::VarStore::new(GPU);
    let (lstm, gru) = (
        nn::lstm(store.root() / "lstm", 256, 256, Default::default()),
        nn::gru(store.root() / "gru", 256, 256, Default::default()),
    );
    let [x, target] = [(); 2].map(|()| Tensor::randn([256; 3], (Kind::Float, GPU)));
    let plain = |x: &Tensor| {
        let weights = store.variables();
        let first_rows = |name: &str| weights[&format!("gru.weight_{name}_l0")].narrow(0, 0, 256);
        let (start, weights) =
            (Tensor::zeros([1, 256, 256], (x.kind(), GPU)), ["ih", "hh"].map(first_rows));
        x.rnn_tanh(&start, &weights, false, 1, 0.0, true, false, true).0
    };
    let layers: [&dyn Fn(&Tensor) -> Tensor; 3] = [&|x| lstm.seq(x).0, &|x| gru.seq(x).0, &plain];
    for (at, layer) in layers.into_iter().enumerate() {
        let gradients = |kind, input| {
            let forward = || layer(&x.to_kind(input)).mse_loss(&target, tch::Reduction::Mean);
            let weights = store.trainable_variables();
            weights.iter().for_each(|weight| weight.shallow_clone().zero_grad());
            tk::autocast(kind, forward).unwrap().backward();
            let all = weights.iter().map(Tensor::grad).filter(Tensor::defined);
            Tensor::cat(&Vec::from_iter(all.map(|gradient| gradient.flatten(0, -1))), 0)
        };
        let exact = gradients(Kind::Float, Kind::Float);
        // An earlier layer hands on bf16.
        for input in [Kind::Float, Kind::BFloat16] {
            let error = (gradients(Kind::BFloat16, input) - &exact).norm() / exact.norm();
            assert!(error.double_value(&[]) < 0.01, "layer {at}, {input:?}: off by {error}");
        }
        assert_eq!(tk::autocast(Kind::Half, || layer(&x).kind()).unwrap(), Kind::Half);
    }
}

fn autocast_is_right_in_a_graph() {
    let x = Tensor::ones([8, 8], (Kind::Float, GPU));
    let weight = x.copy().set_requires_grad(true);
    let product = || tk::autocast(Kind::BFloat16, || x.matmul(&weight));
    let outside = || {
        drop(product());
        Graph::capture(GPU, || Ok(x.matmul(&weight)))
    };
    let graphs = [tk::autocast(Kind::BFloat16, outside).unwrap(), Graph::capture(GPU, product)];
    let _ = weight.detach().fill_(2);
    for (mut graph, result) in graphs.map(Result::unwrap) {
        graph.replay().unwrap();
        assert_eq!((result.kind(), result.double_value(&[0, 0])), (Kind::BFloat16, 16.0));
    }
}

fn autocast_prints_nothing() {
    let child = || {
        let x = Tensor::ones([8, 8], (Kind::Float, GPU));
        tk::set_tf32(true);
        drop(tk::autocast(Kind::Half, || x.matmul(&x)).unwrap());
    };
    in_new_process(child, assert_clean_exit);
}

fn switches_tf32() {
    let child = || {
        let x = Tensor::randn([256, 256], (Kind::Float, GPU));
        let convolve = |x: &Tensor| {
            let filters = x.view([256, 256, 1, 1]);
            x.view([1, 256, 16, 16]).conv2d(&filters, None::<Tensor>, 1, 0, 1, 1)
        };
        let both = |x: &Tensor| vec![x.matmul(x), convolve(x)];
        let exact = both(&x.to_kind(Kind::Double));
        let mut graphed = Graphed::new(|inputs| Ok::<_, Error>(both(&inputs[0])));
        let has_tf32 = tk::diagnose().gpus()[0].compute_capability >= (8, 0);
        for is_allowed in [true, false, true] {
            tk::set_tf32(is_allowed);
            for results in (0..6).map(|_| graphed.call(&[&x]).unwrap()) {
                let is_rounded =
                    |at: usize| (&results[at] - &exact[at]).abs().max().double_value(&[]) > 2e-3;
                assert_eq!(is_rounded(0), is_allowed && has_tf32);
                // cuDNN need not use what it is allowed to.
                assert!(is_allowed || !is_rounded(1));
            }
        }
    };
    in_new_process(child, assert_success);
}

//! Small programs in stock tch calls, which the tests run with our kernels installed and without.

use tch_kernels::tch::{self, CModule, Device, Kind, Tensor};

/// Makes a program's inputs once, and returns the step that computes its outputs.
pub type Program = Box<dyn Fn() -> Vec<Tensor>>;

/// A causal attention block, forward and backward.
pub fn attention(heads: i64, length: i64, options: (Kind, Device)) -> Program {
    let inputs =
        [(); 3].map(|()| Tensor::randn([heads, length, 64], options).set_requires_grad(true));
    let future = Tensor::ones([length, length], (Kind::Bool, options.1)).triu(1);
    Box::new(move || {
        let [query, key, value] = &inputs;
        let scores =
            (query / 8_i64).matmul(&key.transpose(1, 2)).masked_fill(&future, f64::NEG_INFINITY);
        let output = scores.softmax(-1, None).matmul(value);
        let mut results = Tensor::run_backward(&[output.square().sum(None)], &inputs, false, false);
        results.push(output);
        results
    })
}

/// One step of beam search, which bans tokens, extends each beam and sets finished ones aside.
pub fn beam_search_step(beams: i64, vocabulary: i64, device: Device) -> Program {
    let logits = Tensor::randn([beams, vocabulary], (Kind::Float, device));
    let banned = Tensor::rand([vocabulary], (Kind::Float, device)).lt(0.05);
    let scores = Tensor::randn([beams], (Kind::Float, device));
    let history = Tensor::randint(vocabulary, [beams, 32], (Kind::Int64, device));
    Box::new(move || {
        let (best, tokens) =
            logits.masked_fill(&banned, f64::NEG_INFINITY).log_softmax(-1, None).max_dim(1, false);
        let (scores, finished) = (&scores + best, tokens.remainder(8).eq(0));
        let alive = finished.logical_not();
        let mut penalised = scores.copy();
        let _ = penalised.index_put_(&[Some(&finished)], &Tensor::from(-1e9), false);
        vec![
            finished.nonzero(),
            scores.masked_select(&finished),
            scores.masked_select(&alive),
            tokens.masked_select(&alive),
            history.index(&[Some(&alive)]),
            penalised,
        ]
    })
}

/// A TorchScript module, saved and loaded again, that drops padding and gathers strong activations.
pub fn torchscript(rows: i64, device: Device) -> Program {
    // The fuser would take `where` and `masked_fill` for itself after a few runs.
    tch::jit::set_tensor_expr_fuser_enabled(false);
    let inputs = [
        Tensor::randn([rows, 1024], (Kind::Float, device)),
        Tensor::rand([rows, 1], (Kind::Float, device)).lt(0.3),
    ];
    let mut forward = |inputs: &[Tensor]| {
        let kept = inputs[0].masked_fill(&inputs[1], 0);
        let leaky = kept.where_self(&kept.gt(0), &(&kept * 0.1));
        vec![leaky.masked_select(&leaky.gt(1.0))]
    };
    let path = std::env::temp_dir().join(format!("tch-kernels-{}.pt", std::process::id()));
    CModule::create_by_tracing("Gate", "forward", &inputs, &mut forward)
        .unwrap()
        .save(&path)
        .unwrap();
    let module = CModule::load(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    Box::new(move || vec![module.forward_ts(&inputs).unwrap()])
}

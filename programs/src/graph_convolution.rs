//! A three-layer graph convolutional network, which passes a message along each edge.

use anyhow::Result;
use tch_kernels::tch::{Kind, Tensor, nn};

use crate::Step;
use crate::harness::GPU;

/// Of the inputs, of two hidden layers and of the classes.
const FEATURES: [i64; 4] = [128, 256, 256, 40];

/// Returns the loss on a random graph, and the gradients of the weights.
pub fn train(nodes: i64, edges: i64) -> Result<Step> {
    let (integers, floats) = ((Kind::Int64, GPU), (Kind::Float, GPU));
    let [sources, targets] = [(); 2].map(|()| Tensor::randint(nodes, [edges], integers));
    let degrees = targets.bincount(None::<Tensor>, nodes).clamp_min(1).to_kind(Kind::Float);
    let edge_weights = degrees.index_select(0, &sources) * degrees.index_select(0, &targets);
    let edge_weights = edge_weights.rsqrt().unsqueeze(1);
    let inputs = Tensor::randn([nodes, FEATURES[0]], floats);
    let labels = Tensor::randint(FEATURES[3], [nodes], integers);

    let weights = nn::VarStore::new(GPU);
    let layers = [0, 1, 2].map(|at| {
        let path = weights.root() / at;
        let config = nn::LinearConfig { bias: false, ..Default::default() };
        let size = FEATURES[at + 1];
        (nn::linear(&path, FEATURES[at], size, config), path.zeros("bias", &[size]))
    });
    let convolve = move |x: &Tensor, (linear, bias): &(nn::Linear, Tensor)| {
        let x = x.apply(linear);
        let messages = x.index_select(0, &sources) * &edge_weights;
        x.zeros_like().index_add_(0, &targets, &messages) + bias
    };
    Ok(Box::new(move || {
        let [first, second, last] = &layers;
        let hidden = convolve(&convolve(&inputs, first).relu(), second).relu();
        let loss = convolve(&hidden, last).cross_entropy_for_logits(&labels);
        let mut outputs =
            Tensor::f_run_backward(&[&loss], &weights.trainable_variables(), false, false)?;
        outputs.push(loss.detach());
        Ok(outputs)
    }))
}

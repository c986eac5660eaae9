//! Attention as programs write it, in one kernel against two matmuls around a fused softmax.

use anyhow::Result;
use tch_kernels::tch::{Kind, Tensor};
use tch_kernels::{fuse, wait_for_kernels};

use crate::harness::{Bench, GPU, Plan, assert_equal};
use crate::report::Row;

const GROUP: &str = "attention, in bf16";
const KIND: Kind = Kind::BFloat16;

pub fn run(bench: &mut Bench) {
    let mut case = |target: f64, size: [i64; 4], is_causal: bool| {
        let name = format!("{size:?}, {} mask", if is_causal { "a causal" } else { "any" });
        bench.case(GROUP, &name, |case| measure(case.target(target), size, is_causal));
    };
    case(1.3, [8, 32, 1024, 64], false);
    case(1.6, [8, 32, 1024, 64], true);
    for size in [
        [32, 12, 512, 64],
        [4, 32, 1024, 128],
        [32, 16, 577, 64],
        [128, 12, 197, 64],
        [128, 12, 128, 64],
        [4096, 12, 49, 32],
    ] {
        case(0.95, size, false);
    }
}

/// `size` is the batch, the heads, the length and the head size.
fn measure(case: Plan, size: [i64; 4], is_causal: bool) -> Result<Row> {
    let [queries, keys, values] = [(); 3].map(|()| Tensor::randn(size, (KIND, GPU)));
    let mask = Tensor::randn([size[2]; 2], (KIND, GPU));
    let mask = if is_causal { mask.full_like(f64::NEG_INFINITY).triu(1) } else { mask };
    let scores = || queries.matmul(&keys.transpose(2, 3));
    let weights = |scores: Tensor| (scores / 8.0 + &mask).softmax(-1, Kind::Float).to_kind(KIND);
    let stock = || weights(scores()).matmul(&values);
    let ours = || Ok(fuse(stock)?);
    let apart = || {
        let scores = scores();
        Ok(fuse(|| weights(scores))?.matmul(&values))
    };
    // It has other bits.
    let libtorch = || {
        let (q, k, v, mask) = (&queries, &keys, &values, (!is_causal).then_some(&mask));
        Ok(Tensor::f_scaled_dot_product_attention(q, k, v, mask, 0.0, is_causal, 0.125, false)?)
    };
    let expected = stock();
    for _ in 0..4 {
        [ours()?, apart()?].iter().try_for_each(|result| assert_equal(result, &expected))?;
        wait_for_kernels();
    }
    let case = case.calls(10).ours(ours).baseline("three kernels", apart);
    case.also("aten", || Ok(stock())).also("libtorch's fused attention", libtorch).run()
}

//! Small batches under `Graphed`: its speed against a graph by hand, and its memory against stock.

use std::time::Duration;

use anyhow::Result;
use tch_kernels::tch::Tensor;
use tch_kernels::{Graph, Graphed, memory};

use crate::harness::{Bench, GPU, Plan, assert_equal};
use crate::report::Row;
use crate::{bert, llama};

const GROUP: &str = "Graphed";
/// Enough for a shape to be captured and replayed.
const SETTLING_CALLS: usize = 5;

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "BERT-base, f16, 1 x 64 tokens", against_a_graph_by_hand);
    let mut lengths: Vec<_> = (1..=8).map(|step| 128 * step).collect();
    for order in ["shortest", "longest"] {
        let name = format!("Llama prefill of 128 to 1024 tokens, eight shapes, {order} first");
        bench.case(GROUP, &name, |case| memory_of_shapes(case, &lengths));
        lengths.reverse();
    }
}

fn against_a_graph_by_hand(case: Plan) -> Result<Row> {
    let (model, inputs) = (bert::model(64), bert::inputs(1, 64));
    let expected = model(&inputs)?;
    let mut graphed = Graphed::new(&model);
    for _ in 0..SETTLING_CALLS {
        let results = graphed.call(&inputs.each_ref())?;
        results.iter().zip(&expected).try_for_each(|(ours, eager)| assert_equal(ours, eager))?;
    }
    let mut buffers = inputs.each_ref().map(Tensor::copy);
    let (mut graph, _outputs) = Graph::capture(GPU, || Ok(model(&buffers)))?;
    let by_hand = || {
        buffers.iter_mut().zip(&inputs).for_each(|(buffer, input)| buffer.copy_(input));
        Ok(graph.replay()?)
    };
    let case = case.target(0.91).allowance(Duration::from_micros(20));
    case.budget(Duration::from_secs(1))
        .ours(|| Ok(graphed.call(&inputs.each_ref())?))
        .baseline("a graph by hand", by_hand)
        .also("eager", || model(&inputs))
        .run()
}

/// What the device has given up once `work` has settled, to libtorch's cache and to graphs alike.
fn bytes_taken<R>(mut work: impl FnMut() -> Result<R>) -> Result<u64> {
    memory::empty_cache();
    let before = memory::free(GPU)?;
    (0..SETTLING_CALLS).try_for_each(|_| work().map(drop))?;
    Ok(before.saturating_sub(memory::free(GPU)?))
}

fn memory_of_shapes(case: Plan, lengths: &[i64]) -> Result<Row> {
    // Weights in cached blocks would leave holes, in which stock temporaries cost nothing.
    memory::empty_cache();
    let model = llama::model();
    let prompts: Vec<_> = lengths.iter().map(|&length| [llama::prompts(1, length)]).collect();
    let stock = || prompts.iter().map(|prompt| model(prompt)).collect::<Result<Vec<_>>>();
    let mut graphed = Graphed::new(&model);
    let mut ours = || -> Result<Vec<_>> {
        prompts.iter().map(|prompt| Ok(graphed.call(&prompt.each_ref())?)).collect()
    };
    let expected = stock()?;
    let (stock_bytes, our_bytes) = (bytes_taken(stock)?, bytes_taken(&mut ours)?);
    ours()?
        .iter()
        .zip(&expected)
        .try_for_each(|(ours, eager)| assert_equal(&ours[0], &eager[0]))?;

    let mut row = case.ours(ours).baseline("eager", stock).run()?;
    (row.ours.extra_gpu_bytes, row.baseline.extra_gpu_bytes) = (our_bytes, stock_bytes);
    Ok(Row { memory_target: Some(1.4), ..row })
}

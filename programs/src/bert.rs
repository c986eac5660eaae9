//! rust-bert's BERT-base.

use anyhow::Result;
use rust_bert::bert::{BertConfig, BertEmbeddings, BertModel};
use tch_kernels::tch::{self, Kind, Tensor, nn};

use crate::harness::GPU;
use crate::{Model, Step};

/// Takes tokens and their mask. BERT-base has twelve heads of size 64.
pub fn model(head_size: i64) -> Model {
    let hidden_size = 12 * head_size;
    let config =
        BertConfig { hidden_size, intermediate_size: 4 * hidden_size, ..BertConfig::default() };
    let mut weights = nn::VarStore::new(GPU);
    let model = BertModel::<BertEmbeddings>::new(weights.root(), &config);
    weights.half();
    Box::new(move |inputs| {
        let _inference = tch::no_grad_guard();
        let (tokens, mask) = (inputs.first(), inputs.get(1));
        let output = model.forward_t(tokens, mask, None, None, None, None, None, false)?;
        Ok([output.hidden_state].into_iter().chain(output.pooled_output).collect())
    })
}

/// A batch of sequences, each padded by up to a quarter of its length.
pub fn inputs(batch: i64, length: i64) -> [Tensor; 2] {
    let integers = (Kind::Int64, GPU);
    let tokens = Tensor::randint(BertConfig::default().vocab_size, [batch, length], integers);
    let lengths = Tensor::randint_low(3 * length / 4, length + 1, [batch, 1], integers);
    [tokens, Tensor::arange(length, integers).lt_tensor(&lengths).to_kind(Kind::Int64)]
}

pub fn encode(head_size: i64, batch: i64, length: i64) -> Result<Step> {
    let (model, inputs) = (model(head_size), inputs(batch, length));
    Ok(Box::new(move || model(&inputs)))
}

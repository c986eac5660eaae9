//! rust-bert's T5-small.

use anyhow::Result;
use rust_bert::t5::{T5Config, T5ForConditionalGeneration};
use tch_kernels::tch::{self, Kind, Tensor, nn};

use crate::Step;
use crate::harness::GPU;

/// Returns the logits of each target's tokens.
pub fn translate(batch: i64, source_length: i64, target_length: i64) -> Result<Step> {
    let (config, weights) = (T5Config::default(), nn::VarStore::new(GPU));
    let model = T5ForConditionalGeneration::new(weights.root(), &config);
    let tokens = |length| Tensor::randint(config.vocab_size, [batch, length], (Kind::Int64, GPU));
    let (source, target) = (tokens(source_length), tokens(target_length));
    Ok(Box::new(move || {
        let _inference = tch::no_grad_guard();
        let (source, target) = (Some(&source), Some(&target));
        let output = model.forward_t(source, None, None, target, None, None, None, None, false);
        Ok(vec![output.decoder_output])
    }))
}

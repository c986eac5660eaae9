//! A small rust-bert model beside tch-kernels. `cargo xtask compat` builds it as a crate of its own,
//! in both ways that docs/installing.md gives.

use anyhow::{Result, ensure};
use rust_bert::bert::{BertConfig, BertEmbeddings, BertModel};
use tch_kernels::tch::{self, Device, Kind, Tensor, nn};

fn main() -> Result<()> {
    println!("{}", tch_kernels::diagnose());
    let device = Device::cuda_if_available();
    let config = BertConfig {
        hidden_size: 96,
        intermediate_size: 192,
        num_hidden_layers: 2,
        ..BertConfig::default()
    };
    let weights = nn::VarStore::new(device);
    let model = BertModel::<BertEmbeddings>::new(weights.root(), &config);
    let encode = |inputs: &[Tensor]| -> Result<Vec<Tensor>> {
        let _inference = tch::no_grad_guard();
        let output = model.forward_t(inputs.first(), None, None, None, None, None, None, false)?;
        Ok(vec![output.hidden_state])
    };
    let tokens = [Tensor::randint(config.vocab_size, [2, 16], (Kind::Int64, device))];

    let stock = encode(&tokens)?.remove(0);
    tch_kernels::install()?;
    let mut graphed = tch_kernels::Graphed::new(encode);
    for call in 0..4 {
        let ours = graphed.call(&[&tokens[0]])?.remove(0);
        ensure!(ours.equal(&stock), "call {call} differs from stock tch");
    }
    println!("BERT gives the same {:?} result on {device:?}.", stock.size());
    Ok(())
}

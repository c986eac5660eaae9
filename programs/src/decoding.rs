//! Greedy decoding with the Llama at batch 1. Each token is read on the host, as a chat would.

use std::cell::RefCell;

use anyhow::Result;
use tch_kernels::Graphed;
use tch_kernels::tch::Tensor;

use crate::Step;
use crate::harness::GPU;
use crate::llama::{Llama, Positions, prompts};

const PROMPT: i64 = 128;
pub const TOKENS: i64 = 16;
const STATIC_CACHE: i64 = 512;

/// The keys and values of each layer.
fn read_prompt(llama: &Llama) -> Vec<Tensor> {
    let mut all = Vec::new();
    let mut keep = |new: Tensor| (all.push(new.contiguous()), new).1;
    let _ = llama.forward(&prompts(1, PROMPT), &Positions::new(PROMPT), &mut keep);
    all
}

/// `logits_after` takes a token and its position. Returns the last logits.
fn decode(mut logits_after: impl FnMut(&Tensor, i64) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let (mut token, mut logits) = (1, Tensor::new());
    for position in PROMPT..PROMPT + TOKENS {
        logits = logits_after(&Tensor::from_slice(&[token]).to(GPU).view([1, 1]), position)?;
        token = logits.argmax(-1, false).f_int64_value(&[0])?;
    }
    Ok(vec![logits])
}

pub fn with_growing_cache() -> Step {
    let (llama, positions) = (Llama::new(), Positions::new(PROMPT + TOKENS));
    let prompt = read_prompt(&llama);
    Box::new(move || {
        let mut caches = Vec::from_iter(prompt.iter().map(Tensor::shallow_clone));
        decode(|token, position| {
            let mut caches = caches.iter_mut();
            Ok(llama.forward(token, &positions.at(position), &mut |new| {
                let cache = caches.next().expect("the prompt has filled each");
                *cache = Tensor::cat(&[&*cache, &new], 2);
                cache.shallow_clone()
            }))
        })
    })
}

/// Under `Graphed`, and as it is.
pub fn with_static_cache() -> [Step; 2] {
    let (llama, positions) = (Llama::new(), Positions::new(STATIC_CACHE));
    let room = |t: &Tensor| t.constant_pad_nd([0, 0, 0, STATIC_CACHE - PROMPT]);
    let caches = Vec::from_iter(read_prompt(&llama).iter().map(room));
    let model = std::rc::Rc::new(move |inputs: &[Tensor]| {
        let (mut caches, position) = (caches.iter().map(Tensor::shallow_clone), &inputs[1]);
        let logits = llama.forward(&inputs[0], &positions.select(position), &mut |new| {
            caches.next().expect("the prompt has filled each").index_copy_(2, position, &new)
        });
        anyhow::Ok(vec![logits])
    });
    let inputs = |token: &Tensor, at| [token.shallow_clone(), Tensor::from_slice(&[at]).to(GPU)];
    let shared = model.clone();
    let graphed = RefCell::new(Graphed::new(move |inputs| shared(inputs)));
    let replayed = move |token: &Tensor, at| {
        Ok(graphed.borrow_mut().call(&inputs(token, at).each_ref())?.remove(0))
    };
    [
        Box::new(move || decode(&replayed)),
        Box::new(move || decode(|token, at| Ok(model(&inputs(token, at))?.remove(0)))),
    ]
}

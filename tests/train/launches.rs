//! What a step queues, and that it never waits.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_gpu!(never_waits_while_stalled, keeps_memory_of_a_stalled_stream, takes_memory_for_state_alone);

fn many(count: i64) -> Model {
    let model = Model::of(GPU, (0..count).map(|at| noise(&[100 + at], at).to(GPU)));
    model.loss(0).backward();
    model
}

fn never_waits_while_stalled() {
    let mut wide = many(2);
    wide.0.double();
    for model in [many(3), many(300), wide] {
        for config in Config::each_kernel() {
            let optimizer = config.ours(&model);
            // Each step in flight needs a table of its own.
            assert_does_not_wait(|| {
                for _ in 0..4 {
                    optimizer.set_lr(0.001).unwrap();
                    optimizer.step_clip_norm(1.0).unwrap();
                    optimizer.clip_grad_value(1.0).unwrap();
                    drop(optimizer.grad_norm().unwrap());
                }
            });
        }
    }
    let model = many(3);
    assert_does_not_wait(|| Config::Sgd(MOMENTUM).ours(&model).step().unwrap());
}

/// The gradients and the state come from one stream, and are dropped while another has yet to step.
fn keeps_memory_of_a_stalled_stream() {
    let config = Config::AdamW(nn::AdamW::default());
    let (ours, expected) = (many(300), many(300));
    let (optimizer, reference) = (config.ours(&ours), config.ours(&expected));
    for optimizer in [&optimizer, &reference, &reference, &reference] {
        optimizer.step().unwrap();
    }
    synchronize();
    let stall = Stream::new(GPU).unwrap().scope(|| {
        let stall = Stall::start();
        optimizer.step().unwrap();
        optimizer.step().unwrap();
        stall
    });
    optimizer.zero_grad().unwrap();
    drop(optimizer);
    let litter =
        Vec::from_iter((0..1500).map(|at| Tensor::ones([100 + at % 300], (Kind::Float, GPU))));
    assert!(stall.is_running());
    synchronize();
    assert_same_bits(&ours.all_weights(), &expected.all_weights(), "the weights");
    assert_eq!(Tensor::cat(&litter, 0).ne(1).sum(None).int64_value(&[]), 0);
}

fn takes_memory_for_state_alone() {
    const BYTES: u64 = 4 << 20;
    let model = Model::with_shapes(GPU, &[&[1 << 20], &[1 << 20]]);
    model.loss_of(0, |at| at == 0).backward();
    for (config, buffers) in Config::each_kernel().into_iter().zip(0..) {
        let optimizer = config.ours(&model);
        let (_, first) = extra_gpu_bytes(|| optimizer.step_clip_norm(1.0).unwrap());
        let (_, later) = extra_gpu_bytes(|| optimizer.step_clip_norm(1.0).unwrap());
        assert_eq!(first / BYTES, buffers, "{config:?}");
        assert!(later <= 4096, "{config:?}: {later}");
    }
}

mod profile {
    use super::*;

    on_gpu!(launches_as_much_for_any_number_of_variables);

    fn launches_as_much_for_any_number_of_variables() {
        for count in [1, 199, 3000] {
            let model = many(count);
            let optimizer = Optimizer::new(nn::AdamW::default(), &model.0, 0.01).unwrap();
            optimizer.step_clip_norm(1.0).unwrap();
            let (_, profile) = tk::profile(|| optimizer.step_clip_norm(1.0).unwrap()).unwrap();
            let file = tempfile::NamedTempFile::new().unwrap();
            profile.save_chrome_trace(file.path()).unwrap();
            let trace: serde_json::Value = serde_json::from_reader(file.reopen().unwrap()).unwrap();
            let events = trace["traceEvents"].as_array().unwrap().iter();
            let is_work = |kind| ["kernel", "gpu_memcpy", "gpu_memset"].contains(&kind);
            let launches = events.filter(|event| event["cat"].as_str().is_some_and(is_work));
            assert_eq!(launches.count(), 5, "for {count} variables");
        }
    }
}

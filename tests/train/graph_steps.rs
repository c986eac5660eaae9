//! Steps in a `Graph` and under `Graphed`, against the same steps run eagerly.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_each_device!(
    graphed_follows_a_schedule,
    graphed_leaves_no_gradient_of_another_branch,
    graphed_steps_on_gradients_from_outside,
    graphed_steps_on_new_gradients,
    graphed_takes_a_change_while_it_warms_up,
    graphed_trains_in_mixed_precision,
);
on_gpu!(
    replays_a_whole_step,
    replays_from_a_loaded_state,
    refuses_to_make_state_in_a_capture,
    refuses_to_replay_on_other_gradients,
    refuses_to_replay_without_a_new_momentum,
    refuses_to_replay_after_a_freeze,
    refuses_to_replay_past_outside_gradients,
    refuses_to_replay_past_a_new_variable,
    refuses_a_setter_in_a_graph,
);

const ADAMW: fn() -> Config = || Config::AdamW(nn::AdamW::default());

/// Stays on the GPU, unlike `Model::loss`.
fn loss_of(weights: &[Tensor], target: &Tensor) -> Tensor {
    weights.iter().map(|w| (w - target).square().sum(Kind::Float)).reduce(|a, b| a + b).unwrap()
}

fn target(device: Device, step: i64) -> Tensor {
    noise(&[], step).to(device)
}

/// Calls `inside` 30 times, eagerly and under `Graphed`, with `outside` before each call.
#[track_caller]
fn assert_graphed_alike(
    (config, make): (Config, &dyn Fn() -> Model),
    inside: impl Fn(&Model, &Optimizer, &Tensor) -> tk::Result<()>,
    outside: impl Fn(&Model, &Optimizer, i64) -> Tensor,
) {
    let [eager, replayed] = [false, true].map(|is_graphed| {
        let (model, before) = (make(), tk::fuse_stats().deferred);
        tk::testing::defer_on_cpu(model.0.device() == CPU);
        let optimizer = config.ours(&model);
        let mut graphed = Graphed::new(|inputs| {
            inside(&model, &optimizer, &inputs[0])?;
            optimizer.grad_norm().map(|norm| vec![norm])
        });
        let mut history = Vec::new();
        for step in 0..30 {
            let input = outside(&model, &optimizer, step);
            let call = if is_graphed { Graphed::call } else { Graphed::call_eagerly };
            let norm = call(&mut graphed, &[&input]).unwrap().remove(0);
            assert_same_bits(&norm, &optimizer.grad_norm().unwrap(), "the norm after the call");
            history.extend([norm.to(CPU).view([-1]), model.all_weights()]);
        }
        tk::testing::defer_on_cpu(false);
        assert_eq!(tk::fuse_stats().deferred > before, is_graphed, "{config:?}");
        Tensor::cat(&history, 0)
    });
    assert_same_bits(&replayed, &eager, config);
}

fn graphed_follows_a_schedule(device: Device) {
    // More variables than one launch's arguments hold, of which aten takes one.
    let make = || {
        let kinds = [Kind::Float, Kind::BFloat16].repeat(30).into_iter().chain([Kind::Double]);
        Model::of(
            device,
            kinds.zip(0..).map(|(kind, at)| noise(&[70], at).to(device).to_kind(kind)),
        )
    };
    for config in Config::each_kernel() {
        assert_graphed_alike(
            (config, &make),
            |model, optimizer, x| {
                optimizer.backward_step_clip_norm(&loss_of(&model.weights(), x), 5.0)
            },
            |model, optimizer, step| {
                optimizer.set_lr(0.1 / (1 + step) as f64).unwrap();
                match step {
                    8 => optimizer.set_weight_decay_group(1, 0.5).unwrap(),
                    10 => optimizer.set_momentum(0.5).unwrap(),
                    18 => drop(model.weights()[3].set_requires_grad(false)),
                    _ => {}
                }
                target(device, step)
            },
        );
    }
}

fn graphed_leaves_no_gradient_of_another_branch(device: Device) {
    assert_graphed_alike(
        (ADAMW(), &|| Model::with_shapes(device, &[&[3], &[5]])),
        |model, optimizer, x| {
            let weight = model.weights().remove(usize::from(x.numel() == 5));
            optimizer.backward_step_clip_norm(&loss_of(&[weight], x), 1.0)
        },
        |_, _, step| noise(&[3 + 2 * (step % 2)], step).to(device),
    );
}

fn graphed_steps_on_gradients_from_outside(device: Device) {
    // The gradients stay in place, but the second variable gets one only late.
    assert_graphed_alike(
        (ADAMW(), &|| Model::with_shapes(device, &[&[3], &[5]])),
        |_, optimizer, _| optimizer.step_clip_norm(1.0),
        |model, _, step| {
            model.weights().iter_mut().for_each(Tensor::zero_grad);
            model.loss_of(step, |at| at == 0 || step > 15).backward();
            target(device, step)
        },
    );
    // One micro-batch is outside, and leaves new gradients for the function to add to.
    assert_graphed_alike(
        (ADAMW(), &|| Model::with_shapes(device, &[&[3], &[5]])),
        |model, optimizer, x| {
            loss_of(&model.weights(), x).backward();
            optimizer.step_clip_norm(1.0)?;
            optimizer.zero_grad()
        },
        |model, _, step| {
            model.loss(step).backward();
            target(device, step)
        },
    );
}

fn graphed_steps_on_new_gradients(device: Device) {
    for drops_inside in [false, true] {
        assert_graphed_alike(
            (ADAMW(), &|| Model::with_shapes(device, &[&[3], &[5]])),
            |_, optimizer, _| {
                optimizer.step_clip_norm(1.0)?;
                if drops_inside { optimizer.zero_grad() } else { Ok(()) }
            },
            |model, optimizer, step| {
                if !drops_inside {
                    optimizer.zero_grad().unwrap();
                }
                model.loss(step).backward();
                target(device, step)
            },
        );
    }
}

fn graphed_takes_a_change_while_it_warms_up(device: Device) {
    for unfreezes_at in 1..6 {
        assert_graphed_alike(
            (ADAMW(), &|| Model::with_shapes(device, &[&[3], &[5]])),
            |model, optimizer, x| {
                loss_of(&model.weights(), x).backward();
                optimizer.step()?;
                optimizer.zero_grad()
            },
            |model, _, step| {
                drop(model.weights()[1].set_requires_grad(step >= unfreezes_at));
                target(device, step)
            },
        );
    }
}

fn graphed_trains_in_mixed_precision(device: Device) {
    assert_graphed_alike(
        (ADAMW(), &|| Model::with_shapes(device, &[&[16, 16]])),
        |model, optimizer, x| {
            let weight = model.weights().remove(0);
            let forward =
                || x.matmul(&weight).relu().matmul(&weight).mse_loss(x, tch::Reduction::Mean);
            optimizer.backward_step(&tk::autocast(Kind::BFloat16, forward)?)
        },
        |_, _, step| noise(&[8, 16], step).to(device),
    );
}

/// A model and its optimizer after one step towards `x`.
fn warmed_up(config: Config, x: &Tensor) -> (Model, Optimizer) {
    let model = Model::new(GPU);
    let optimizer = config.ours(&model);
    optimizer.backward_step(&loss_of(&model.weights(), x)).unwrap();
    (model, optimizer)
}

fn capture_step(model: &Model, optimizer: &Optimizer, x: &Tensor) -> Graph {
    Graph::capture(GPU, || optimizer.backward_step_clip_norm(&loss_of(&model.weights(), x), 50.0))
        .unwrap()
        .0
}

fn replays_a_whole_step() {
    for config in Config::each_kernel() {
        let mut x = target(GPU, 0);
        let [(ours, optimizer), (eager, reference)] = [(); 2].map(|()| warmed_up(config, &x));
        let mut graph = capture_step(&ours, &optimizer, &x);
        for step in 1..100 {
            x.copy_(&target(GPU, step));
            for optimizer in [&optimizer, &reference] {
                optimizer.set_lr_group(step as usize % 2, 0.1 / step as f64).unwrap();
            }
            graph.replay().unwrap();
            reference.backward_step_clip_norm(&loss_of(&eager.weights(), &x), 50.0).unwrap();
            assert_eq!(norm_of(&optimizer), norm_of(&reference), "{config:?}, step {step}");
        }
        assert_same_bits(&ours.all_weights(), &eager.all_weights(), config);
        assert!(saved(&optimizer) == saved(&reference), "{config:?}");
        // The graph keeps the state alive.
        drop(optimizer);
        graph.replay().unwrap();
        reference.backward_step_clip_norm(&loss_of(&eager.weights(), &x), 50.0).unwrap();
        assert_same_bits(&ours.all_weights(), &eager.all_weights(), config);
    }
}

fn replays_from_a_loaded_state() {
    let x = target(GPU, 0);
    let [(mut model, optimizer), (start, _)] = [(); 2].map(|()| warmed_up(ADAMW(), &x));
    let file = tempfile::NamedTempFile::new().unwrap();
    optimizer.save(file.path()).unwrap();
    let mut graph = capture_step(&model, &optimizer, &x);
    let [first, second] = [(); 2].map(|()| {
        model.0.copy(&start.0).unwrap();
        optimizer.load(file.path()).unwrap();
        (0..5).for_each(|_| graph.replay().unwrap());
        optimizer.set_lr(1.0).unwrap();
        model.all_weights()
    });
    assert_same_bits(&second, &first, "after a load");
}

fn refuses_to_make_state_in_a_capture() {
    let (x, model, on_cpu) = (target(GPU, 0), Model::new(GPU), Model::new(CPU));
    let optimizer = ADAMW().ours(&model);
    loss_of(&model.weights(), &x).backward();
    assert_not_capturable(Graph::capture(GPU, || optimizer.step()), &["`w0`", "run one step"]);
    assert_not_capturable(Graph::capture(GPU, || optimizer.save("unused")), &["saves or loads"]);
    let made_inside = Graph::capture(GPU, || Optimizer::new(MOMENTUM, &model.0, 0.1));
    assert_not_capturable(made_inside, &["makes an optimizer"]);
    let cpu_optimizer = ADAMW().ours(&on_cpu);
    on_cpu.loss(0).backward();
    assert_not_capturable(Graph::capture(GPU, || cpu_optimizer.step()), &["on the CPU"]);

    optimizer.step().unwrap();
    assert_same_bits(&model.all_weights(), &warmed_up(ADAMW(), &x).0.all_weights(), "afterwards");
}

fn refuses_to_replay_on_other_gradients() {
    let (model, optimizer) = warmed_up(ADAMW(), &target(GPU, 0));
    let (mut graph, ()) = Graph::capture(GPU, || optimizer.step()).unwrap();
    model.weights().iter_mut().for_each(Tensor::zero_grad);
    model.loss(1).backward();
    graph.replay().unwrap();
    optimizer.zero_grad().unwrap();
    assert_invalid(graph.replay(), &["gradients", "zero the gradients in place"]);
    model.loss_of(2, |at| at == 0).backward();
    assert_invalid(graph.replay(), &["gradients"]);

    let (mut graph, ()) = Graph::capture(GPU, || optimizer.step()).unwrap();
    graph.replay().unwrap();
    model.loss(3).backward();
    assert_invalid(graph.replay(), &["gradients"]);
}

fn refuses_to_replay_without_a_new_momentum() {
    let x = target(GPU, 0);
    let (model, optimizer) = warmed_up(Config::Sgd(nn::Sgd::default()), &x);
    let mut graph = capture_step(&model, &optimizer, &x);
    graph.replay().unwrap();
    optimizer.set_momentum(0.9).unwrap();
    assert_invalid(graph.replay(), &["capture again"]);
}

fn refuses_to_replay_after_a_freeze() {
    let x = target(GPU, 0);
    let (mut model, optimizer) = warmed_up(ADAMW(), &x);
    let mut graph = capture_step(&model, &optimizer, &x);
    model.0.freeze();
    assert_invalid(graph.replay(), &["frozen"]);
    model.0.unfreeze();
    graph.replay().unwrap();
}

fn refuses_to_replay_past_outside_gradients() {
    let x = target(GPU, 0);
    let (model, optimizer) = warmed_up(ADAMW(), &x);
    optimizer.zero_grad().unwrap();
    let last_micro_batch = || {
        loss_of(&model.weights(), &x).backward();
        optimizer.step()?;
        optimizer.zero_grad()
    };
    let (mut graph, ()) = Graph::capture(GPU, last_micro_batch).unwrap();
    graph.replay().unwrap();
    model.loss(1).backward();
    assert_invalid(graph.replay(), &["gradients"]);
}

fn refuses_to_replay_past_a_new_variable() {
    let x = target(GPU, 0);
    let (model, optimizer) = warmed_up(ADAMW(), &x);
    let mut graph = capture_step(&model, &optimizer, &x);
    graph.replay().unwrap();
    drop(model.0.root().zeros("late", &[3]));
    assert_invalid(graph.replay(), &["gained a variable", "capture again"]);
}

fn refuses_a_setter_in_a_graph() {
    let (_model, optimizer) = warmed_up(ADAMW(), &target(GPU, 0));
    assert_not_capturable(Graph::capture(GPU, || optimizer.set_lr(0.1)), &["changes a setting"]);
}

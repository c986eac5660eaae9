//! The generators' state, and deterministic mode.

use tk::{rng_state, set_rng_state};

use crate::common::*;

on_each_device!(
    repeats_dropout_from_a_file,
    takes_its_place_among_fused_ops,
    refuses_a_bad_state,
    switches_deterministic_mode,
);
on_gpu!(steers_the_replays_of_a_graph, adds_in_a_fixed_order);

/// On the CPU an odd count of normal numbers leaves one in the state.
fn draws(device: Device) -> Tensor {
    Tensor::randn([7], (Kind::Double, device)).repeat([99]).dropout(0.5, true)
}

fn repeats_dropout_from_a_file(device: Device) {
    let file = tempfile::NamedTempFile::new().unwrap();
    drop(draws(device));
    Tensor::write_safetensors(&[("rng", rng_state(device).unwrap())], &file).unwrap();
    let expected = draws(device);
    tch::manual_seed(99);
    assert!(!draws(device).equal(&expected));

    let state = Tensor::read_safetensors(&file).unwrap().remove(0).1;
    let with_gaps = Tensor::stack(&[&state, &state], 1).select(1, 0);
    for state in [state, with_gaps] {
        set_rng_state(device, &state).unwrap();
        assert_same_bits(&draws(device), &expected, "after the restore");
    }
}

fn takes_its_place_among_fused_ops(device: Device) {
    tk::testing::defer_on_cpu(device == CPU);
    let call = || {
        let (before, state) = (draws(device) * 2, rng_state(device).unwrap());
        let first = draws(device) * 2;
        set_rng_state(device, &state.copy()).unwrap();
        [before, first, draws(device) * 2]
    };
    let results = Vec::from_iter((0..8).map(|_| tk::fuse(call).unwrap()));
    tk::testing::defer_on_cpu(false);
    for [before, first, again] in results {
        assert_same_bits(&again, &first, "under fuse");
        assert!(!before.equal(&first));
    }
}

fn refuses_a_bad_state(device: Device) {
    let state = rng_state(device).unwrap();
    let length = state.size()[0];
    let mut misfits =
        vec![state.narrow(0, 0, length / 2), state.to_kind(Kind::Int), state.view([2, -1])];
    if device == GPU {
        misfits.extend([state.to(GPU), rng_state(CPU).unwrap()]);
        assert_invalid(set_rng_state(CPU, &state), &["`state`", "for cpu"]);
    }
    for misfit in misfits {
        assert_invalid(set_rng_state(device, &misfit), &["`state`", &format!("{length} bytes")]);
    }
    assert_invalid(set_rng_state(device, &state.full_like(255)), &["`state` is damaged"]);
    assert_invalid(set_rng_state(device, &Tensor::new()), &["`state`"]);
    assert!(rng_state(Device::Cuda(99)).is_err() && set_rng_state(Device::Mps, &state).is_err());
    assert_same_bits(&rng_state(device).unwrap(), &state, "the state");
}

fn steers_the_replays_of_a_graph() {
    let (mut graph, drawn) = Graph::capture(GPU, || tk::Result::Ok(draws(GPU))).unwrap();
    graph.replay().unwrap();
    let state = rng_state(GPU).unwrap();
    let expected = draws(GPU);
    set_rng_state(GPU, &state).unwrap();
    graph.replay().unwrap();
    assert_same_bits(&drawn, &expected, "a replay");
    assert_not_capturable(Graph::capture(GPU, || rng_state(GPU)), &["generator's state"]);
    assert_not_capturable(Graph::capture(GPU, || set_rng_state(GPU, &state)), &["generator's"]);
}

fn switches_deterministic_mode(device: Device) {
    let (ones, places) = (Tensor::ones([2], (Kind::Float, device)), on(device, &[0_i64, 0]));
    let put = || ones.f_put(&places, &ones, false);
    set_deterministic(true);
    assert!(put().unwrap_err().to_string().contains("deterministic"));
    set_deterministic(false);
    assert!(put().is_ok());
}

fn adds_in_a_fixed_order() {
    let terms = Tensor::randn([1 << 20], (Kind::Float, GPU));
    let places = Tensor::randint(4, [1 << 20], (Kind::Int64, GPU));
    let sums = || Tensor::zeros([4], (Kind::Float, GPU)).index_add(0, &places, &terms);
    set_deterministic(true);
    let first = sums();
    (0..8).for_each(|call| assert_same_bits(&tk::fuse(sums).unwrap(), &first, call));
}

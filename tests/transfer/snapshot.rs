//! `VarStoreSnapshot`.

use std::thread;

use futures_executor::block_on;
use tch::nn;
use tk::VarStoreSnapshot;

use crate::common::*;

on_each_device!(
    saves_what_a_store_loads,
    follows_a_store_that_changes,
    keeps_its_values_if_refused
);
on_gpu!(
    holds_one_moment_while_stalled,
    borrows_no_more_memory_than_allowed,
    keeps_to_its_limit_over_many_stalled_takes
);

fn store(device: Device) -> nn::VarStore {
    let store = nn::VarStore::new(device);
    let weights = [
        Tensor::randn([300, 1000], (Kind::Float, device)),
        Tensor::randn([7, 5], (Kind::BFloat16, device)).tr(),
        Tensor::randn([], (Kind::Float, device)),
        Tensor::randn([0], (Kind::Float, device)),
    ];
    for (at, weight) in weights.into_iter().enumerate() {
        add_variable(&store, &format!("w{at}"), weight, Some(0));
    }
    add_variable(&store, "count", on(device, &[3_i64]), None);
    store
}

/// By name.
fn copies_of(store: &nn::VarStore) -> Vec<(String, Tensor)> {
    let copy = |(name, t): (String, Tensor)| (name, t.detach().to(CPU).copy());
    let mut copies = Vec::from_iter(store.variables().into_iter().map(copy));
    copies.sort_by(|a, b| a.0.cmp(&b.0));
    copies
}

fn train(store: &nn::VarStore) {
    store.variables().values().for_each(|t| drop(t.detach().g_add_scalar_(1)));
}

#[track_caller]
fn assert_holds(snapshot: &mut VarStoreSnapshot, expected: &[(String, Tensor)]) {
    let tensors = snapshot.tensors().unwrap();
    assert_eq!(tensors.len(), expected.len());
    for ((name, t), (expected_name, expected)) in tensors.into_iter().zip(expected) {
        assert_eq!(name, expected_name);
        assert_same_bits(t, expected, name);
    }
}

fn saves_what_a_store_loads(device: Device) {
    let (weights, folder) = (store(device), tempfile::tempdir().unwrap());
    let (mut snapshot, expected) = (VarStoreSnapshot::new(&weights).unwrap(), copies_of(&weights));
    assert_invalid(snapshot.save(folder.path().join("early")), &["call `take`"]);
    snapshot.take(&weights).unwrap();
    train(&weights);
    let paths = ["weights.safetensors", "weights.ot"].map(|name| folder.path().join(name));
    thread::scope(|scope| {
        scope.spawn(|| {
            block_on(snapshot.ready()).unwrap();
            paths.iter().for_each(|path| snapshot.save(path).unwrap());
        });
    });
    for path in &paths {
        let mut loaded = store(device);
        loaded.load(path).unwrap();
        for ((name, t), (_, expected)) in copies_of(&loaded).iter().zip(&expected) {
            assert_same_bits(t, expected, (name, path));
        }
    }
    assert!(matches!(snapshot.save(folder.path().join("no/folder")), Err(Error::Io { .. })));
}

fn follows_a_store_that_changes(device: Device) {
    let mut weights = store(device);
    let mut snapshot = VarStoreSnapshot::new(&weights).unwrap();
    let mut take = |weights: &nn::VarStore| {
        snapshot.take(weights).unwrap();
        assert_holds(&mut snapshot, &copies_of(weights));
        snapshot
            .tensors()
            .unwrap()
            .iter()
            .find(|entry| entry.0 == "w0")
            .map(|entry| entry.1.data_ptr())
    };
    let first = take(&weights);
    train(&weights);
    drop(weights.root().ones("later", &[9]));
    assert_eq!(take(&weights), first, "the buffer is reused");
    weights.half();
    take(&weights);
    assert_eq!(take(&nn::VarStore::new(device)), None);
}

fn keeps_its_values_if_refused(device: Device) {
    let weights = store(device);
    let (mut snapshot, expected) = (VarStoreSnapshot::new(&weights).unwrap(), copies_of(&weights));
    snapshot.take(&weights).unwrap();
    train(&weights);
    let alias = snapshot.tensors().unwrap()[3].1.shallow_clone();
    assert_invalid(snapshot.take(&weights), &["VarStoreSnapshot::take", "only handle"]);
    drop(alias);
    if device.is_cuda() {
        assert_not_capturable(Graph::capture(device, || snapshot.take(&weights)), &["host memory"]);
    }
    assert_holds(&mut snapshot, &expected);
}

fn holds_one_moment_while_stalled() {
    for max_gpu_bytes in [u64::MAX, 1000, 0] {
        let weights = store(GPU);
        // Its download takes far longer than the step that follows.
        drop(weights.root().zeros("big", &[1 << 26]));
        let mut snapshot =
            VarStoreSnapshot::new(&weights).unwrap().with_max_gpu_bytes(max_gpu_bytes);
        snapshot.take(&weights).unwrap();
        train(&weights);
        let expected = copies_of(&weights);
        synchronize();

        let stall = Stall::start();
        snapshot.take(&weights).unwrap();
        train(&weights);
        assert!(stall.is_running(), "the call waited for the GPU");
        let litter = Tensor::full([1 << 26], 7, (Kind::Float, GPU));
        assert_holds(&mut snapshot, &expected);
        drop(litter);
    }
}

fn borrows_no_more_memory_than_allowed() {
    let weights = store(GPU);
    for (allowed, expected) in [(0, 0..1), (1 << 20, 1..1 << 20), (u64::MAX, 1_200_000..3 << 20)] {
        let mut snapshot = VarStoreSnapshot::new(&weights).unwrap().with_max_gpu_bytes(allowed);
        let before = tk::memory::allocated(GPU).unwrap();
        let ((), extra) = extra_gpu_bytes(|| snapshot.take(&weights).unwrap());
        assert!(expected.contains(&extra), "{extra} of {allowed}");
        assert_eq!(tk::memory::allocated(GPU).unwrap(), before);
    }
}

fn keeps_to_its_limit_over_many_stalled_takes() {
    const BYTES: u64 = 32 << 20;
    let weights = nn::VarStore::new(GPU);
    drop(weights.root().zeros("big", &[BYTES as i64 / 4]));
    for max_gpu_bytes in [BYTES, u64::MAX] {
        let mut snapshot =
            VarStoreSnapshot::new(&weights).unwrap().with_max_gpu_bytes(max_gpu_bytes);
        train(&weights);
        tk::memory::empty_cache();
        let (before, stall) = (tk::memory::reserved(GPU).unwrap(), Stall::times(3));
        for _ in 0..30 {
            train(&weights);
            snapshot.take(&weights).unwrap();
        }
        let borrowed = tk::memory::reserved(GPU).unwrap() - before;
        assert!(stall.is_running() && borrowed < 2 * BYTES, "{borrowed} bytes");
        assert_holds(&mut snapshot, &copies_of(&weights));
        let ((), extra) = extra_gpu_bytes(|| snapshot.take(&weights).unwrap());
        assert_eq!(extra, BYTES, "once the downloads are done, it has room again");
    }
}

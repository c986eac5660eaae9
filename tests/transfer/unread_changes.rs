//! The changes in a result that is dropped come again.

use crate::common::*;

on_each_device!(
    delivers_them_in_the_next_call,
    delivers_them_within_the_capacity,
    keeps_a_replica_right_whatever_is_dropped,
    lets_a_program_start_afresh,
    keeps_the_bases_of_one_buffer_apart,
);
on_gpu!(delivers_them_after_a_timeout_when_stalled, frees_its_memory_once_they_are_read);

fn read(current: &Tensor, base: &mut Tensor, capacity: i64) -> (Vec<i64>, Vec<i32>, i64) {
    let found = tk::changes(current, base, capacity).unwrap().wait().unwrap();
    (values(&found.indices), values(&found.values), found.remaining)
}

fn delivers_them_in_the_next_call(device: Device) {
    let mut base = on(device, &[0, 0, 0, 0]);
    drop(tk::changes(&on(device, &[1, 2, 0, 0]), &mut base, 4).unwrap());
    let current = on(device, &[1, 0, 0, 4]);
    assert_eq!(read(&current, &mut base, 4), (vec![0, 1, 3], vec![1, 0, 4], 0));
    assert_eq!(read(&current, &mut base, 4), (vec![], vec![], 0));
}

fn delivers_them_within_the_capacity(device: Device) {
    let (current, mut base) = (on(device, &[1, 2, 3]), on(device, &[0, 0, 0]));
    (0..3).for_each(|_| drop(tk::changes(&current, &mut base, 3).unwrap()));
    assert_eq!(read(&current, &mut base, 2), (vec![0, 1], vec![1, 2], 1));
    assert_eq!(read(&current, &mut base, 2), (vec![2], vec![3], 0));
}

/// Several results are on their way at a time, and elements go back to values that they had.
fn keeps_a_replica_right_whatever_is_dropped(device: Device) {
    let mut dice = fastrand::Rng::with_seed(1);
    let deep = View::awkward().pop().unwrap();
    let ordinary = [
        Tensor::zeros([70_003], (Kind::Uint8, device)).narrow(0, 3, 70_000),
        Tensor::zeros([31, 17], (Kind::Half, device)).tr(),
        Tensor::zeros([], (Kind::Double, device)),
    ];
    for mut bases in [Vec::from(ordinary), vec![deep.random(Kind::Int, device)]] {
        let mut replicas = Vec::from_iter(bases.iter().map(Tensor::copy));
        // Laid out like the bases, so that the kernel takes its widest loads.
        let like = |t: &Tensor| {
            let mut copy = View::contiguous(&t.size(), 3).random(t.kind(), device);
            copy.copy_(t);
            copy
        };
        let currents = Vec::from_iter(bases.iter().map(like));
        let mut deliver = |pending: tk::Pending<Vec<tk::Changes>>| {
            let deltas = pending.wait().unwrap();
            deltas.iter().zip(&mut replicas).for_each(|(delta, to)| delta.apply(to).unwrap());
            deltas.iter().map(|delta| delta.remaining).sum::<i64>()
        };
        let mut call = || tk::changes_all(&Vec::from_iter(&currents), &mut bases, 9000).unwrap();
        let mut on_their_way = std::collections::VecDeque::new();
        for _ in 0..60 {
            for current in &currents {
                let changing = random_mask(&current.size(), 0.2, device);
                let _ = current.shallow_clone().masked_fill_(&changing, dice.i64(0..2));
            }
            on_their_way.push_back(call());
            match dice.u8(0..3) {
                0 => drop(on_their_way.remove(dice.usize(0..on_their_way.len()))),
                1 => drop(deliver(on_their_way.pop_front().unwrap())),
                _ => {}
            }
        }
        drop(on_their_way);
        while deliver(call()) > 0 {}
        replicas.iter().zip(&currents).for_each(|(ours, to)| assert_same_bits(ours, to, "replica"));
    }
}

fn lets_a_program_start_afresh(device: Device) {
    let mut base = on(device, &[0, 0]);
    drop(tk::changes(&on(device, &[1, 2]), &mut base, 2).unwrap());
    let current = on(device, &[7, 8]);
    let mut replica = current.copy();
    base.copy_(&current);
    tk::changes(&current, &mut base, 2).unwrap().wait().unwrap().apply(&mut replica).unwrap();
    assert_eq!(values::<i32>(&replica), [7, 8]);
}

fn keeps_the_bases_of_one_buffer_apart(device: Device) {
    let (buffer, current) = (on(device, &[0, 0, 0, 0]), on(device, &[0, 5]));
    drop(tk::changes(&current, &mut buffer.narrow(0, 0, 2), 2).unwrap());
    assert!(read(&on(device, &[0, 0]), &mut buffer.narrow(0, 2, 2), 2).0.is_empty());
    assert_eq!(read(&current, &mut buffer.narrow(0, 0, 2), 2), (vec![1], vec![5], 0));
}

fn delivers_them_after_a_timeout_when_stalled() {
    let (current, mut base) = (on(GPU, &[0, 5]), on(GPU, &[0, 0]));
    let side = Stream::new(GPU).unwrap();
    let pending = assert_does_not_wait(|| {
        let mut timed_out = tk::changes(&current, &mut base.zero_(), 2).unwrap();
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        let _ = std::pin::Pin::new(&mut timed_out).poll(&mut context);
        drop(timed_out);
        side.scope(|| tk::changes(&current, &mut base, 2).unwrap())
    });
    assert_eq!(values::<i32>(&pending.wait().unwrap().values), [5]);
}

fn frees_its_memory_once_they_are_read() {
    let current = Tensor::ones([1 << 20], (Kind::Int, GPU));
    let mut base = current.zeros_like();
    let before = tk::memory::allocated(GPU).unwrap();
    drop(tk::changes(&current, &mut base, 10).unwrap());
    let (found, extra) = extra_gpu_bytes(|| read(&current, &mut base, i64::MAX));
    assert!(found.0.len() == 1 << 20 && extra < 1 << 18, "{extra} bytes");
    assert_eq!(tk::memory::allocated(GPU).unwrap(), before);
}

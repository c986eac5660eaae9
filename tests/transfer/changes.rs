//! `changes`.

use crate::common::*;

on_each_device!(
    reports_every_layout,
    compares_bits,
    loses_nothing_beyond_the_capacity,
    falls_back_in_deterministic_mode,
    rejects_bad_input
);
on_gpu!(does_not_wait_when_stalled, indexes_a_huge_tensor);

/// The flat positions where the bits differ, and the values of `current` there.
fn differences(current: &Tensor, base: &Tensor) -> (Tensor, Tensor) {
    let flat =
        |t: &Tensor| bits(t).to(CPU).reshape([t.numel() as i64, (width(t.kind()) / 8).max(1)]);
    let indices = flat(current).ne_tensor(&flat(base)).any_dim(1, false).nonzero().view([-1]);
    let values = flat(current).index_select(0, &indices);
    (indices, values)
}

fn reports_every_layout(device: Device) {
    let mut density = densities();
    // More tiles than one look back reaches.
    let long = View::contiguous(&[2_200_001], 2);
    for kind in ONE_KIND_PER_WIDTH.into_iter().chain([
        Kind::Bool,
        #[cfg(libtorch_from = "2.11")]
        Kind::Float8e5m2,
        Kind::ComplexFloat,
    ]) {
        for view in View::awkward().iter().chain((width(kind) <= 2).then_some(&long)) {
            let buffer = view.random_buffer(kind, device);
            let current_view = &view.partners()[(view.offset % 2) as usize];
            let current = current_view.random(kind, device);
            let kept = random_mask(&view.size, 1.0 - density(), device);
            bits(&current)
                .copy_(&bits(&view.of(&buffer)).where_self(&kept.unsqueeze(-1), &bits(&current)));
            let (indices, new_values) = differences(&current, &view.of(&buffer));
            let expected = buffer.copy();
            bits(&view.of(&expected)).copy_(&bits(&current));

            let call = || tk::changes(&current, &mut view.of(&buffer), i64::MAX);
            let pending = if view.size.len() < 9 { served(device, call) } else { call().unwrap() };
            let found = pending.wait().unwrap();
            assert_same_bits(&found.indices, &indices, (kind, view));
            assert_same_bits(&bits(&found.values), &new_values, (kind, view));
            assert_eq!(
                (found.values.kind(), found.values.device(), found.remaining),
                (kind, CPU, 0)
            );
            assert_same_bits(&buffer, &expected, (kind, view));
        }
    }
}

fn compares_bits(device: Device) {
    let current = on(device, &[-0.0, f32::NAN, 1.0]).set_requires_grad(true);
    let mut base = on(device, &[0.0, f32::NAN, 1.0]);
    let found = tk::changes(&current, &mut base, 3).unwrap().wait().unwrap();
    assert_eq!((values::<i64>(&found.indices), base.internal_version()), (vec![0], 1));
}

fn loses_nothing_beyond_the_capacity(device: Device) {
    let current = random_mask(&[400_000], 0.3, device).to_kind(Kind::BFloat16);
    let (mut base, mut replica) = (current.zeros_like(), current.zeros_like().to(CPU));
    let mut left = current.count_nonzero(None).int64_value(&[]);
    for capacity in [0, 1, 19_661, 70_000, 70_000, 5] {
        let found = tk::changes(&current, &mut base, capacity).unwrap().wait().unwrap();
        let delivered = left.min(capacity);
        left -= delivered;
        assert_eq!((found.indices.size()[0], found.remaining), (delivered, left));
        let _ = replica.index_copy_(0, &found.indices, &found.values);
        assert_same_bits(&replica, &base, capacity);
    }
    assert_same_bits(&replica, &current, "caught up");
}

fn falls_back_in_deterministic_mode(device: Device) {
    // It has too many dimensions for the kernel.
    let deep = View::awkward().pop().unwrap();
    let (current, mut base) = (deep.random(Kind::Int, device), deep.random(Kind::Int, device));
    let (indices, _) = differences(&current, &base);
    set_deterministic(true);
    let found = served(CPU, || tk::changes(&current, &mut base, 100)).wait().unwrap();
    set_deterministic(false);
    assert_same_bits(&found.indices, &indices.narrow(0, 0, 100), "delivered");
    assert_same_bits(&differences(&current, &base).0, &indices.slice(0, 100, None, 1), "left");
}

fn rejects_bad_input(device: Device) {
    let (current, mut base) = (on(device, &[1, 2]), on(device, &[0, 0]));
    assert_invalid(tk::changes(&current, &mut base, -1), &["changes", "`capacity`", "-1"]);
    assert_invalid(
        tk::changes(&current.view([2, 1]), &mut base, 2),
        &["`current`", "[2]", "[2, 1]"],
    );
    assert_invalid(
        tk::changes(&current.to_kind(Kind::Float), &mut base, 2),
        &["`current`", "Int", "Float"],
    );
    assert_invalid(tk::changes(&base.shallow_clone(), &mut base, 2), &["overlap"]);
    assert_invalid(tk::changes(&current, &mut Tensor::new(), 2), &["`base`", "undefined"]);
    assert_eq!(values::<i32>(&base), [0, 0]);
}

fn does_not_wait_when_stalled() {
    let (current, mut base) = (on(GPU, &[0, 5]), on(GPU, &[0, 0]));
    let pending = assert_does_not_wait(|| tk::changes(&current, &mut base.zero_(), 2).unwrap());
    assert!(!pending.is_ready());
    assert_eq!(values::<i32>(&pending.wait().unwrap().values), [5]);
}

fn indexes_a_huge_tensor() {
    let expected = [3, 1 << 31, (1 << 32) + 6];
    let mut base = Tensor::zeros([(1 << 32) + 7], (Kind::Uint8, GPU));
    let current = base.zeros_like();
    expected.iter().for_each(|&at| drop(current.select(0, at).fill_(1)));
    let found = served(GPU, || tk::changes(&current, &mut base, 9)).wait().unwrap();
    assert_eq!(values::<i64>(&found.indices), expected);
    assert!(base.equal(&current));
}

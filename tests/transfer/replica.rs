//! Keeping replicas current: `changes_all`, and `Changes::apply`.

use tk::Changes;

use crate::common::*;

on_each_device!(
    applies_changes_to_every_layout,
    shares_the_capacity_among_many_tensors,
    refuses_changes_that_do_not_fit,
    refuses_lists_that_do_not_match,
);
on_gpu!(syncs_replicas_while_stalled);

fn with_changes(t: &Tensor, density: f64) -> Tensor {
    let other = random(&t.size(), t.kind(), t.device());
    tk::where_self(&other, &random_mask(&t.size(), density, t.device()), t).unwrap()
}

fn applies_changes_to_every_layout(device: Device) {
    for (number, layout) in View::awkward().into_iter().enumerate() {
        let kind = ONE_KIND_PER_WIDTH[number % ONE_KIND_PER_WIDTH.len()];
        for place in Place::all(device) {
            let buffer = place.copy(&layout.random_buffer(kind, CPU));
            let (mut replica, expected) = (layout.of(&buffer), buffer.copy());
            let mut base = replica.to(device).contiguous().copy();
            let current = with_changes(&base, 0.3);
            bits(&layout.of(&expected)).copy_(&bits(&current));

            let delta = tk::changes(&current, &mut base, i64::MAX).unwrap().wait().unwrap();
            delta.apply(&mut replica).unwrap();
            assert_same_bits(&buffer, &expected, (&layout, place));
        }
    }

    let mut negated = Tensor::zeros([3], (Kind::Float, device)).internal_neg_view();
    let version = negated.internal_version();
    Changes::new(on(CPU, &[0_i64, 2]), on(CPU, &[1.5_f32, 2.5])).apply(&mut negated).unwrap();
    assert_eq!(values::<f32>(&negated.resolve_neg()), [1.5, 0.0, 2.5]);
    assert!(negated.internal_version() > version);
}

fn shares_the_capacity_among_many_tensors(device: Device) {
    let sizes: [&[i64]; 6] = [&[300, 701], &[], &[0], &[70_001], &[5, 3], &[1 << 16]];
    for capacity in [1777, 30_000, i64::MAX] {
        let kinds = ONE_KIND_PER_WIDTH.iter().cycle();
        let mut bases =
            Vec::from_iter(sizes.iter().zip(kinds).map(|(size, &kind)| random(size, kind, device)));
        let mut replicas = Vec::from_iter(bases.iter().map(Tensor::copy));
        let currents = Vec::from_iter(bases.iter().map(|base| with_changes(base, 0.1)));
        let count = |(current, base): (&Tensor, &Tensor)| {
            bits(current).ne_tensor(&bits(base)).any_dim(-1, false).sum(None).int64_value(&[])
        };
        let mut left = Vec::from_iter(currents.iter().zip(&bases).map(count));
        while left.iter().any(|&left| left > 0) {
            let pending = served(device, || {
                tk::changes_all(&Vec::from_iter(&currents), &mut bases, capacity)
            });
            let mut room = capacity;
            for (at, delta) in pending.wait().unwrap().iter().enumerate() {
                let delivered = left[at].min(room);
                (left[at], room) = (left[at] - delivered, room - delivered);
                assert_eq!((delta.indices.size()[0], delta.remaining), (delivered, left[at]));
                delta.apply(&mut replicas[at]).unwrap();
                assert_same_bits(&replicas[at], &bases[at], (capacity, at));
            }
        }
        replicas
            .iter()
            .zip(&currents)
            .for_each(|(ours, current)| assert_same_bits(ours, current, capacity));
    }
    assert!(tk::changes_all(&[], &mut [], 5).unwrap().wait().unwrap().is_empty());
}

fn refuses_changes_that_do_not_fit(device: Device) {
    let mut replica = Tensor::zeros([2, 2], (Kind::Int, device));
    let mut apply =
        |indices: Tensor, values: Tensor| Changes::new(indices, values).apply(&mut replica);
    for indices in [[0_i64, 4], [-1, 2], [2, 2], [3, 1], [i64::MIN, -1]] {
        assert_invalid(apply(on(CPU, &indices), on(CPU, &[7, 7])), &["`indices`", "4 elements"]);
    }
    assert_invalid(apply(on(CPU, &[0_i64]), on(CPU, &[7, 7])), &["`values`", "[2]"]);
    assert_invalid(apply(on(CPU, &[0_i64]), on(CPU, &[7.0])), &["`values`", "dtype"]);
    assert_invalid(apply(on(CPU, &[0]), on(CPU, &[7])), &["`indices`", "Long"]);
    let delta =
        tk::changes(&on(device, &[7; 4]), &mut on(device, &[0; 4]), 4).unwrap().wait().unwrap();
    assert_invalid(delta.apply(&mut replica), &["[4]", "[2, 2]"]);
    assert_invalid(delta.apply(&mut Tensor::new()), &["undefined"]);
    assert_eq!(values::<i32>(&replica), [0; 4]);

    // One bad index among many, which several threads check.
    let indices = Tensor::arange(1 << 20, (Kind::Int64, CPU));
    let _ = indices.get(900_000).fill_(5);
    let mut long = Tensor::zeros([1 << 20], (Kind::Int64, device));
    assert_invalid(Changes::new(indices.copy(), indices).apply(&mut long), &["position 900000"]);
    assert_eq!(long.max().int64_value(&[]), 0);
}

fn refuses_lists_that_do_not_match(device: Device) {
    let (ones, zeros) = (on(device, &[1, 1]), on(device, &[0, 0]));
    let refuses = |currents: &[&Tensor], second: Tensor, words: &[&str]| {
        assert_invalid(tk::changes_all(currents, &mut [zeros.shallow_clone(), second], 9), words);
    };
    refuses(&[&ones], zeros.copy(), &["as many tensors"]);
    refuses(&[&ones, &ones], on(device, &[0]), &["currents[1]", "shape of `bases[1]`"]);
    refuses(&[&ones, &ones], zeros.shallow_clone(), &["bases[0]", "bases[1]", "overlap"]);
    refuses(&[&ones, &zeros], zeros.copy(), &["bases[0]", "currents[1]", "overlap"]);
    assert_eq!(values::<i32>(&zeros), [0, 0]);
}

fn syncs_replicas_while_stalled() {
    let current = random(&[100_000], Kind::Int, GPU);
    let mut bases = [(); 2].map(|()| current.zeros_like());
    let pending = assert_does_not_wait(|| {
        bases.iter_mut().for_each(|base| drop(base.zero_()));
        tk::changes_all(&[&current; 2], &mut bases, 200_000).unwrap()
    });
    let (mut delta, mut replica) = (pending.wait().unwrap().remove(1), current.zeros_like());
    assert_does_not_wait(|| delta.apply(&mut replica.zero_()).unwrap());
    drop((delta.indices.zero_(), delta.values.zero_()));
    assert_same_bits(&replica, &current, "changed at once");
}

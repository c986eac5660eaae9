//! `masked_select`, its padded and several-tensor forms, and `masked_scatter_`.

use crate::common::*;

on_each_device!(
    takes_the_dtypes_that_aten_takes,
    selects_from_several_tensors,
    scatters_in_order,
    refuses_a_short_source,
    gives_the_gradients_of_aten,
    rejects_bad_input,
);
on_gpu!(
    matches_aten_in_every_layout,
    mixes_sparse_and_dense_tiles,
    takes_long_tiles,
    takes_long_tiles_of_huge_tensors_at_every_width,
    mixes_sparse_and_dense_huge_tiles,
    #[cfg(libtorch_from = "2.6")]
    handles_a_huge_tensor,
    waits_only_if_it_must_when_stalled,
    runs_on_many_threads_and_streams,
);

fn check(kind: Kind, view: &View, mask: &Tensor) {
    let (device, case) = (mask.device(), (kind, view, mask.size(), mask.stride()));
    let buffer = view.random_buffer(kind, device);
    let t = view.of(&buffer);
    let expected = t.masked_select(mask);
    assert_same(&served(device, || tk::masked_select(&t, mask)), &expected, &case);

    let count = expected.size()[0];
    let padded = served(device, || tk::masked_select_padded(&t, mask, count + 5));
    let padding = Tensor::zeros([5], (kind, device));
    assert_same_bits(padded.values(), &Tensor::cat(&[&expected, &padding], 0), &case);
    assert_same_bits(&padded.to_host().unwrap().wait().unwrap(), &expected, &case);

    let source = View::new(&[count + count % 2], &[1 + count % 3], 1).random(kind, device);
    let scattered = buffer.copy();
    let _ = view.of(&scattered).masked_scatter_(mask, &source);
    served(device, || tk::masked_scatter_(&mut view.of(&buffer), mask, &source));
    assert_same_bits(&buffer, &scattered, &case);
}

fn matches_aten_in_every_layout() {
    let mut density = densities();
    for kind in ONE_KIND_PER_WIDTH {
        for view in View::awkward().iter().filter(|view| view.size.len() < 9) {
            view.partners()
                .iter()
                .for_each(|mask| check(kind, view, &mask.random_mask(density(), GPU)));
        }
    }
    let deep = View::awkward().pop().unwrap();
    let (t, mask) = (deep.random(Kind::Int, GPU), deep.random_mask(0.5, GPU));
    assert_same(&served(GPU, || tk::masked_select(&t, &mask)), &t.masked_select(&mask), "deep");
}

/// Tiles grow to several steps a warp only from some tens of millions of elements.
fn check_long_tiles(kind: Kind, density: f64) {
    let size = [34_003, 999];
    for view in [View::contiguous(&size, 1), View::new(&size, &[1, size[0]], 0)] {
        check(kind, &view, &View::contiguous(&size, 3).random_mask(density, GPU));
    }
}

fn takes_long_tiles() {
    check_long_tiles(Kind::Uint8, 0.01);
}

fn takes_long_tiles_of_huge_tensors_at_every_width() {
    for kind in ONE_KIND_PER_WIDTH {
        [0.002, 0.12, 0.5, 1.0].into_iter().for_each(|density| check_long_tiles(kind, density));
    }
}

fn check_patches(kind: Kind, mask: &Tensor) {
    let (mask, rows) = (mask.view([-1, 512]), mask.size()[0] / 512);
    let size = [rows, 512];
    for view in [
        View::contiguous(&size, 1),
        View::new(&size, &[515, 1], 0),
        View::new(&size, &[1, rows], 0),
    ] {
        check(kind, &view, &mask);
    }
    let t = random(&size, kind, mask.device());
    let expected = t.masked_select(&mask);
    // The first capacity ends in a sparse tile, and the second in a dense one.
    for capacity in [101, expected.size()[0] / 3] {
        let padded = tk::masked_select_padded(&t, &mask, capacity).unwrap();
        assert_same_bits(padded.values(), &expected.narrow(0, 0, capacity), (kind, capacity));
    }
}

fn mixes_sparse_and_dense_tiles() {
    let mask = patchy_mask(2 * 8192, 8192, GPU);
    ONE_KIND_PER_WIDTH.into_iter().for_each(|kind| check_patches(kind, &mask));
}

fn mixes_sparse_and_dense_huge_tiles() {
    check_patches(Kind::BFloat16, &patchy_mask(1 << 24, 65_536, GPU));
}

fn takes_the_dtypes_that_aten_takes(device: Device) {
    let mask = random_mask(&[300], 0.5, device);
    for kind in KINDS {
        let (t, source) = (random(&[300], kind, device), random(&[300], kind, device));
        let mut scattered = t.copy();
        let scatter = || {
            tk::masked_scatter_(&mut scattered, &mask, &source).map(|()| scattered.shallow_clone())
        };
        let results = [
            alike(device, scatter, t.f_masked_scatter(&mask, &source), ("scatter", kind)),
            alike(
                device,
                || tk::masked_select(&t, &mask),
                t.f_masked_select(&mask),
                ("select", kind),
            ),
        ];
        results.into_iter().flatten().for_each(|(ours, aten)| assert_same(&ours, &aten, kind));
        let picked = tk::masked_select_padded(&t, &mask, 300).unwrap().trim().unwrap();
        assert_same_bits(&bits(&picked), &bits(&t).index(&[Some(&mask)]), kind);
    }
}

fn selects_from_several_tensors(device: Device) {
    for beams in [6, 9000] {
        let mask = random_mask(&[beams, 1], 0.5, device);
        let mut tensors: Vec<_> =
            ONE_KIND_PER_WIDTH.iter().map(|&kind| random(&[beams, 5], kind, device)).collect();
        tensors.extend([random(&[beams, 1], Kind::Int, device), random(&[5], Kind::Half, device)]);
        let tensors: Vec<_> = tensors.iter().collect();
        let picked = served(device, || tk::masked_select_all(&tensors, &mask));
        assert_eq!(picked.len(), tensors.len());
        picked
            .iter()
            .zip(tensors)
            .for_each(|(ours, t)| assert_same(ours, &t.masked_select(&mask), beams));
    }
}

fn scatters_in_order(device: Device) {
    let mut t = Tensor::zeros([4], (Kind::Int, device));
    tk::masked_scatter_(
        &mut t,
        &on(device, &[true, false, true, false]),
        &on(device, &[7, 8, 9, 6]),
    )
    .unwrap();
    assert_eq!((values::<i32>(&t), t.internal_version()), (vec![7, 0, 8, 0], 1));
}

fn refuses_a_short_source(device: Device) {
    for length in [10, 100_000] {
        for tracked in [false, true] {
            let mut t = Tensor::zeros([2, length], (Kind::Float, device));
            let mask = Tensor::ones([length], (Kind::Bool, device));
            let source =
                Tensor::ones([2 * length - 1], (Kind::Float, device)).set_requires_grad(tracked);
            let needed = (2 * length).to_string();
            assert_invalid(
                tk::masked_scatter_(&mut t, &mask, &source),
                &["masked_scatter_", "`source`", &needed],
            );
            assert_invalid(tk::masked_scatter_(&mut t, &mask, &source.narrow(0, 0, 0)), &["has 0"]);
            assert_eq!((t.count_nonzero(None).int64_value(&[]), t.internal_version()), (0, 0));
        }
    }
}

fn gives_the_gradients_of_aten(device: Device) {
    let leaf = on(device, &[1.0_f32, 2.0, 3.0]).set_requires_grad(true);
    let mask = on(device, &[true, false, true]);
    let mut scattered = leaf.zeros_like();
    tk::masked_scatter_(&mut scattered, &mask, &leaf).unwrap();
    let all = tk::masked_select_all(&[&leaf, &mask], &mask).unwrap();
    (tk::masked_select(&leaf, &mask).unwrap().sum(None) + all[0].sum(None) + scattered.sum(None))
        .backward();
    assert_eq!(values::<f32>(&leaf.grad()), [3.0, 1.0, 2.0]);
    assert_invalid(tk::masked_select_padded(&leaf, &mask, 3), &["`t`", "grad"]);
}

fn rejects_bad_input(device: Device) {
    let (mut t, mask) = (on(device, &[1, 2, 3]), on(device, &[true, false, true]));
    let (source, short_mask) = (t.copy(), mask.narrow(0, 0, 2));
    assert_invalid(tk::masked_select(&t, &t), &["masked_select", "`mask`", "Bool", "Int"]);
    assert_invalid(tk::masked_select(&t, &short_mask), &["[3]", "[2]"]);
    assert_invalid(
        tk::masked_select_all(&[&t, &Tensor::new()], &mask),
        &["masked_select_all", "undefined"],
    );
    assert_invalid(tk::masked_select_padded(&t, &mask, -5), &["`capacity`", "-5"]);
    assert_invalid(tk::masked_select_padded(&t, &mask, i64::MAX), &["`capacity`"]);
    assert_invalid(tk::masked_scatter_(&mut t, &short_mask, &source), &["`mask`", "[3]", "[2]"]);
    assert_invalid(tk::masked_scatter_(&mut t, &mask, &mask), &["`source`", "Int", "Bool"]);
    let (tall, wide) = (t.get(0).expand([1 << 32, 1], false), mask.get(0).expand([1 << 32], false));
    assert_invalid(tk::masked_select(&tall, &wide), &["broadcast"]);
    let overflowed = tk::masked_select_padded(&t, &mask, 1).unwrap();
    assert!(matches!(overflowed.trim(), Err(Error::Overflow { count: 2, capacity: 1 })));
}

fn handles_a_huge_tensor() {
    let length = (1 << 32) + 4099;
    let mut t = random(&[length], Kind::Uint8, GPU);
    let mask = Tensor::ones([length], (Kind::Bool, GPU));
    let _ = mask.narrow(0, 0, 3).fill_(0);
    let picked = served(GPU, || tk::masked_select(&t, &mask));
    assert!(picked.equal(&t.narrow(0, 3, length - 3)));
    served(GPU, || tk::masked_scatter_(&mut t.zero_(), &mask, &picked));
    assert!(picked.equal(&t.narrow(0, 3, length - 3)));
}

fn waits_only_if_it_must_when_stalled() {
    for length in [100, 1_000_000] {
        let (mut t, mask) = (random(&[length], Kind::Int, GPU), random_mask(&[length], 0.5, GPU));
        let source = random(&[length], Kind::Int, GPU);
        let pending = assert_does_not_wait(|| {
            tk::masked_scatter_(&mut t, &mask, &source).unwrap();
            tk::masked_select_padded(&t, &mask, length).unwrap().to_host().unwrap()
        });
        let picked = pending.wait().unwrap();
        assert_same_bits(&picked, &source.narrow(0, 0, picked.size()[0]), length);
    }
}

fn runs_on_many_threads_and_streams() {
    let work = |thread: i64| {
        for round in 0..20 {
            let length = 1 + (thread * 7919 + round * 3571) % 60_000;
            let (t, mask) = (random(&[length], Kind::Int, GPU), random_mask(&[length], 0.3, GPU));
            assert_same(&tk::masked_select(&t, &mask).unwrap(), &t.masked_select(&mask), length);
            assert_same(&tk::nonzero(&mask).unwrap(), &mask.nonzero(), length);
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..6 {
            scope.spawn(move || Stream::new(GPU).unwrap().scope(|| work(thread)));
        }
    });
}

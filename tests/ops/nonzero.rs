//! `nonzero`, `nonzero_padded`, `count_nonzero` and `Padded`.

use crate::common::*;

on_each_device!(
    knows_zero_in_every_dtype,
    keeps_degenerate_shapes,
    pads_and_reports_overflow,
    rejects_bad_input,
);
on_gpu!(
    matches_aten_in_every_layout,
    matches_aten_at_tile_edges,
    matches_aten_on_large_transposed_tensors,
    mixes_sparse_and_dense_tiles,
    matches_aten_at_the_edges_of_huge_tiles,
    mixes_sparse_and_dense_huge_tiles,
    #[cfg(libtorch_from = "2.6")]
    indexes_a_huge_tensor,
    gives_no_count_for_an_expansion_too_huge_for_a_grid,
    stays_within_its_scratch,
    waits_only_if_it_must_when_stalled,
);

fn check(t: &Tensor, case: impl std::fmt::Debug + Copy) {
    let (device, expected) = (t.device(), t.nonzero());
    let count = expected.size()[0];
    assert_same(&served(device, || tk::nonzero(t)), &expected, case);
    assert_same(&served(device, || tk::count_nonzero(t, None)), &t.count_nonzero(None), case);
    let padded = served(device, || tk::nonzero_padded(t, count + 37));
    assert_same_bits(&padded.trim().unwrap(), &expected, case);
    assert_same_bits(&padded.to_host().unwrap().wait().unwrap(), &expected, case);
    assert_eq!(padded.values().narrow(0, count, 37).eq(-1).all().int64_value(&[]), 1, "{case:?}");
}

fn matches_aten_in_every_layout() {
    let mut density = densities();
    let repeating = View::new(&[70, 300], &[1, 0], 2);
    for kind in ONE_KIND_PER_WIDTH {
        for view in View::awkward().iter().chain([&repeating]) {
            let buffer = random_mask(&[view.buffer_length()], density(), GPU).to_kind(kind);
            check(&view.of(&buffer), (kind, view));
        }
    }
}

fn matches_aten_on_large_transposed_tensors() {
    let views = [
        View::new(&[1031, 1057], &[1, 1040], 3),
        View::new(&[33_000, 33], &[2, 66_001], 0),
        View::new(&[3, 70, 5003], &[360_000, 1, 71], 1),
    ];
    let mut density = densities();
    for kind in ONE_KIND_PER_WIDTH {
        for view in &views {
            let buffer = random_mask(&[view.buffer_length()], density(), GPU).to_kind(kind);
            check(&view.of(&buffer), (kind, view));
        }
    }
}

fn check_edges(edges: &[i64], device: Device) {
    let mut density = densities();
    for &edge in edges {
        for (length, offset) in [(edge - 1, 0), (edge, 0), (edge + 1, 0), (edge, 5), (edge - 5, 5)]
        {
            let view = View::contiguous(&[length], offset);
            check(&view.random_mask(density(), device), &view);
        }
    }
}

fn matches_aten_at_tile_edges() {
    check_edges(&[32, 1024, 8192, 16_384, 65_536], GPU);
}

/// Tiles of three steps a warp, and of the most.
fn matches_aten_at_the_edges_of_huge_tiles() {
    check_edges(&[3 << 24, 1 << 27], GPU);
}

fn check_patches(mask: &Tensor) {
    for t in [mask.view([-1]), mask.view([5, -1, 2]), mask.narrow(0, 3, mask.size()[0] - 3)] {
        let expected = t.nonzero();
        check(&t, &t.size());
        // The first capacity ends in a sparse tile, and the second in a dense one.
        for capacity in [101, expected.size()[0] / 3] {
            let padded = tk::nonzero_padded(&t, capacity).unwrap();
            assert_same_bits(padded.values(), &expected.narrow(0, 0, capacity), capacity);
        }
    }
}

fn mixes_sparse_and_dense_tiles() {
    check_patches(&patchy_mask(3 * 8192, 8192, GPU));
}

fn mixes_sparse_and_dense_huge_tiles() {
    check_patches(&patchy_mask(1 << 24, 65_536, GPU));
}

fn knows_zero_in_every_dtype(device: Device) {
    let special = on(device, &[0.0, -0.0, f32::NAN, f32::from_bits(1), f32::NEG_INFINITY]);
    assert_eq!(values::<i64>(&tk::nonzero(&special).unwrap()), [2, 3, 4]);

    for kind in KINDS {
        // Each element has one bit set, and every bit gets its turn.
        let bit = Tensor::arange(8 * width(kind), (Kind::Int64, CPU)).view([-1, 1]);
        let in_byte = &bit - Tensor::arange(width(kind), (Kind::Int64, CPU)) * 8_i64;
        let bytes = in_byte.ones_like().bitwise_left_shift(&in_byte.clamp(0, 8)) * in_byte.ge(0);
        let t = bytes.to_kind(Kind::Uint8).view([-1]).view_dtype(kind).repeat([300]).to(device);
        let wide = if kind == Kind::Bool {
            t.view_dtype(Kind::Uint8)
        } else {
            t.to_kind(Kind::ComplexDouble)
        };
        let expected = wide.to(CPU).nonzero();
        assert_same_bits(&tk::nonzero_padded(&t, 99_999).unwrap().trim().unwrap(), &expected, kind);
        if let Some((ours, aten)) =
            alike(device, || tk::nonzero(&t), t.f_nonzero(), ("nonzero", kind))
        {
            assert_same(&ours, &aten, kind);
        }
        if let Some((ours, aten)) =
            alike(device, || tk::count_nonzero(&t, None), t.f_count_nonzero(None), ("count", kind))
        {
            assert_same(&ours, &aten, kind);
        }
    }
}

fn keeps_degenerate_shapes(device: Device) {
    let size = |t: Tensor| tk::nonzero(&t.to(device)).unwrap().size();
    assert_eq!(size(Tensor::from(7)), [1, 0]);
    assert_eq!(size(Tensor::from(0)), [0, 0]);
    assert_eq!(size(Tensor::ones([3, 0, 2], (Kind::Int, CPU))), [0, 3]);

    let no_columns = tk::nonzero_padded(&Tensor::from(7).to(device), (1 << 46) + 1).unwrap();
    assert_eq!(no_columns.trim().unwrap().size(), [1, 0]);

    let t = random_mask(&[4, 6], 0.5, device).to_kind(Kind::Float).set_requires_grad(true);
    check(&t, "requires grad");
    assert_same(&tk::count_nonzero(&t, -1).unwrap(), &t.count_nonzero(-1), "along a dimension");
}

fn pads_and_reports_overflow(device: Device) {
    for length in [100, 100_000] {
        let t = Tensor::arange(length, (Kind::Int, device)).remainder(2);
        for capacity in [0, 7, length / 2 - 1] {
            let padded = tk::nonzero_padded(&t, capacity).unwrap();
            assert_same_bits(padded.values(), &t.nonzero().narrow(0, 0, capacity), capacity);
            assert_same(padded.count(), &t.count_nonzero(None), capacity);
            for error in [padded.trim().unwrap_err(), padded.to_host().unwrap().wait().unwrap_err()]
            {
                let is_right = matches!(error, Error::Overflow { count, capacity: room } if (count, room) == (length / 2, capacity));
                assert!(is_right, "{error:?}");
            }
        }
        for capacity in [length / 2, 3_000_000] {
            let padded = tk::nonzero_padded(&t, capacity).unwrap();
            assert_same_bits(padded.values(), &t.to(CPU).nonzero_static(capacity, -1), capacity);
            assert_eq!(padded.trim().unwrap().data_ptr(), padded.values().data_ptr());
        }
    }
}

fn rejects_bad_input(device: Device) {
    let t = on(device, &[1.0, 2.0]);
    assert_invalid(tk::nonzero_padded(&t, -1), &["nonzero_padded", "`capacity`", "-1"]);
    assert_invalid(tk::nonzero_padded(&t, i64::MAX), &["`capacity`", "9223372036854775807"]);
    assert_invalid(tk::nonzero(&Tensor::new()), &["nonzero", "undefined"]);
    assert_invalid(
        tk::count_nonzero(&t.to_sparse_sparse_dim(1), None),
        &["count_nonzero", "Sparse"],
    );
    assert!(tk::count_nonzero(&t, 3).is_err());

    let padded = tk::nonzero_padded(&t, 4).unwrap();
    let _ = padded.count().shallow_clone().fill_(1 << 40);
    assert!(matches!(padded.to_host().unwrap().wait(), Err(Error::Overflow { .. })));
    let _ = padded.count().shallow_clone().resize_([0]);
    assert_invalid(padded.to_host(), &["alias"]);
    assert_invalid(padded.trim(), &["alias"]);
}

fn indexes_a_huge_tensor() {
    for length in [(1 << 31) + 8, (1 << 32) + 8] {
        let expected = [0, (1 << 31) - 1, 1 << 31, length - 1];
        let mask = Tensor::zeros([length], (Kind::Bool, GPU));
        expected.iter().for_each(|&at| drop(mask.select(0, at).fill_(1)));
        assert_eq!(values::<i64>(&served(GPU, || tk::nonzero(&mask))), expected);
        let by_rows: Vec<_> = expected.iter().flat_map(|at| [at / 8, at % 8]).collect();
        assert_eq!(values::<i64>(&served(GPU, || tk::nonzero(&mask.view([-1, 8])))), by_rows);
        let overflowed = tk::nonzero_padded(&mask.logical_not(), 2).unwrap();
        assert_eq!(values::<i64>(overflowed.values()), [1, 2]);
        assert_eq!(
            tk::count_nonzero(&mask.logical_not(), None).unwrap().int64_value(&[]),
            length - 4
        );
    }
}

fn gives_no_count_for_an_expansion_too_huge_for_a_grid() {
    let t = Tensor::ones([1], (Kind::Float, GPU)).expand([(1 << 46) + 1], false);
    for result in [tk::count_nonzero(&t, None), tk::nonzero(&t)] {
        assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
    }
}

fn stays_within_its_scratch() {
    let mask = random_mask(&[6000, 7000], 0.001, GPU).tr();
    let (rows, extra) = extra_gpu_bytes(|| tk::nonzero(&mask).unwrap());
    assert!(extra as usize <= rows.numel() * 8 + mask.numel() / 6 + (1 << 20), "{extra}");
}

fn waits_only_if_it_must_when_stalled() {
    for length in [100, 1_000_000] {
        let mask = random_mask(&[length], 0.5, GPU);
        let (count, pending) = assert_does_not_wait(|| {
            let padded = tk::nonzero_padded(&mask, length).unwrap();
            (tk::count_nonzero(&mask, None).unwrap(), padded.to_host().unwrap())
        });
        assert_eq!(pending.wait().unwrap().size()[0], count.int64_value(&[]));
        let (expected, control_returned_early) = behind_stall(|| mask.nonzero());
        assert!(!control_returned_early);
        assert_same(&behind_stall(|| tk::nonzero(&mask).unwrap()).0, &expected, length);
    }
}

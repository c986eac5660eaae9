//! `masked_copy_`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::common::*;

on_each_device!(
    keeps_positions,
    copies_every_layout,
    copies_between_all_places,
    copies_more_than_the_staging_holds,
    copies_few_elements_of_pageable_tensors,
    copies_a_dense_patch_of_a_pageable_tensor,
    takes_host_inputs_in_any_order,
    applies_lazy_signs,
    rejects_bad_input,
    copies_between_interleaved_views,
);
on_gpu!(takes_no_gpu_memory, has_landed_on_return_when_stalled, copies_into_a_huge_tensor);

/// Checks the whole buffer under `view`, guards included.
fn check(kind: Kind, view: &View, place: Place, mask: &Tensor, src: &Tensor) {
    let buffer = place.copy(&view.random_buffer(kind, place.device()));
    let expected = Place::Pageable.copy(&buffer);
    let mut target = bits(&view.of(&expected));
    target.copy_(&bits(src).to(CPU).where_self(&mask.to(CPU).unsqueeze(-1), &target));

    let any_gpu = [place.device(), mask.device(), src.device()].contains(&GPU);
    served(if any_gpu { GPU } else { CPU }, || tk::masked_copy_(&mut view.of(&buffer), mask, src));
    assert_same_bits(&buffer, &expected, (kind, view, place, mask.stride(), src.stride()));
}

fn keeps_positions(device: Device) {
    let mut dst = tk::pinned_zeros([4], Kind::Int).unwrap();
    let mask = on(device, &[true, false, true, false]);
    served(device, || tk::masked_copy_(&mut dst, &mask, &on(device, &[7, 8, 9, 6])));
    assert_eq!((values::<i32>(&dst), dst.internal_version()), (vec![7, 0, 9, 0], 1));
}

fn copies_every_layout(device: Device) {
    let near = Place::near(device);
    let mut density = densities();
    for kind in ONE_KIND_PER_WIDTH {
        for view in View::awkward() {
            let partners = view.partners();
            for (turn, (mask_view, src_view)) in
                partners.iter().zip(partners.iter().cycle().skip(1)).enumerate()
            {
                let (dst, src) =
                    if turn == 3 { (near, Place::Pinned) } else { (Place::Pinned, near) };
                let mask = mask_view.random_mask(density(), device);
                check(kind, &view, dst, &mask, &src_view.random_at(kind, src));
            }
        }
    }
}

fn copies_between_all_places(device: Device) {
    let (view, mask_view) = (View::new(&[19, 70], &[75, 1], 3), View::contiguous(&[70], 1));
    let src_view = View::new(&[19, 70], &[1, 20], 2);
    let mut kinds = KINDS.into_iter().cycle();
    for _ in 0..if device.is_cuda() { 1 } else { 3 } {
        for &dst in Place::all(device) {
            for &src in Place::all(device) {
                for &mask in Place::all(device) {
                    let kind = kinds.next().unwrap();
                    let mask = mask_view.random_at(Kind::Bool, mask);
                    check(kind, &view, dst, &mask, &src_view.random_at(kind, src));
                }
            }
        }
    }
}

fn copies_more_than_the_staging_holds(device: Device) {
    let view = View::new(&[3, 1_500_001], &[1_500_005, 1], 1);
    let src = random(&view.size, Kind::Int64, device);
    check(Kind::Int64, &view, Place::Pageable, &random_mask(&view.size, 0.3, CPU), &src);
}

fn copies_few_elements_of_pageable_tensors(device: Device) {
    let near = Place::near(device);
    let size = [40, 130, 101];
    let layouts = [View::contiguous(&size, 1), View::new(&size, &[2, 8200, 81], 3)];
    let masks = [
        View::contiguous(&size, 0),
        View::new(&size, &[1, 41, 5400], 1),
        View::contiguous(&[40, 130, 1], 0),
        View::contiguous(&[40, 1, 101], 0),
        View::contiguous(&[101], 0),
        View::contiguous(&[], 0),
    ];
    let mut kinds = ONE_KIND_PER_WIDTH.into_iter().cycle();
    for (mask_view, density) in masks.iter().flat_map(|mask| [(mask, 0.0), (mask, 0.02)]) {
        let mask = mask_view.random_mask(density, device);
        for ((view, other), kind) in layouts.iter().zip(layouts.iter().rev()).zip(&mut kinds) {
            check(kind, view, Place::Pageable, &mask, &other.random_at(kind, near));
            check(kind, view, Place::Pageable, &mask, &random(&size[2..], kind, CPU));
            check(kind, view, near, &mask.to(CPU), &other.random(kind, CPU));
        }
    }
}

/// The mask is too long to stage, dense at one end and sparse elsewhere.
fn copies_a_dense_patch_of_a_pageable_tensor(device: Device) {
    let view = View::contiguous(&[20_000_000], 1);
    let mask = random_mask(&view.size, 0.001, device);
    let _ = mask.narrow(0, 0, 3_000_000).fill_(1);
    check(Kind::Uint8, &view, Place::Pageable, &mask, &random(&view.size, Kind::Uint8, device));
}

/// The larger mask is uploaded in parts.
fn takes_host_inputs_in_any_order(device: Device) {
    let near = Place::near(device);
    for (kind, rows, columns) in [(Kind::Int, 300, 70), (Kind::Uint8, 4200, 4100)] {
        let view = View::contiguous(&[rows, columns], 1);
        let mask = Place::Pinned.copy(&random_mask(&[columns, rows], 0.5, device)).tr();
        let transposed = Place::Pinned.copy(&random(&[columns, rows], kind, device)).tr();
        for place in [Place::Pinned, near] {
            check(kind, &view, place, &mask, &view.random_at(kind, near));
            check(kind, &view, place, &mask.select(1, 0).unsqueeze(1), &transposed);
            check(kind, &view, place, &mask, &transposed.get(0));
        }
    }
}

fn applies_lazy_signs(device: Device) {
    let mask = random_mask(&[333], 0.5, device);
    let signs: [fn(&Tensor) -> Tensor; 3] =
        [Tensor::shallow_clone, Tensor::conj, Tensor::internal_neg_view];
    for &place in Place::all(device) {
        for kind in [Kind::ComplexFloat, Kind::Double, Kind::Int] {
            let numbers = |device| {
                (Tensor::randn([333], (Kind::ComplexFloat, device)) * 99_i64).to_kind(kind)
            };
            for (dst_sign, src_sign) in signs.iter().flat_map(|a| signs.iter().map(move |b| (a, b)))
            {
                let (mut dst, src) =
                    (dst_sign(&place.copy(&numbers(CPU))), src_sign(&numbers(device)));
                let expected = src.where_self(&mask, &dst.to(device));
                tk::masked_copy_(&mut dst, &mask, &src).unwrap();
                assert_same_bits(&dst, &expected, (place, kind));
            }
        }
    }
}

fn rejects_bad_input(device: Device) {
    let mut dst = Tensor::zeros([4], (Kind::Float, device));
    let (src, mask) = (dst.ones_like(), Tensor::ones([4], (Kind::Bool, device)));
    let mut copy = |mask: &Tensor, src: &Tensor| tk::masked_copy_(&mut dst, mask, src);
    assert_invalid(copy(&mask, &src.narrow(0, 0, 3)), &["masked_copy_", "`src`", "[4]", "[3]"]);
    assert_invalid(copy(&mask.view([4, 1]), &src), &["`mask`", "[4, 1]"]);
    assert_invalid(copy(&src, &src), &["`mask`", "Bool", "Float"]);
    assert_invalid(copy(&mask, &src.to_kind(Kind::Int)), &["`src`", "Float", "Int"]);
    assert_invalid(copy(&mask, &Tensor::new()), &["`src`", "undefined"]);
    assert_invalid(copy(&mask, &src.to_sparse_sparse_dim(1)), &["`src`", "Sparse"]);
    let tracked = src.copy().set_requires_grad(true);
    assert_invalid(copy(&mask, &tracked), &["`src`", "grad"]);
    assert_invalid(
        tk::masked_copy_(&mut dst.shallow_clone(), &mask, &dst),
        &["`dst`", "overlap", "`src`"],
    );
    assert_invalid(
        tk::masked_copy_(&mut dst.get(0).expand([4], false), &mask, &src),
        &["overlap itself"],
    );
    assert_invalid(
        tk::masked_copy_(&mut mask.shallow_clone(), &mask, &mask.copy()),
        &["overlap", "`mask`"],
    );
    assert_eq!((values::<f32>(&dst), dst.internal_version()), (vec![0.0; 4], 0));

    tch::no_grad(|| tk::masked_copy_(&mut dst, &mask, &tracked)).unwrap();
    assert_eq!(values::<f32>(&dst), [1.0; 4]);
}

fn copies_between_interleaved_views(device: Device) {
    let mask = Tensor::from(true).to(device);
    let t = random(&[3000, 200], Kind::Int16, device);
    let (mut even, odd) = (t.slice(1, 0, None, 2), t.slice(1, 1, None, 2));
    let (mut left, right) = (t.narrow(1, 0, 100), t.narrow(1, 100, 100));
    for (dst, src) in [(&mut even, &odd), (&mut left, &right)] {
        let before = src.copy();
        served(device, || tk::masked_copy_(dst, &mask, src));
        assert!(dst.equal(&before) && src.equal(&before));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(2000) })]

    #[test]
    fn rejects_exactly_the_views_that_overlap(
        dims in prop::collection::vec((1..5_i64, 0..14_i64, 0..14_i64), 1..4),
        offsets in (0..20_i64, 0..20_i64),
    ) {
        let size: Vec<_> = dims.iter().map(|dim| dim.0).collect();
        let buffer = Tensor::arange(200, (Kind::Int, CPU));
        let mut dst = buffer.as_strided(&size, dims.iter().map(|dim| dim.1).collect::<Vec<_>>(), offsets.0);
        let src = buffer.as_strided(&size, dims.iter().map(|dim| dim.2).collect::<Vec<_>>(), offsets.1);
        let written: std::collections::HashSet<i32> = values(&dst).into_iter().collect();
        let overlaps = written.len() < dst.numel() || values(&src).iter().any(|at| written.contains(at));
        let result = tk::masked_copy_(&mut dst, &Tensor::from(true), &src);
        prop_assert_eq!(result.is_err(), overlaps, "{:?}", result);
    }
}

fn takes_no_gpu_memory() {
    let (src, mask) =
        (random(&[700, 900], Kind::Float, GPU).tr(), random_mask(&[900, 700], 0.3, GPU));
    for place in [Place::Pinned, Place::Pageable] {
        let mut dst = place.copy(&src.zeros_like());
        for mask in [&mask, &mask.to(CPU)] {
            assert_eq!(extra_gpu_bytes(|| tk::masked_copy_(&mut dst, mask, &src).unwrap()).1, 0);
        }
    }
}

fn has_landed_on_return_when_stalled() {
    let (src, mask) = (on(GPU, &[1, 2]), on(GPU, &[true, true]));
    let mut dst = tk::pinned_zeros([2], Kind::Int).unwrap();
    let _stall = Stall::start();
    tk::masked_copy_(&mut dst, &mask, &src).unwrap();
    assert_eq!(values::<i32>(&dst), [1, 2]);

    let mut on_gpu = src.zeros_like();
    assert_does_not_wait(|| tk::masked_copy_(&mut on_gpu, &mask, &src).unwrap());
}

fn copies_into_a_huge_tensor() {
    let length = (1 << 32) + 5;
    let src = random(&[length], Kind::Uint8, GPU);
    let mask = src.eq(200);
    let mut dst = tk::pinned_zeros([length], Kind::Uint8).unwrap();
    served(GPU, || tk::masked_copy_(&mut dst, &mask, &src));
    assert!(dst.to(GPU).equal(&(&src * &mask)));
}

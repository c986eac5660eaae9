//! `where_self`, `where_scalarother`, `masked_fill` and `masked_fill_`.

use crate::common::*;

on_each_device!(
    takes_the_dtypes_that_aten_takes,
    promotes_as_aten_does,
    takes_any_non_zero_byte_as_true,
    handles_targets_that_repeat_or_are_the_mask,
    gives_the_gradients_of_aten,
    reads_lazy_signs,
    rejects_bad_input,
);
on_gpu!(
    matches_aten_in_every_layout,
    fills_planes_that_share_a_mask,
    takes_cpu_scalars,
    updates_long_rows_of_a_huge_tensor,
    #[cfg(libtorch_from = "2.6")]
    selects_in_a_huge_tensor,
    does_not_wait_when_stalled,
);

fn matches_aten_in_every_layout() {
    let mut density = densities();
    for kind in ONE_KIND_PER_WIDTH {
        for view in View::awkward() {
            let partners = view.partners();
            for (mask_view, other_view) in partners.iter().zip(partners.iter().cycle().skip(1)) {
                let case = (kind, &view, mask_view);
                let buffer = view.random_buffer(kind, GPU);
                let (t, other) = (view.of(&buffer), other_view.random(kind, GPU));
                let mask = mask_view.random_mask(density(), GPU);

                let ours = served(GPU, || tk::where_self(&t, &mask, &other));
                assert_same(&ours, &t.where_self(&mask, &other), case);
                let ours = served(GPU, || tk::where_scalarother(&other, &mask, 3));
                assert_same(&ours, &other.where_scalarother(&mask, 3), case);
                let ours = served(GPU, || tk::masked_fill(&t, &mask, 5));
                assert_same(&ours, &t.masked_fill(&mask, 5), case);

                let expected = buffer.copy();
                let _ = view.of(&expected).masked_fill_(&mask, 5);
                served(GPU, || tk::masked_fill_(&mut view.of(&buffer), &mask, 5));
                assert_same_bits(&buffer, &expected, case);
            }
        }
    }
}

fn fills_planes_that_share_a_mask() {
    let layouts: [(View, &[i64]); 5] = [
        (View::contiguous(&[16, 9, 512], 0), &[9, 512]),
        (View::contiguous(&[3, 5, 4, 544], 1), &[3, 1, 4, 544]),
        (View::new(&[7, 5, 531], &[2688, 535, 1], 3), &[5, 531]),
        (View::new(&[6, 5, 531], &[2688, 535, 1], 7), &[5, 1]),
        (View::new(&[13, 2051], &[2080, 1], 5), &[2051]),
    ];
    for kind in ONE_KIND_PER_WIDTH {
        for (view, mask_size) in &layouts {
            for density in [0.01, 0.5, 0.99] {
                let mask = View::contiguous(mask_size, 2).random_mask(density, GPU);
                let buffer = view.random_buffer(kind, GPU);
                let expected = buffer.copy();
                let _ = view.of(&expected).masked_fill_(&mask, 5);
                served(GPU, || tk::masked_fill_(&mut view.of(&buffer), &mask, 5));
                assert_same_bits(&buffer, &expected, (kind, view, density));
            }
        }
    }
}

fn takes_the_dtypes_that_aten_takes(device: Device) {
    let mask = random_mask(&[300], 0.5, device);
    for kind in KINDS {
        let (t, other) = (random(&[300], kind, device), random(&[300], kind, device));
        let results = [
            alike(
                device,
                || tk::where_self(&t, &mask, &other),
                t.f_where_self(&mask, &other),
                ("where", kind),
            ),
            alike(
                device,
                || tk::masked_fill(&t, &mask, 1),
                stock(|| t.f_masked_fill(&mask, 1)),
                ("fill", kind),
            ),
        ];
        for (ours, aten) in results.into_iter().flatten() {
            assert_same(&ours, &aten, kind);
            assert_eq!(ours.internal_version(), aten.internal_version());
        }
    }
}

fn promotes_as_aten_does(device: Device) {
    let mask = random_mask(&[50], 0.5, device);
    let small = |kind| Tensor::randint(100, [50], (Kind::Int, device)).to_kind(kind);
    for kind in KINDS {
        let t = small(kind);
        let mut results = Vec::new();
        for value in [2.5, -1e9, f64::INFINITY] {
            let aten = stock(|| t.f_where_scalarother(&mask, value));
            results.push(alike(
                device,
                || tk::where_scalarother(&t, &mask, value),
                aten,
                (kind, value),
            ));
        }
        for value in [-1, 1000] {
            let aten = stock(|| t.f_where_scalarother(&mask, value));
            results.push(alike(
                device,
                || tk::where_scalarother(&t, &mask, value),
                aten,
                (kind, value),
            ));
        }
        for other in [small(Kind::Int8), small(Kind::Half), small(Kind::Double).get(0)] {
            let aten = t.f_where_self(&mask, &other);
            results.push(alike(
                device,
                || tk::where_self(&t, &mask, &other),
                aten,
                (kind, other.kind()),
            ));
        }
        results.into_iter().flatten().for_each(|(ours, aten)| assert_same(&ours, &aten, kind));
    }
}

fn takes_any_non_zero_byte_as_true(device: Device) {
    let bytes = Tensor::arange(1024, (Kind::Int64, device)).to_kind(Kind::Uint8);
    for kind in ONE_KIND_PER_WIDTH {
        let t = random(&[1024], kind, device);
        let ours = tk::masked_fill(&t, &bytes.view_dtype(Kind::Bool), 1).unwrap();
        assert_same(&ours, &t.masked_fill(&bytes.ne(0), 1), kind);
    }
}

fn handles_targets_that_repeat_or_are_the_mask(device: Device) {
    let column = on(device, &[5, 6]).view([2, 1]);
    let mask = on(device, &[true, false, false, false, false, false]).view([2, 3]);
    let filled = served(device, || tk::masked_fill(&column.expand([2, 3], false), &mask, 9));
    assert_eq!(values::<i32>(&filled), [9, 5, 5, 6, 6, 6]);
    tk::masked_fill_(&mut column.expand([2, 3], false), &mask.get(0).view([1, 3]).ones_like(), 9)
        .unwrap();
    assert_eq!(values::<i32>(&column), [9, 9]);

    let flags = random_mask(&[5000], 0.5, device);
    served(device, || tk::masked_fill_(&mut flags.shallow_clone(), &flags, false));
    assert_eq!(values::<bool>(&flags), [false; 5000]);
}

fn gives_the_gradients_of_aten(device: Device) {
    let leaf = Tensor::ones([3], (Kind::Float, device)).set_requires_grad(true);
    let mask = on(device, &[true, false, true]);
    let picked = tk::where_self(&(&leaf * 2_i64), &mask, &(&leaf * 3_i64)).unwrap();
    let mut kept = tk::masked_fill(&leaf, &mask, 0).unwrap() * 10_i64;
    tk::masked_fill_(&mut kept, &mask, 1).unwrap();
    (picked + kept + tk::where_scalarother(&leaf, &mask, 0).unwrap()).sum(None).backward();
    assert_eq!(values::<f32>(&leaf.grad()), [3.0, 13.0, 3.0]);

    let mut saved = leaf.detach().copy();
    let loss = (&leaf * &saved).sum(None);
    served(device, || tk::masked_fill_(&mut saved, &mask, 0));
    assert!(loss.f_backward().is_err(), "autograd must notice that a saved tensor changed");
}

fn reads_lazy_signs(device: Device) {
    let t = Tensor::randn([40], (Kind::ComplexFloat, device));
    let mask = random_mask(&[40], 0.5, device);
    assert_same(
        &tk::where_self(&t.conj(), &mask, &t).unwrap(),
        &t.conj().where_self(&mask, &t),
        "conj",
    );
    let negated = t.conj().imag();
    assert_same(
        &tk::masked_fill(&negated, &mask, 1).unwrap(),
        &negated.masked_fill(&mask, 1),
        "neg",
    );
}

fn rejects_bad_input(device: Device) {
    let mut t = Tensor::ones([2, 3], (Kind::Half, device));
    let mask = |size: &[i64]| Tensor::zeros(size, (Kind::Bool, device));
    assert_invalid(
        tk::masked_fill_(&mut t, &mask(&[2, 3]), -1e9),
        &["masked_fill_", "`value`", "overflow"],
    );
    assert_invalid(
        tk::masked_fill(&t, &mask(&[2, 3]), -1e9),
        &["masked_fill", "`value`", "overflow"],
    );
    assert_invalid(
        tk::masked_fill_(&mut t, &mask(&[4, 2, 3]), 0),
        &["`mask`", "[2, 3]", "[4, 2, 3]"],
    );
    assert_invalid(tk::masked_fill(&t, &mask(&[2]), 0), &["`mask`", "[2, 3]", "[2]"]);
    assert_invalid(tk::masked_fill(&t, &t, 0), &["`mask`", "Bool", "Half"]);
    assert_invalid(tk::where_self(&t, &t, &t), &["where_self", "`condition`", "Bool", "Half"]);
    assert_invalid(tk::where_self(&t, &mask(&[3]), &t.tr()), &["`other`", "[3, 2]"]);
    assert_invalid(tk::where_self(&t, &mask(&[3]), &Tensor::new()), &["`other`", "undefined"]);
    assert_invalid(
        tk::where_scalarother(&t.to_sparse_sparse_dim(2), &mask(&[3]), 0),
        &["`t`", "Sparse"],
    );
    assert_eq!((values::<f32>(&t), t.internal_version()), (vec![1.0; 6], 0));
}

fn takes_cpu_scalars() {
    let (t, mask) = (random(&[9, 7], Kind::Int16, GPU).tr(), random_mask(&[7, 9], 0.5, GPU));
    for scalar in [Tensor::from(3_i64), Tensor::from(0.1_f64)] {
        assert_same(
            &served(GPU, || tk::where_self(&t, &mask, &scalar)),
            &t.where_self(&mask, &scalar),
            0,
        );
        assert_same(
            &served(GPU, || tk::where_self(&scalar, &mask, &t)),
            &scalar.where_self(&mask, &t),
            1,
        );
    }
    assert!(tk::where_self(&t, &mask, &t.to(CPU)).is_err());
}

/// Only a large tensor gets the in-place kernel that takes many vectors to a thread.
fn updates_long_rows_of_a_huge_tensor() {
    let view = View::new(&[8201, 8199], &[8203, 1], 3);
    for kind in ONE_KIND_PER_WIDTH {
        let masks = [0.002, 0.03, 0.5].map(|density| random_mask(&view.size, density, GPU));
        for mask in masks.into_iter().chain([Tensor::ones(&view.size, (Kind::Bool, GPU)).triu(1)]) {
            let (buffer, src) = (view.random_buffer(kind, GPU), random(&view.size, kind, GPU));
            let expected = buffer.copy();
            view.of(&expected).copy_(&src.where_self(&mask, &view.of(&buffer)));
            served(GPU, || tk::masked_copy_(&mut view.of(&buffer), &mask, &src));
            assert_same_bits(&buffer, &expected, kind);
            served(GPU, || tk::masked_fill_(&mut view.of(&buffer), &mask, 5));
            let _ = view.of(&expected).masked_fill_(&mask, 5);
            assert_same_bits(&buffer, &expected, kind);
        }
    }
}

fn selects_in_a_huge_tensor() {
    let length = (1 << 32) + 77;
    let mut t = random(&[length], Kind::Uint8, GPU);
    let mask = t.flip([0]).lt(9);
    let expected = t.masked_fill(&mask, 1);
    assert!(served(GPU, || tk::masked_fill(&t, &mask, 1)).equal(&expected));
    served(GPU, || tk::masked_fill_(&mut t, &mask, 1));
    assert!(t.equal(&expected));
}

fn does_not_wait_when_stalled() {
    let (mut t, mask) = (random(&[999], Kind::Int, GPU), random_mask(&[999], 0.5, GPU));
    assert_does_not_wait(|| {
        tk::masked_fill_(&mut t, &mask, 0).unwrap();
        let _ = tk::where_self(&tk::masked_fill(&t, &mask, 1).unwrap(), &mask, &Tensor::from(2))
            .unwrap();
    });
}

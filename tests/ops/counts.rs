//! `sum`, `count_nonzero`, `any`, `all` and `cumsum` of a mask.

use crate::common::*;

on_gpu!(
    counts_over_any_dimensions,
    counts_flags_with_gaps,
    finds_a_lone_element_anywhere,
    counts_as_it_goes_along_any_dimension,
    takes_any_non_zero_byte_as_true,
    leaves_the_rest_and_the_errors_to_aten,
    takes_no_scratch,
    #[cfg(libtorch_from = "2.6")]
    counts_a_huge_mask,
);

const COUNTS: &[&str] = &["sum", "count_nonzero", "any", "all", "cumsum"];

/// Few and many totals, of short and long runs, aligned and not.
fn views() -> Vec<View> {
    vec![
        View::contiguous(&[1], 0),
        View::contiguous(&[3100], 0),
        View::contiguous(&[1_300_001], 5),
        View::contiguous(&[3000, 64], 0),
        View::contiguous(&[70_000, 3], 1),
        View::contiguous(&[3, 200_000], 0),
        View::contiguous(&[900, 1001], 2),
        View::contiguous(&[7, 40, 48], 0),
        View::contiguous(&[3, 5000, 4], 0),
        View::new(&[33, 20, 17], &[1, 595, 35], 3),
        View::new(&[300, 40], &[1, 0], 0),
    ]
}

fn counts_over_any_dimensions() {
    let mut density = densities();
    for view in views() {
        for chosen in 0..1 << view.size.len() {
            let dims: Vec<i64> =
                (0..view.size.len() as i64).filter(|d| chosen >> d & 1 == 1).collect();
            let (mask, keeps) = (view.random_mask(density(), GPU), chosen % 3 == 1);
            let tested = (!dims.is_empty()).then_some(&dims[..]);
            let calls: [Call; 6] = [
                &|| mask.f_sum_dim_intlist(&dims[..], keeps, None),
                &|| mask.f_sum_dim_intlist(&dims[..], keeps, Kind::Int),
                &|| mask.f_sum_dim_intlist(&dims[..], keeps, Kind::Float),
                &|| mask.f_count_nonzero_dim_intlist(&dims),
                &|| tested.map_or_else(|| mask.f_any(), |dims| mask.f_any_dims(dims, keeps)),
                &|| tested.map_or_else(|| mask.f_all(), |dims| mask.f_all_dims(dims, keeps)),
            ];
            for (number, call) in calls.iter().enumerate() {
                assert_served(COUNTS, call, (number, &view, &dims));
            }
        }
    }
}

fn counts_flags_with_gaps() {
    let gapped = View::new(&[50, 3000], &[9001, 3], 0).random_mask(0.4, GPU);
    let repeated = View::new(&[6, 500, 32], &[0, 48, 1], 16).random_mask(0.4, GPU);
    for mask in [&gapped, &repeated] {
        assert_served(COUNTS, &|| mask.f_sum(None), mask.size());
        for dim in 0..mask.dim() as i64 {
            assert_served(COUNTS, &|| mask.f_count_nonzero(dim), (mask.size(), dim));
            assert_served(COUNTS, &|| mask.f_cumsum(dim, None), (mask.size(), dim));
        }
    }
    assert_none_served(
        COUNTS,
        &[&|| gapped.f_any(), &|| repeated.f_count_nonzero_dim_intlist([0, 1])],
    );
}

/// The guard elements around the view all have the value that is looked for.
fn finds_a_lone_element_anywhere() {
    for view in views().into_iter().filter(|view| !view.stride.contains(&0)) {
        for place in [None, Some(0), Some(1), Some(2)] {
            let buffer = Tensor::ones([view.buffer_length()], (Kind::Bool, GPU));
            let mask = view.of(&buffer).zero_();
            if let Some(halves) = place {
                let _ = view
                    .size
                    .iter()
                    .fold(mask.shallow_clone(), |t, n| t.get((n - 1) * halves / 2))
                    .fill_(1);
            }
            let opposite = view.of(&buffer.logical_not());
            let any = served_result(&["any"], &|| mask.f_any());
            let all = served_result(&["all"], &|| opposite.f_all());
            assert_eq!(
                [values::<bool>(&any), values(&all)],
                [[place.is_some()], [place.is_none()]]
            );
            for dim in [0, -1] {
                assert_served(&["any"], &|| mask.f_any_dim(dim, false), (&view, dim));
                assert_served(&["all"], &|| opposite.f_all_dim(dim, true), (&view, dim));
            }
        }
    }
}

fn counts_as_it_goes_along_any_dimension() {
    let mut density = densities();
    // The last has more segments than are ranked at once.
    for view in views().into_iter().chain([View::contiguous(&[400_000, 2], 0)]) {
        for dim in 0..view.size.len() as i64 {
            for kind in [None, Some(Kind::Int)] {
                let mask = view.random_mask(density(), GPU);
                assert_served(&["cumsum"], &|| mask.f_cumsum(dim, kind), (&view, dim, kind));
            }
        }
    }
}

fn takes_any_non_zero_byte_as_true() {
    let bytes = on(GPU, &[2_u8, 4, 1, 0]).view([2, 2]);
    let all = served_result(&["all"], &|| bytes.f_all_dim(0, false));
    assert_eq!((all.kind(), values::<u8>(&all)), (Kind::Uint8, vec![1, 0]));

    let bytes = on(GPU, &[2_u8, 255, 0, 128]).repeat([40, 8]);
    let mask = bytes.view_dtype(Kind::Bool);
    for dim in [0, 1] {
        assert_all_served(
            COUNTS,
            &[
                &|| mask.f_sum_dim_intlist(dim, false, None),
                &|| mask.f_sum_dim_intlist(dim, false, Kind::Float),
                &|| mask.f_cumsum(dim, None),
                &|| bytes.view_dtype(Kind::Int8).f_count_nonzero(dim),
                &|| bytes.f_any_dim(dim, false),
            ],
        );
    }
}

fn leaves_the_rest_and_the_errors_to_aten() {
    let mask = random_mask(&[6, 5], 0.5, GPU);
    let (empty, bytes) = (mask.narrow(0, 0, 0), mask.to_kind(Kind::Uint8) * 3_i64);
    let many = mask.view([-1]).narrow(0, 0, 1).expand([(1 << 24) + 1], false);
    assert_none_served(
        COUNTS,
        &[
            &|| mask.f_sum_dim_intlist(2, false, None),
            &|| mask.f_sum_dim_intlist(&[1_i64, -1][..], false, None),
            &|| mask.f_sum(Kind::Half),
            &|| mask.f_sum(Kind::Bool),
            &|| many.f_sum(Kind::Float),
            &|| bytes.f_sum(None),
            &|| empty.f_sum_dim_intlist(0, false, None),
            &|| empty.f_all(),
            &|| mask.f_any_dim(-3, false),
            &|| mask.f_any_dims(&[0_i64; 0][..], false),
            &|| bytes.to_kind(Kind::Int8).f_all(),
            &|| mask.f_cumsum(2, None),
            &|| mask.f_cumsum(0, Kind::Float),
            &|| bytes.f_cumsum(0, None),
        ],
    );
}

fn takes_no_scratch() {
    let mask = random_mask(&[1 << 11, 1 << 11], 0.5, GPU);
    tk::install().unwrap();
    let calls: [Call; 4] =
        [&|| mask.f_sum(None), &|| mask.f_count_nonzero(0), &|| mask.f_any_dim(1, false), &|| {
            mask.view([-1]).f_cumsum(0, None)
        }];
    for call in calls {
        let (result, extra) = extra_gpu_bytes(|| served(GPU, || Ok(call()?)));
        let (_, for_result) = extra_gpu_bytes(|| result.empty_like());
        assert_eq!(extra, for_result);
    }
}

fn counts_a_huge_mask() {
    let mask = Tensor::ones([65_539, 65_541], (Kind::Bool, GPU));
    let _ = mask.get(-1).get(-1).fill_(0);
    tk::install().unwrap();
    assert_eq!(served(GPU, || Ok(mask.sum(None))).int64_value(&[]), 65_539 * 65_541 - 1);
    assert_eq!(values::<bool>(&served(GPU, || Ok(mask.all()))), [false]);
    for (dim, length) in [(0, 65_539), (1, 65_541)] {
        let counts = served(GPU, || Ok(mask.count_nonzero(dim)));
        assert_eq!(values::<i64>(&counts.narrow(0, -2, 2)), [length, length - 1]);
        let running = served(GPU, || Ok(mask.cumsum(dim, Kind::Int)));
        assert!(running.select(dim, -1).equal(&counts.to_kind(Kind::Int)));
    }
}

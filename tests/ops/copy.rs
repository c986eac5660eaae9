//! `copy_` within a GPU, and the stock calls that are built on it.

use crate::common::*;

on_gpu!(
    serves_the_calls_that_copy,
    gathers_a_strided_source,
    keeps_the_bits_of_nan,
    stores_true_as_aten_does,
    transposes_any_sizes_and_offsets,
    permutes_any_number_of_dimensions,
    reverses_dimensions_with_short_rows,
    casts_edge_values_as_aten,
    casts_while_permuting,
    casts_with_the_strides_of_aten,
    casts_dense_tensors_at_any_offsets,
    leaves_the_rest_and_the_errors_to_aten,
    #[cfg(libtorch_from = "2.6")]
    transposes_a_huge_tensor,
);

const COPY: &[&str] = &["copy_"];
const CONVERTED: [Kind; 7] =
    [Kind::Bool, Kind::Uint8, Kind::Half, Kind::BFloat16, Kind::Float, Kind::Int, Kind::Int64];

/// Copies into a view, and compares the whole buffer under it.
#[track_caller]
fn assert_copies(target: &View, kind: Kind, source: &Tensor) {
    let buffer = target.random_buffer(kind, source.device());
    let call = || {
        // Not by a copy, which would count as served.
        let buffer = Tensor::f_cat(&[&buffer], 0)?;
        target.of(&buffer).f_copy_(source).map(|()| buffer)
    };
    assert_served(COPY, &call, (target, kind, source.kind(), source.stride()));
}

fn serves_the_calls_that_copy() {
    let t = random(&[4, 30, 50, 20], Kind::BFloat16, GPU);
    assert_all_served(
        COPY,
        &[
            &|| t.transpose(1, 2).f_contiguous(),
            &|| t.permute([0, 2, 3, 1]).f_reshape([-1]),
            &|| t.f_repeat([2, 1, 3, 1]),
            &|| t.get(0).expand([3, -1, -1, -1], false).f_contiguous(),
            &|| t.f_to_kind(Kind::Float),
            &|| Ok(t.copy()),
        ],
    );
}

fn gathers_a_strided_source() {
    let t = Tensor::arange(8, (Kind::Int, GPU)).view([2, 2, 2]).select(2, 1);
    assert_eq!(values::<i32>(&served_result(COPY, &|| t.f_contiguous())), [1, 3, 5, 7]);
}

fn keeps_the_bits_of_nan() {
    let t = Tensor::full([300, 300], 0x7ffb, (Kind::Int16, GPU)).view_dtype(Kind::BFloat16);
    let calls: [Call; 4] = [
        &|| t.tr().f_contiguous(),
        &|| Tensor::f_cat(&[&t, &t.tr()], 1),
        &|| Tensor::f_stack(&[&t, &t], 2),
        &|| t.f_roll([1], [1]),
    ];
    for call in calls {
        let moved = served_result(&["map"], call).view_dtype(Kind::Int16);
        assert!(values::<i16>(&moved).iter().all(|&bits| bits == 0x7ffb));
    }
}

fn stores_true_as_aten_does() {
    for size in [[5, 7], [300, 400]] {
        let flags = random(&size, Kind::Uint8, GPU).view_dtype(Kind::Bool);
        for source in [flags.shallow_clone(), flags.tr(), flags.narrow(1, 1, 3)] {
            for kind in CONVERTED {
                assert_copies(&View::contiguous(&source.size(), 0), kind, &source);
            }
        }
    }
}

fn transposes_any_sizes_and_offsets() {
    let sizes = [
        [1, 512, 256],
        [1, 259, 517],
        [5, 3, 9001],
        [5, 9001, 3],
        [7, 49, 300],
        [7, 300, 49],
        [30, 64, 767],
        [30, 767, 64],
        [3000, 5, 7],
    ];
    for kind in ONE_KIND_PER_WIDTH {
        for size @ [_, rows, columns] in sizes {
            for (gap, source_gap, offset) in [(0, 0, 0), (0, 0, 3), (1, 0, 0), (16, 5, 1)] {
                let (row, column) = (columns + gap, rows + source_gap);
                let source = View::new(&size, &[columns * column, 1, column], offset);
                let target = View::new(&size, &[rows * row, row, 1], 2 * offset);
                assert_copies(&target, kind, &source.random(kind, GPU));
            }
        }
    }
}

fn permutes_any_number_of_dimensions() {
    let mut rng = fastrand::Rng::with_seed(1);
    for dims in 2..=18 {
        let length = 300_000_f64.powf(1.0 / f64::from(dims)) as i64;
        let size: Vec<_> = (0..dims).map(|d| length + i64::from(d < 2)).collect();
        for kind in ONE_KIND_PER_WIDTH {
            let mut order: Vec<_> = (0..i64::from(dims)).collect();
            rng.shuffle(&mut order);
            let source = random(&size, kind, GPU).permute(order);
            assert_copies(&View::contiguous(&source.size(), 0), kind, &source);
        }
    }
}

/// These are large enough to go in bands. Some fill their last band, and some do not.
fn reverses_dimensions_with_short_rows() {
    for kind in ONE_KIND_PER_WIDTH {
        for [columns, rows, length] in [[601, 599, 3], [300, 512, 8], [1100, 30, 33]] {
            let size = [columns, rows, length];
            let source = View::new(&size, &[1, columns, rows * columns], 1).random(kind, GPU);
            assert_copies(&View::contiguous(&size, 0), kind, &source);
            let row = length + 2;
            assert_copies(&View::new(&size, &[rows * row, row, 1], 1), kind, &source);
            assert_served(&["cat"], &|| Tensor::f_cat(&[&source, &source], 0), size);
        }
    }
    // Each has a last column that fills no band, so together they overflow one launch.
    let images = random(&[40, 3, 599, 601], Kind::Uint8, GPU).permute([0, 3, 2, 1]).unbind(0);
    assert_all_served(&["cat"], &[&|| Tensor::f_cat(&images, 0)]);
    let image = random(&[3, 599, 601], Kind::Half, GPU).permute([2, 1, 0]);
    let dense = random(&image.size(), Kind::Half, GPU);
    assert_copies(&View::contiguous(&image.size(), 1), Kind::Float, &image);
    assert_all_served(&["map"], &[&|| dense.f_add(&image), &|| dense.f_lt_tensor(&image)]);
}

fn casts_edge_values_as_aten() {
    let edges = [-2.5, 3.9, f32::NAN, f32::INFINITY, -f32::INFINITY, 65520.0, 1e-40, -0.0, 3e9];
    let every_16_bits = Tensor::arange(1 << 16, (Kind::Int, GPU)).to_kind(Kind::Int16);
    let mut sources = vec![on(GPU, &edges), on(GPU, &[i64::MIN, i64::MAX, (1 << 24) + 1])];
    sources.extend([Kind::Half, Kind::BFloat16].map(|kind| every_16_bits.view_dtype(kind)));
    sources.extend(CONVERTED.map(|kind| random(&[50_001], kind, GPU)));
    for source in sources {
        for kind in CONVERTED {
            // aten has other kernels for some dense casts.
            for source in [source.shallow_clone(), source.slice(0, 0, None, 2)] {
                assert_copies(&View::contiguous(&source.size(), 0), kind, &source);
            }
        }
    }
    let bytes = served_result(COPY, &|| on(GPU, &edges[..2]).f_to_kind(Kind::Uint8));
    assert_eq!(values::<u8>(&bytes), [254, 3]);
}

fn casts_while_permuting() {
    for (from, to) in CONVERTED.into_iter().flat_map(|from| CONVERTED.map(|to| (from, to))) {
        for size in [[2, 16_384, 3], [2, 301, 205], [40, 9, 7]] {
            let source = random(&size, from, GPU).transpose(1, 2);
            assert_copies(&View::contiguous(&source.size(), 1), to, &source);
        }
    }
}

fn leaves_the_rest_and_the_errors_to_aten() {
    let (t, complex) = (random(&[6, 6], Kind::Int, GPU), random(&[4], Kind::ComplexFloat, GPU));
    let into = |mut target: Tensor, source: Tensor| target.f_copy_(&source).map(|()| target);
    let within = |views: fn(&Tensor) -> [Tensor; 2]| {
        let [target, source] = views(&(&t + 0_i64));
        into(target, source)
    };
    assert_none_served(
        COPY,
        &[
            &|| t.f_to_kind(Kind::Double),
            &|| t.f_to(CPU),
            &|| into(complex.empty_like(), complex.conj()),
            &|| into(t.empty_like(), t.narrow(1, 0, 2)),
            &|| into(t.get(0).empty_like(), t.shallow_clone()),
            &|| within(|t| [t.get(0).expand([6, 6], false), t.ones_like()]),
            &|| within(|t| [t.narrow(0, 0, 5), t.narrow(0, 1, 5)]),
            &|| within(|t| [t.shallow_clone(), t.tr()]),
            &|| within(|t| [t.shallow_clone(), t.alias()]),
            // These are apart, but showing that would take a step for each row.
            &|| {
                let t = Tensor::arange(8000, (Kind::Int, GPU)).view([2000, 4]);
                into(t.narrow(0, 0, 1000).narrow(1, 0, 2), t.slice(0, 0, None, 2).narrow(1, 2, 2))
            },
            &|| {
                let reversed: Vec<_> = (0..26).rev().collect();
                Tensor::ones([2; 26], (Kind::Uint8, GPU)).permute(reversed).f_contiguous()
            },
        ],
    );
    let interleaved = || within(|t| [t.slice(1, 0, None, 2), t.slice(1, 1, None, 2)]);
    assert_served(COPY, &interleaved, "even columns from odd ones");
}

fn transposes_a_huge_tensor() {
    let t = Tensor::randint(256, [65_539, 65_541], (Kind::Uint8, GPU));
    let aten = t.tr().contiguous();
    tk::install().unwrap();
    assert!(served(GPU, || Ok(t.tr().contiguous())).equal(&aten));
}

fn casts_with_the_strides_of_aten() {
    let t = random(&[3, 1, 4, 5], Kind::Half, GPU);
    let odd_unit_stride = t.as_strided([3, 1, 4, 5], [20, 7, 5, 1], 0);
    let dense = [t.permute([2, 1, 3, 0]), odd_unit_stride, t.view([-1]).get(3), t.narrow(0, 0, 0)];
    for source in dense.into_iter().chain([t.narrow(3, 1, 3), t.expand([3, 6, 4, 5], false)]) {
        assert_served(COPY, &|| source.f_to_kind(Kind::Float), source.stride());
        let same_kind = || source.f_to_dtype(Kind::Half, false, true);
        assert_served(COPY, &same_kind, source.stride());
    }
    let tracked = t.set_requires_grad(true);
    let gradient = || {
        let loss = tracked.f_to_kind(Kind::Float)?.f_sum(None)?;
        Ok(Tensor::f_run_backward(&[loss], &[&tracked], false, false)?.remove(0))
    };
    assert_served(COPY, &gradient, "backward");
}

fn casts_dense_tensors_at_any_offsets() {
    let (wide, narrow) = ([Kind::Int64, Kind::Float, Kind::Half], [Kind::Uint8, Kind::BFloat16]);
    for (from, to) in wide.into_iter().flat_map(|from| narrow.map(|to| (from, to))) {
        for (offset, length) in (0..17).flat_map(|offset| [3, 40, 4099].map(|n| (offset, n))) {
            let source = View::contiguous(&[length], offset).random(from, GPU);
            assert_copies(&View::contiguous(&[length], offset * 7 % 17), to, &source);
        }
    }
}

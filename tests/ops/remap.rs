//! `roll`, `flip`, padding, triangles and nearest upsampling.

use crate::common::*;

on_gpu!(
    rolls_and_flips_any_dimensions,
    pads_and_cuts,
    keeps_any_triangle,
    starts_at_the_storage_offset,
    upsamples_by_any_scale,
    leaves_the_errors_to_aten,
    #[cfg(libtorch_from = "2.6")]
    takes_the_triangle_of_a_huge_matrix,
    #[cfg(libtorch_from = "2.6")]
    rolls_a_huge_tensor,
);

/// Images of each width, with rows that do and do not fill vectors, in both memory formats.
fn images() -> impl Iterator<Item = Tensor> {
    ONE_KIND_PER_WIDTH.into_iter().flat_map(move |kind| {
        [
            random(&[2, 3, 48, 64], kind, GPU),
            View::contiguous(&[2, 5, 37, 19], 1).random(kind, GPU),
            random(&[2, 21, 10, 3], kind, GPU).permute([0, 3, 1, 2]),
            random(&[2, 9, 14, 32], kind, GPU).permute([0, 3, 1, 2]),
            random(&[2, 1, 1, 600], kind, GPU).expand([-1, 2, 5, -1], false),
        ]
    })
}

fn describe(t: &Tensor) -> impl std::fmt::Debug {
    (t.kind(), t.size(), t.stride())
}

fn rolls_and_flips_any_dimensions() {
    for t in images() {
        for dims in [&[3][..], &[1], &[0, -2], &[2, 3], &[3, 1, 0, 2]] {
            assert_served(&["flip"], &|| t.f_flip(dims), (describe(&t), dims));
            for shift in [0, 1, -16, 1_000_003] {
                let roll = || t.f_roll(vec![shift; dims.len()], dims);
                assert_served(&["roll"], &roll, (describe(&t), dims, shift));
            }
        }
        let dense = t.contiguous();
        let calls: [Call; 2] = [&|| t.f_roll([2, 3], [3, -1]), &|| dense.f_roll([-7], [0; 0])];
        assert_all_served(&["roll"], &calls);
    }
}

fn pads_and_cuts() {
    let paddings =
        [&[1, 1, 1, 1][..], &[16, 32], &[0, 0, 2, 0], &[-3, 5, 1, -2], &[0, 0, 0, 0, 0, 5, 1, 0]];
    for t in images() {
        for padding in paddings {
            let pad = || t.f_pad(padding, "constant", 7.0);
            assert_served(&["constant_pad_nd"], &pad, (describe(&t), padding));
        }
        assert_served(&["copy_"], &|| t.f_constant_pad_nd([-1, 0]), describe(&t));
    }
    let t = random(&[1024, 1024], Kind::Uint8, GPU);
    assert_served(&["constant_pad_nd"], &|| t.tr().f_constant_pad_nd([1; 4]), "transposed");
    assert_served(&["copy_"], &|| t.narrow(0, 0, 9).f_constant_pad_nd([1000; 4]), "mostly padding");
}

fn keeps_any_triangle() {
    for t in images() {
        for diagonal in [0, 1, -1, 9, -17, 63, 1 << 30, -(1 << 30)] {
            let case = (describe(&t), diagonal);
            assert_served(&["triu"], &|| t.f_triu(diagonal), &case);
            assert_served(&["tril"], &|| t.f_tril(diagonal), &case);
        }
    }
}

fn starts_at_the_storage_offset() {
    let second = Tensor::ones([2, 2, 2], (Kind::Int, GPU)).get(1);
    assert_eq!(values::<i32>(&served_result(&["triu"], &|| second.f_triu(0))), [1, 1, 0, 1]);
}

fn upsamples_by_any_scale() {
    let is_taken = |t: &Tensor| matches!(t.kind(), Kind::Uint8 | Kind::BFloat16 | Kind::Float);
    for t in images().filter(is_taken) {
        let (height, width, volumes) = (t.size()[2], t.size()[3], t.unsqueeze(2));
        for [h, w] in [[2 * height, 2 * width], [height, 3 * width + 1], [4, width], [1, 1]] {
            // A scale need not agree with the sizes.
            for scale in [None, Some(2.0), Some(0.7)] {
                assert_all_served(
                    &["map"],
                    &[
                        &|| t.get(0).f_upsample_nearest1d([w], scale),
                        &|| t.f_upsample_nearest2d([h, w], scale, scale),
                        &|| t.f_internal_upsample_nearest_exact2d([h, w], scale, None),
                        &|| volumes.f_upsample_nearest3d([2, h, w], None, scale, scale),
                    ],
                );
            }
        }
    }
}

fn leaves_the_errors_to_aten() {
    let t = Tensor::randn([2, 3, 4, 5], (Kind::Half, GPU));
    let (row, integers) = (t.flatten(0, 3), t.to_kind(Kind::Int));
    assert_none_served(
        &["roll", "flip", "triu", "constant_pad_nd", "upsample_nearest2d"],
        &[
            &|| t.f_roll([1, 2], [0]),
            &|| t.f_roll([1], [4]),
            &|| t.f_roll([0; 0], [0; 0]),
            &|| t.f_flip([1, -3]),
            &|| t.f_flip([-5]),
            &|| row.f_triu(0),
            &|| Tensor::ones([1; 25], (Kind::Int, GPU)).f_triu(0),
            &|| t.narrow(0, 0, 1).narrow(1, 0, 1).f_upsample_nearest2d([65_536, 512], None, None),
            &|| t.f_constant_pad_nd([1]),
            &|| row.f_constant_pad_nd([1, 1, 1, 1]),
            &|| t.f_constant_pad_nd([-6, 3]),
            &|| t.f_pad([1, 1], "constant", 1e9),
            &|| t.f_upsample_nearest2d([0, 4], None, None),
            &|| t.f_upsample_nearest2d([4], None, None),
            &|| t.get(0).f_upsample_nearest2d([4, 4], None, None),
            &|| integers.f_upsample_nearest2d([4, 4], None, None),
        ],
    );
}

fn takes_the_triangle_of_a_huge_matrix() {
    let ones = Tensor::ones([65_537, 65_537], (Kind::Bool, GPU));
    tk::install().unwrap();
    let lower = served(GPU, || Ok(ones.tril(0)));
    assert_eq!(lower.count_nonzero(None).int64_value(&[]), 2_147_581_953);
    assert_eq!(values::<bool>(&lower.narrow(0, -2, 2).narrow(1, -2, 2)), [true, false, true, true]);
}

fn rolls_a_huge_tensor() {
    let t = Tensor::randint(256, [65_539, 65_541], (Kind::Uint8, GPU));
    tk::install().unwrap();
    let rolled = served(GPU, || Ok(t.roll([1, 2], [0, 1])));
    let corner = |t: &Tensor, row, column| t.narrow(0, row, 65_538).narrow(1, column, 65_539);
    assert!(corner(&rolled, 1, 2).equal(&corner(&t, 0, 0)));
    assert!(rolled.get(0).equal(&t.get(-1).roll([2], [0])));
}

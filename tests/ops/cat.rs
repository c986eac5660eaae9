//! `cat` and `stack`.

use crate::common::*;

on_gpu!(
    joins_along_every_dimension,
    grows_a_transposed_cache,
    joins_narrow_inputs,
    stacks_pairs_into_any_view,
    pairs_up_inputs_in_any_layout,
    takes_many_inputs,
    joins_short_transposed_rows,
    takes_empty_and_mixed_inputs,
    leaves_the_rest_and_the_errors_to_aten,
    stacks_into_a_huge_tensor
);

#[track_caller]
fn assert_joins(inputs: &[Tensor], dim: i64) {
    let layouts: Vec<_> = inputs.iter().take(5).map(|t| (t.size(), t.stride())).collect();
    let case = (inputs[0].kind(), inputs.len(), layouts, dim);
    assert_served(&["cat"], &|| Tensor::f_cat(inputs, dim), case);
}

fn channels_last(size: [i64; 4], kind: Kind) -> Tensor {
    random(&[size[0], size[2], size[3], size[1]], kind, GPU).permute([0, 3, 1, 2])
}

fn joins_along_every_dimension() {
    for kind in ONE_KIND_PER_WIDTH {
        for dim in 0..4 {
            let size = |length| {
                std::array::from_fn(|d| if d == dim { length } else { [3, 16, 33, 64][d] })
            };
            let inputs = [
                channels_last(size(48), kind),
                channels_last(size(5), kind),
                View::contiguous(&size(1), 3).random(kind, GPU),
                random(&[], kind, GPU).expand(size(2), false),
                random(&size(7), kind, GPU),
            ];
            assert_joins(&inputs, dim as i64);
            assert_joins(&inputs[..2], dim as i64 - 4);
            assert_joins(&inputs[..1], dim as i64);
        }
    }
}

/// As rust-bert's GPT-2 does at each token.
fn grows_a_transposed_cache() {
    for length in (1..20).chain(120..137).chain(510..515) {
        let past = random(&[2, 12, length, 64], Kind::Half, GPU);
        let inputs = [past.transpose(2, 3), random(&[2, 12, 64, 1], Kind::Half, GPU)];
        assert_joins(&inputs, -1);
        let keys = Tensor::cat(&inputs, -1).transpose(2, 3);
        let values = random(&keys.size(), Kind::Half, GPU);
        assert_served(&["cat"], &|| Tensor::f_stack(&[&keys, &values], 0), length);
    }
}

fn joins_narrow_inputs() {
    for kind in ONE_KIND_PER_WIDTH {
        for lengths in
            [&[1, 1][..], &[1, 1, 1], &[3, 1], &[4, 8, 4], &[5, 20, 1, 2], &[5; 27], &[1; 30]]
        {
            for rows in [1, 37, 20_011] {
                let input = |&length: &i64| random(&[rows, length], kind, GPU);
                assert_joins(&lengths.iter().map(input).collect::<Vec<_>>(), 1);
            }
        }
    }
}

/// Two columns are written as one of twice the width, wherever `out` has room for that.
fn stacks_pairs_into_any_view() {
    for kind in ONE_KIND_PER_WIDTH {
        let t = random(&[3, 701, 64], kind, GPU);
        let pair = [t.slice(2, 1, None, 2), t.slice(2, 0, None, 2)].map(|half| half.unsqueeze(3));
        assert_joins(&pair, 3);
        for (start, pitch) in [(0, 64), (1, 64), (2, 64), (2, 66), (0, 65), (0, 256)] {
            let out = View::new(&[3, 701, 32, 2], &[701 * pitch, pitch, 2, 1], start);
            let stack = || {
                let buffer = Tensor::zeros([out.buffer_length()], (kind, GPU));
                Tensor::f_cat_out(&out.of(&buffer), &pair, 3).map(|_| buffer)
            };
            assert_served(&["cat"], &stack, (kind, start, pitch));
        }
    }
}

fn takes_many_inputs() {
    let rows = |count, length: fn(i64) -> i64| -> Vec<_> {
        (0..count).map(|at| random(&[2, length(at)], Kind::Float, GPU)).collect()
    };
    assert_joins(&rows(64, |_| 301), 1);
    let columns = random(&[128, 70_001, 1], Kind::Float, GPU).unbind(0);
    assert_joins(&columns, 1);
    assert_joins(&rows(8, |at| 300 + at), 1);
    // These take several launches.
    assert_joins(&rows(70, |_| 70_001), 1);
    assert_joins(&rows(11, |at| 400_000 + at), 1);
    let (many, varied) = (rows(65, |_| 3), rows(9, |at| at + 1));
    assert_none_served(&["cat"], &[&|| Tensor::f_cat(&many, 1), &|| Tensor::f_cat(&varied, 1)]);
}

fn joins_short_transposed_rows() {
    let pair = |rows, length| [(); 2].map(|()| random(&[length, rows], Kind::Float, GPU).tr());
    let ragged = pair(20_000, 17);
    assert_joins(&ragged, 0);
    assert_joins(&[ragged[0].contiguous(), ragged[1].shallow_clone()], 1);
    for (rows, length) in [(20_000, 17), (270_000, 8), (70_000, 32), (30_000, 97)] {
        assert_joins(&pair(rows, length), 1);
    }
}

fn takes_empty_and_mixed_inputs() {
    let empty = |size: &[i64], kind| Tensor::empty(size, (kind, GPU));
    let promoted = || Tensor::f_cat(&[empty(&[0], Kind::Bool), on(GPU, &[2.5_f32])], 0);
    compare(&[], &promoted, "an empty bool beside f32");
    tk::install().unwrap();
    assert_same(&promoted().unwrap(), &on(GPU, &[2.5_f32]), "promoted");

    let last = || channels_last([2, 3, 4, 5], Kind::Float);
    assert_joins(&[empty(&[0], Kind::Float), random(&[2, 3], Kind::Float, GPU)], -1);
    assert_joins(&[last(), empty(&[0], Kind::Float), last()], 1);
    assert_joins(&[last(), last().contiguous()], 1);
    assert_joins(&[last(), last().narrow(2, 0, 0), last()], 2);
    assert_joins(&[empty(&[0, 3], Kind::Int), empty(&[0, 2], Kind::Int)], 1);
}

fn leaves_the_rest_and_the_errors_to_aten() {
    let t = random(&[4, 6], Kind::Int, GPU);
    let out = |size: &[i64], kind| Tensor::zeros(size, (kind, GPU));
    let halves = || t.split(2, 0);
    assert_none_served(
        &["cat"],
        &[
            &|| Tensor::f_cat(&[&t, &t.to_kind(Kind::Float)], 0),
            &|| Tensor::f_cat(&[&t, &t.tr()], 0),
            &|| Tensor::f_cat(&[&t, &t.get(0)], 0),
            &|| Tensor::f_cat(&[&t, &t], 2),
            &|| Tensor::f_cat(&[&t, &t], -3),
            &|| Tensor::f_cat(&[t.get(0).get(0), t.get(0).get(1)], 0),
            &|| Tensor::f_cat(&[t.get(0), t.get(0).get(1)], 0),
            &|| Tensor::f_cat(&[&t, &t.to(CPU)], 0),
            &|| Tensor::f_cat(&[out(&[0], Kind::Int), out(&[0], Kind::Int)], 5),
            &|| Tensor::f_cat_out(&t, &halves(), 0),
            &|| Tensor::f_cat_out(&out(&[0], Kind::Int), &halves(), 0),
            &|| Tensor::f_cat_out(&out(&[4, 6], Kind::Bool), &halves(), 0),
            &|| Tensor::f_cat_out(&out(&[6], Kind::Int).expand([4, 6], false), &halves(), 0),
        ],
    );
}

fn stacks_into_a_huge_tensor() {
    let slices: Vec<_> = (0..5).map(|i| Tensor::full([1 << 28], i, (Kind::Float, GPU))).collect();
    tk::install().unwrap();
    for dim in [0, 1] {
        let stacked = served(GPU, || Ok(Tensor::stack(&slices, dim)));
        assert!(stacked.unbind(dim).iter().zip(&slices).all(|(found, slice)| found.equal(slice)));
    }
}

/// As a rotary embedding does.
fn pairs_up_inputs_in_any_layout() {
    for kind in ONE_KIND_PER_WIDTH {
        for [rows, columns] in [[3, 5], [9001, 64], [17_001, 33]] {
            let t = View::contiguous(&[rows, 2 * columns, 1], 3).random(kind, GPU);
            assert_joins(&t.chunk(2, 1), 2);
            assert_joins(&[1, 0].map(|first| t.slice(1, first, None, 2)), 2);
            assert_joins(&[0, 1].map(|row| t.get(row).expand_as(&t)), 2);
        }
    }
}

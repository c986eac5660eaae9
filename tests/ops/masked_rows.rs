//! Masks that pick whole rows: `a[mask]`, assignment to it, and masked updates of large tensors.

use crate::common::*;

on_gpu!(
    indexes_and_assigns_every_row_shape,
    moves_rows_that_are_transposed_in_the_source,
    updates_large_tensors,
    assigns_in_a_graph,
    #[cfg(libtorch_from = "2.6")]
    takes_a_huge_column_major_table,
);

/// Short, ragged, long, gapped, column-major and permuted rows.
fn tables() -> [View; 11] {
    [
        View::contiguous(&[5000, 3], 1),
        View::contiguous(&[3000, 16], 0),
        View::contiguous(&[1100, 67], 3),
        View::new(&[70, 1031], &[1040, 1], 5),
        View::contiguous(&[3, 70_001], 1),
        View::new(&[300, 90], &[200, 2], 1),
        View::new(&[2100, 75], &[1, 2103], 2),
        View::new(&[50, 2500], &[2, 101], 0),
        View::new(&[40, 3, 300], &[1000, 310, 1], 4),
        View::new(&[33, 70, 5], &[360, 1, 71], 0),
        View::new(&[9, 2, 2, 2, 2, 2, 2, 2, 2, 2], &[512, 1, 2, 4, 8, 16, 32, 64, 128, 256], 0),
    ]
}

/// Runs `update` on a copy of `buffer` with aten, and on another with our kernels.
fn check_update(buffer: &Tensor, view: &View, update: impl Fn(&mut Tensor) -> Tensor) {
    let (ours, aten) = (buffer.copy(), buffer.copy());
    tk::uninstall();
    let _ = update(&mut view.of(&aten));
    tk::install().unwrap();
    let _ = served(GPU, || Ok(update(&mut view.of(&ours))));
    tk::uninstall();
    assert_same_bits(&ours, &aten, (buffer.kind(), view));
}

fn indexes_and_assigns_every_row_shape() {
    let mut density = densities();
    for kind in ONE_KIND_PER_WIDTH {
        for view in tables() {
            let buffer = view.random_buffer(kind, GPU);
            let mask = [Some(random_mask(&view.size[..1], density(), GPU))];
            let rows = view.of(&buffer).index(&mask);
            tk::install().unwrap();
            assert_same(&served(GPU, || Ok(view.of(&buffer).index(&mask))), &rows, (kind, &view));
            tk::uninstall();

            let reversed: Vec<_> = rows.size().into_iter().rev().collect();
            let every_dim: Vec<_> = (0..reversed.len() as i64).rev().collect();
            let values = [
                random(&[], kind, GPU),
                View::contiguous(&view.size[1..], 1).random(kind, GPU),
                random(&rows.size(), kind, GPU),
                random(&reversed, kind, GPU).permute(every_dim),
            ];
            for values in &values {
                check_update(&buffer, &view, |t| t.index_put_(&mask, values, false));
            }
        }
    }
}

/// From 2^20 elements these go in bands: one, several, or several and a few columns more.
fn moves_rows_that_are_transposed_in_the_source() {
    for kind in ONE_KIND_PER_WIDTH {
        for [planes, rows, columns] in [[45, 33, 100], [1, 500, 256], [1, 600, 257], [37, 9, 403]] {
            let view = View::contiguous(&[16, planes, rows, columns], 3);
            let buffer = view.random_buffer(kind, GPU);
            let transposed =
                |count| random(&[count, columns, rows, planes], kind, GPU).transpose(1, 3);
            let picked = Tensor::arange(16, (Kind::Int64, GPU)).remainder(4).ne(1);
            let (mask, values) = ([Some(&picked)], transposed(12));
            check_update(&buffer, &view, |t| t.index_put_(&mask, &values, false));
            check_update(&buffer, &view, |t| t.index_put_(&mask, &values.get(0), false));

            let (ours, aten) = (buffer.copy(), buffer.copy());
            let (targets, src) = (picked.nonzero().flatten(0, -1), transposed(12));
            let _ = view.of(&aten).index_copy_(0, &targets, &src);
            served(GPU, || tk::copy_rows_(&mut view.of(&ours), &targets, &src, ..));
            assert_same_bits(&ours, &aten, (kind, &view));
        }
    }
}

/// From 32 MiB, a masked update lists the rows that its mask picks.
fn updates_large_tensors() {
    let cases = [
        (Kind::Uint8, View::contiguous(&[33_000, 1031], 3), vec![33_000, 1]),
        (Kind::Int16, View::new(&[9, 1900, 1024], &[2_000_000, 1040, 1], 0), vec![9, 1900, 1]),
        (Kind::Int, View::contiguous(&[5, 300, 5601], 1), vec![300, 1]),
        (Kind::Int64, View::contiguous(&[3, 1_400_001], 0), vec![3, 1]),
    ];
    for (kind, view, mask_size) in cases {
        let (buffer, src) = (view.random_buffer(kind, GPU), random(&view.size, kind, GPU));
        for density in [0.002, 0.6] {
            let mask = random_mask(&mask_size, density, GPU);
            check_update(&buffer, &view, |t| t.masked_fill_(&mask, 77));

            let expected = buffer.copy();
            view.of(&expected).copy_(&src.where_self(&mask, &view.of(&buffer)));
            for (to, from) in [(Place::Gpu, Place::Pinned), (Place::Pinned, Place::Gpu)] {
                let ours = to.copy(&buffer);
                served(GPU, || tk::masked_copy_(&mut view.of(&ours), &mask, &from.copy(&src)));
                assert_same_bits(&ours, &expected, (&view, to));
            }
        }
    }
}

fn assigns_in_a_graph() {
    let (t, row) = (Tensor::zeros([3, 2], (Kind::Int, GPU)), on(GPU, &[4, 5]));
    let mask = on(GPU, &[false, true, false]);
    tk::install().unwrap();
    let assign = || Ok(t.shallow_clone().index_put_(&[Some(&mask)], &row, false));
    let (mut graph, _) = Graph::capture(GPU, assign).unwrap();
    let _ = mask.get(2).fill_(1);
    graph.replay().unwrap();
    assert_eq!(values::<i32>(&t), [0, 0, 4, 5, 4, 5]);
}

/// Its rows reach past 32 bits, and its tiles are large enough to take turns at the rows.
fn takes_a_huge_column_major_table() {
    let rows = 5_000_000;
    let mut t = Tensor::zeros([1000, rows], (Kind::Uint8, GPU)).tr();
    let (mask, row) = ([Some(random_mask(&[rows], 0.001, GPU))], random(&[1000], Kind::Uint8, GPU));
    let count = mask[0].as_ref().unwrap().sum(None).int64_value(&[]);
    tk::install().unwrap();
    let _ = served(GPU, || Ok(t.index_put_(&mask, &row, false)));
    let picked = served(GPU, || Ok(t.index(&mask)));
    assert_same_bits(&picked, &row.expand([count, 1000], false), "the selected rows");
    let nonzero = |t: &Tensor| t.count_nonzero(None).int64_value(&[]);
    assert_eq!(nonzero(&t), count * nonzero(&row));
}

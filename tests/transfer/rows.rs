//! `copy_rows_`.

use crate::common::*;

on_each_device!(
    writes_the_target_itself,
    copies_every_row_shape,
    copies_every_dtype_between_all_places,
    gives_a_repeated_row_its_last_source,
    takes_every_form_of_rows,
    copies_ranges_of_every_layout,
    takes_indices_from_the_target,
    pairs_a_range_with_a_list,
    takes_a_count_from_the_device,
    writes_no_row_if_an_index_is_bad,
    stages_rows_larger_than_the_staging,
    applies_lazy_signs,
    rejects_bad_input,
);
on_gpu!(
    sees_an_earlier_download_when_stalled,
    queues_every_row_shape,
    reaches_all_of_a_huge_table,
    takes_scratch_by_the_index
);

/// Copies `count` random rows, repeats included, and checks the whole buffer under `view`.
fn check(kind: Kind, (view, place): (&View, Place), src: &Tensor, count: i64, indices_on: Device) {
    let buffer = place.copy(&view.random_buffer(kind, place.device()));
    let targets = Tensor::randint(view.size[0], [count], (Kind::Int64, CPU));
    let sources = Tensor::randint(src.size()[0], [count], (Kind::Int64, CPU));

    let last: std::collections::BTreeMap<i64, i64> =
        values(&targets).into_iter().zip(values(&sources)).collect();
    let (to, from): (Vec<_>, Vec<_>) = last.into_iter().unzip();
    let expected = Place::Pageable.copy(&buffer);
    let rows = bits(src).to(CPU).index_select(0, &on(CPU, &from));
    let _ = bits(&view.of(&expected)).index_copy_(0, &on(CPU, &to), &rows);

    let (targets, sources) = (targets.to(indices_on), sources.to_kind(Kind::Int).to(indices_on));
    let device = if place == Place::Gpu { GPU } else { src.device() };
    served(device, || tk::copy_rows_(&mut view.of(&buffer), &targets, src, &sources));
    assert_same_bits(&buffer, &expected, (kind, view, place, src.stride(), src.device(), count));
}

fn writes_the_target_itself(device: Device) {
    let mut table = tk::pinned_zeros([4, 2], Kind::Int).unwrap();
    served(device, || {
        tk::copy_rows_(&mut table, &[3, 1], &on(device, &[1, 2, 3, 4]).view([2, 2]), ..)
    });
    assert_eq!(
        (values::<i32>(&table), table.internal_version()),
        (vec![0, 0, 3, 4, 0, 0, 1, 2], 1)
    );
}

fn tables() -> [View; 12] {
    [
        View::contiguous(&[9000], 0),
        View::new(&[5000], &[3], 1),
        View::contiguous(&[7000, 16], 0),
        View::contiguous(&[3000, 3], 1),
        View::contiguous(&[300, 130], 2),
        View::new(&[200, 512], &[528, 1], 16),
        View::contiguous(&[5, 70_001], 3),
        View::new(&[50, 40], &[1, 51], 0),
        View::new(&[40, 3, 300], &[1000, 310, 1], 4),
        View::contiguous(&[6, 0], 0),
        View::contiguous(&[3, 300_001], 1),
        View::new(&[400, 3000], &[1, 401], 0),
    ]
}

fn copies_every_row_shape(device: Device) {
    let near = Place::near(device);
    for kind in ONE_KIND_PER_WIDTH {
        for view in &tables() {
            let (other, count) = (View::contiguous(&view.size, 0), view.size[0] / 2 + 1);
            check(kind, (view, Place::Pinned), &other.random_at(kind, near), count, device);
            check(kind, (&other, near), &view.random_at(kind, Place::Pinned), count, device);
            check(kind, (view, Place::Pageable), &view.random_at(kind, near), count, CPU);
            check(kind, (view, near), &view.random_at(kind, Place::Pageable), count, CPU);
            check(kind, (view, near), &other.random_at(kind, near), count, device);
        }
    }
}

/// A queued copy is never staged, however short its rows.
fn queues_every_row_shape() {
    for kind in ONE_KIND_PER_WIDTH {
        for view in tables() {
            let (src, rows) = (random(&view.size, kind, GPU), view.size[0]);
            let mut host = HostTensor::new(view.random(kind, CPU)).unwrap();
            let (order, mut fetched) =
                (Tensor::randperm(rows, (Kind::Int64, GPU)), src.zeros_like());
            served(GPU, || host.write_rows(&order, &src, &order));
            served(GPU, || host.read_rows(&order, &mut fetched, &order));
            assert_same_bits(host.tensor().unwrap(), &src, (kind, &view));
            assert_same_bits(&fetched, &src, (kind, &view));
        }
    }
}

fn copies_ranges_of_every_layout(device: Device) {
    let mut kinds = ONE_KIND_PER_WIDTH.into_iter().cycle();
    // The last is more than the staging holds, but for bytes.
    for view in tables().into_iter().chain([View::contiguous(&[8_400_000], 0)]) {
        let (other, rows) = (View::contiguous(&view.size, 1), view.size[0]);
        for (to, from) in [(&view, &other), (&other, &view)] {
            for &dst in Place::all(device) {
                for (&src, kind) in Place::all(device).iter().zip(&mut kinds) {
                    let buffer = dst.copy(&to.random_buffer(kind, dst.device()));
                    let (expected, src) =
                        (Place::Pageable.copy(&buffer), from.random_at(kind, src));
                    bits(&to.of(&expected).slice(0, 1, rows, 1))
                        .copy_(&bits(&src.slice(0, 0, -1, 1)));
                    tk::copy_rows_(&mut to.of(&buffer), 1..rows, &src, 0..rows - 1).unwrap();
                    assert_same_bits(&buffer, &expected, (kind, to, dst, src.device()));
                }
            }
        }
    }
}

fn pairs_a_range_with_a_list(device: Device) {
    let near = Place::near(device);
    for (view, kind) in tables().iter().zip(ONE_KIND_PER_WIDTH.into_iter().cycle()) {
        let rows = view.size[0];
        let order = Tensor::randperm(rows, (Kind::Int64, device)).slice(0, 1, rows, 1);
        for place in [Place::Pageable, Place::Pinned] {
            let (src, mut host) = (view.random_at(kind, near), view.random_at(kind, place));
            let (first, mut back) = (host.get(0).copy(), src.zeros_like());
            served(device, || tk::copy_rows_(&mut host, 1..rows, &src, &order));
            served(device, || tk::copy_rows_(&mut back, &order, &host, 1..rows));
            let picked = |t: &Tensor| bits(t).index_select(0, &order);
            assert_same_bits(&bits(&host.slice(0, 1, rows, 1)), &picked(&src), (view, place));
            assert_same_bits(&picked(&back), &picked(&src), (view, place));
            assert_same_bits(&host.get(0), &first, (view, place));
        }
    }
}

/// The indices that count are those from before the first write.
fn takes_indices_from_the_target(device: Device) {
    let (rows, far) = (3000, 1_i64 << 40);
    let src = Tensor::arange(rows, (Kind::Int64, device)) + far;
    for &place in Place::all(device) {
        let mut dst = place.copy(&(&src - far).flip([0]));
        let indices = dst.shallow_clone();
        tk::copy_rows_(&mut dst, &indices, &src, ..).unwrap();
        assert_same_bits(&dst, &src.flip([0]), place);
    }
}

fn copies_every_dtype_between_all_places(device: Device) {
    let view = View::new(&[30, 21], &[25, 1], 1);
    for kind in KINDS {
        for &dst in Place::all(device) {
            for (&src, count) in
                Place::all(device).iter().zip([40, 1, 0].iter().cycle().skip(dst as usize))
            {
                check(
                    kind,
                    (&view, dst),
                    &view.random_at(kind, src),
                    *count + 9 * i64::from(kind != Kind::Int),
                    device,
                );
            }
        }
    }
}

fn gives_a_repeated_row_its_last_source(device: Device) {
    for &place in Place::all(device) {
        let mut table = place.copy(&Tensor::zeros([2, 2], (Kind::Int, CPU)));
        tk::copy_rows_(&mut table, &[1, 1, 1], &on(device, &[1, 2, 3, 4, 5, 6]).view([3, 2]), ..)
            .unwrap();
        assert_eq!(values::<i32>(&table), [0, 0, 5, 6]);
        let view = View::contiguous(&[3, 40], 0);
        check(Kind::Int, (&view, place), &random(&[999, 40], Kind::Int, device), 50_000, device);
        // Enough for several CPU threads, and for more than one batch.
        let view = View::contiguous(&[70_000], 0);
        check(Kind::Int, (&view, place), &random(&[999], Kind::Int, CPU), 1_100_000, CPU);
    }
}

fn takes_every_form_of_rows(device: Device) {
    let src = on(device, &[1, 2, 3, 4]);
    let copied = |targets: tk::Rows, sources: tk::Rows| {
        let mut dst = tk::pinned_zeros([4], Kind::Int).unwrap();
        tk::copy_rows_(&mut dst, targets, &src, sources).unwrap();
        values::<i32>(&dst)
    };
    assert_eq!(copied((..).into(), (..).into()), [1, 2, 3, 4]);
    assert_eq!(copied((0..2).into(), (2..4).into()), [3, 4, 0, 0]);
    assert_eq!(copied((1..1).into(), (&Vec::new()).into()), [0; 4]);
    assert_eq!(copied((..).into(), [3, 3, 0, 1].as_slice().into()), [4, 4, 1, 2]);
    let strided = on(device, &[2, 9, 0, 9]).slice(0, 0, None, 2);
    assert_eq!(
        copied((&strided).into(), (&on(CPU, &[0_i64]).expand([2], false)).into()),
        [1, 0, 1, 0]
    );
}

fn takes_a_count_from_the_device(device: Device) {
    for length in [10, 20_000] {
        let (src, mask) =
            (random(&[length, 4], Kind::Int, device), random_mask(&[length], 0.5, device));
        let (rows, picked) =
            (tk::nonzero_padded(&mask, length + 9).unwrap(), src.index(&[Some(&mask)]));
        let count = picked.size()[0];
        for &place in Place::all(device) {
            let mut dst = place.copy(&src.zeros_like());
            tk::copy_rows_(&mut dst, &rows, &picked, ..).unwrap();
            assert_same_bits(&dst, &(&src * mask.unsqueeze(1)), place);
            tk::copy_rows_(&mut dst, .., &src, &rows).unwrap();
            assert_same_bits(&dst.narrow(0, 0, count), &picked, place);

            let before = dst.copy();
            let overflowed = tk::nonzero_padded(&mask, count - 1).unwrap();
            let overflow = tk::copy_rows_(&mut dst, &overflowed, &src, ..);
            assert!(
                matches!(overflow, Err(Error::Overflow { count: found, .. }) if found == count)
            );
            assert_invalid(tk::copy_rows_(&mut dst, &rows, &src, 0..count + 1), &["as many rows"]);
            let too_few = tk::copy_rows_(&mut dst, &rows, &src.narrow(0, 0, 1), ..);
            assert!(matches!(
                too_few,
                Err(Error::IndexOutOfRange { position: 1, index: 1, rows: 1 })
            ));
            assert!(dst.equal(&before));
        }
    }
}

fn writes_no_row_if_an_index_is_bad(device: Device) {
    let fault = |result| match result {
        Err(Error::IndexOutOfRange { position, index, rows }) => (position, index, rows),
        other => panic!("{other:?}"),
    };
    for &place in Place::all(device) {
        for count in [3, 30_000] {
            let mut dst = place.copy(&Tensor::zeros([count, 2], (Kind::Int, CPU)));
            let src = Tensor::ones([count, 2], (Kind::Int, device));
            for bad in [-1, count, i64::MIN, i64::MAX] {
                let rows = Tensor::arange(count, (Kind::Int64, device));
                let _ = (rows.get(count - 2).fill_(bad), rows.get(count - 1).fill_(-7));
                assert_eq!(
                    fault(tk::copy_rows_(&mut dst, &rows, &src, ..)),
                    (count - 2, bad, count)
                );
                assert_eq!(
                    fault(tk::copy_rows_(&mut dst, .., &src, &rows)),
                    (count - 2, bad, count)
                );
            }
            assert_eq!(
                fault(tk::copy_rows_(&mut dst, 1..count + 1, &src, ..)),
                (count - 1, count, count)
            );
            assert_eq!(
                fault(tk::copy_rows_(&mut dst, 0..i64::MAX, &src, 0..i64::MAX)),
                (count, count, count)
            );
            assert_eq!(fault(tk::copy_rows_(&mut dst, 0..1, &src, -1..0)), (0, -1, count));
            assert_eq!((dst.sum(None).int64_value(&[]), dst.internal_version()), (0, 1));
            tk::copy_rows_(&mut dst, .., &src, ..).unwrap();
            assert_same_bits(&dst, &src, place);
        }
    }
}

fn stages_rows_larger_than_the_staging(device: Device) {
    let (view, near) = (View::contiguous(&[2, 4_300_000], 1), Place::near(device));
    check(Kind::Int64, (&view, Place::Pageable), &view.random(Kind::Int64, device), 3, device);
    check(Kind::Int64, (&view, near), &view.random(Kind::Int64, CPU), 3, device);
}

fn applies_lazy_signs(device: Device) {
    let src = Tensor::randn([5, 7], (Kind::ComplexFloat, device));
    for &place in Place::all(device) {
        for src in
            [src.conj(), src.conj().imag(), src.real().to_kind(Kind::Int).internal_neg_view()]
        {
            let mut dst = place.copy(&src.zeros_like());
            tk::copy_rows_(&mut dst, .., &src, &[4, 3, 2, 1, 0]).unwrap();
            assert_same_bits(&dst, &src.flip([0]), (place, src.kind()));
        }
    }
}

fn rejects_bad_input(device: Device) {
    let mut x = on(device, &[0, 1, 2, 3]);
    let src = x.copy();
    assert_invalid(
        tk::copy_rows_(&mut x.shallow_clone(), &[3, 2, 1, 0], &x, ..),
        &["copy_rows_", "overlap"],
    );
    assert_invalid(
        tk::copy_rows_(&mut x, &[0, 1], &src, ..),
        &["`src_rows`", "`dst_rows`", "2", "4"],
    );
    assert_invalid(tk::copy_rows_(&mut x, .., &src.view([4, 1]), ..), &["`src`", "[]", "[1]"]);
    assert_invalid(
        tk::copy_rows_(&mut x, .., &src.to_kind(Kind::Float), ..),
        &["`src`", "Int", "Float"],
    );
    assert_invalid(tk::copy_rows_(&mut x, .., &src.get(0), ..), &["`src`", "no dimensions"]);
    assert_invalid(tk::copy_rows_(&mut x, &src.gt(0), &src, ..), &["`dst_rows`", "Bool"]);
    assert_invalid(tk::copy_rows_(&mut x, &src.view([2, 2]), &src, ..), &["`dst_rows`", "[2, 2]"]);
    assert_invalid(
        tk::copy_rows_(&mut x, std::ops::Range { start: 3, end: 1 }, &src, ..),
        &["3..1"],
    );
    let two_columns = tk::nonzero_padded(&src.view([2, 2]), 4).unwrap();
    assert_invalid(tk::copy_rows_(&mut x, &two_columns, &src, ..), &["`dst_rows`", "[4, 2]"]);
    assert_eq!(values::<i32>(&x), [0, 1, 2, 3]);
}

/// These pinned operands are small or gapped, so the CPU reads them and not a kernel.
fn sees_an_earlier_download_when_stalled() {
    let (every, first) = (Tensor::ones([1], (Kind::Bool, GPU)), on(GPU, &[0_i64]));
    type Transfer<'a> = &'a dyn Fn(&mut Tensor, &Tensor) -> tk::Result<()>;
    let copies: [Transfer; 4] = [
        &|dst, src| tk::copy_rows_(dst, &[0], src, &[1]),
        &|dst, src| tk::copy_rows_(dst, &first, src, 1..2),
        &|dst, src| tk::copy_rows_(dst, .., src, ..),
        &|dst, src| tk::masked_copy_(dst, &every, src),
    ];
    for (value, copy) in (1_i64..).zip(copies.iter().flat_map(|copy| [copy; 2])) {
        let (fresh, mut dst) = (Tensor::full([2, 2], value, (Kind::Int, GPU)), on(GPU, &[0, 0]));
        let _stall = Stall::start();
        let download = fresh.to_device_(CPU, Kind::Int, true, false);
        copy(&mut dst, &download.select(1, 0)).unwrap();
        assert_eq!(dst.int64_value(&[0]), value);
    }
}

fn reaches_all_of_a_huge_table() {
    let rows = (1 << 24) + 4096;
    let mut table = tk::pinned_zeros([rows, 64], Kind::Int).unwrap();
    let indices =
        (Tensor::arange(5000, (Kind::Int64, GPU)) * -3355_i64 + (rows - 1)).to_kind(Kind::Int);
    let src = random(&[5000, 64], Kind::Int, GPU);
    served(GPU, || tk::copy_rows_(&mut table, &indices, &src, ..));
    assert_same_bits(&table.index_select(0, &indices.to(CPU)), &src, "written");
    let mut fetched = src.zeros_like();
    served(GPU, || tk::copy_rows_(&mut fetched, .., &table, &indices));
    assert_same_bits(&fetched, &src, "read");
}

fn takes_scratch_by_the_index() {
    let (src, indices) =
        (random(&[4097, 1024], Kind::Int, GPU), Tensor::randperm(4097, (Kind::Int64, GPU)));
    for place in [Place::Pinned, Place::Pageable] {
        let mut table = place.copy(&src);
        let ((), extra) =
            extra_gpu_bytes(|| tk::copy_rows_(&mut table, &indices, &src, ..).unwrap());
        assert!(extra <= 56 * 4097 + (65 << 10), "{extra}");
    }
    let conjugated = Tensor::ones([4097, 64], (Kind::ComplexFloat, GPU)).conj();
    let mut row = tk::pinned_zeros([1, 64], Kind::ComplexFloat).unwrap();
    let ((), extra) = extra_gpu_bytes(|| tk::copy_rows_(&mut row, .., &conjugated, &[7]).unwrap());
    assert!(extra <= 65 << 10, "{extra}");
}

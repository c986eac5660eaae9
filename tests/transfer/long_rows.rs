//! Rows in the background: long ones by the copy engines, and short ones by a paced kernel.

use crate::common::*;

on_each_device!(moves_long_rows_as_short_ones, writes_no_long_row_after_a_bad_index);
on_gpu!(
    copies_rows_longer_than_a_burst,
    paces_short_rows,
    changes_no_other_row_in_a_shared_line,
    takes_bounded_scratch_and_only_to_pack,
    queues_long_rows_while_stalled,
    moves_long_rows_out_of_a_huge_full_gpu,
);

/// Runs `work` on the default stream, and on another, where the copy engines take shorter runs.
pub fn on_each_stream(device: Device, mut work: impl FnMut()) {
    work();
    if device.is_cuda() {
        synchronize();
        Stream::new(device).unwrap().scope(work);
        synchronize();
    }
}

/// `dst[targets] = src[sources]`, a row at a time, in a copy of `dst` on the CPU.
pub fn row_by_row(dst: &Tensor, targets: &[i64], src: &Tensor, sources: &[i64]) -> Tensor {
    let (result, src) = (bits(dst).to(CPU).copy(), bits(src).to(CPU));
    targets.iter().zip(sources).for_each(|(&to, &from)| result.get(to).copy_(&src.get(from)));
    result
}

/// In order, in runs, backwards, and with repeats.
pub const LISTS: [[i64; 8]; 4] = [
    [2, 3, 4, 5, 6, 7, 8, 9],
    [0, 1, 2, 3, 7, 8, 10, 11],
    [11, 10, 9, 8, 3, 2, 1, 0],
    [4, 5, 6, 4, 7, 5, 5, 3],
];

fn moves_long_rows_as_short_ones(device: Device) {
    let layouts: [fn(Tensor) -> Tensor; 3] =
        [|t| t, |t| t.mt().contiguous().mt(), |t| t.repeat([1, 2, 1]).narrow(1, 3, 3)];
    for length in [11_001, 44_000, 360_000] {
        let (table, cache) = (
            random(&[12, 3, length], Kind::Uint8, CPU),
            random(&[12, 3, length], Kind::Uint8, device),
        );
        for (number, (rows, their_rows)) in
            LISTS.iter().flat_map(|a| LISTS.iter().map(move |b| (a, b))).enumerate()
        {
            let (on_host, on_device) = (layouts[number % 3], layouts[number / 2 % 3]);
            let written = row_by_row(&table, rows, &cache, their_rows);
            let read = row_by_row(&cache, their_rows, &table, rows);
            on_each_stream(device, || {
                let mut host = HostTensor::new(on_host(table.copy())).unwrap();
                let (src, mut dst) = (on_device(cache.copy()), on_device(cache.copy()));
                served(device, || host.read_rows(rows, &mut dst, their_rows));
                served(device, || host.write_rows(rows, &src, their_rows));
                assert_same_bits(&bits(&dst), &read, (length, number));
                let mut host = host.into_tensor().unwrap();
                assert_same_bits(&bits(&host), &written, (length, number));

                host.copy_(&table);
                tk::copy_rows_(&mut host, rows, &src, their_rows).unwrap();
                assert_same_bits(&bits(&host), &written, (length, number));
            });
        }
    }

    let src = random(&[12, 1 << 15], Kind::ComplexFloat, device).conj();
    on_each_stream(device, || {
        let mut host =
            HostTensor::new(Tensor::zeros([8, 1 << 15], (Kind::ComplexFloat, CPU))).unwrap();
        host.write_rows(.., &src, &LISTS[0]).unwrap();
        let stored = src.conj().narrow(0, 2, 8).view_dtype(Kind::Int64);
        let flipped = stored.bitwise_xor(i64::MIN);
        assert_same_bits(&host.tensor().unwrap().view_dtype(Kind::Int64), &flipped, "conjugated");
    });
}

fn writes_no_long_row_after_a_bad_index(device: Device) {
    on_each_stream(device, || {
        let mut host = HostTensor::new(Tensor::zeros([4, 1 << 18], (Kind::Int, CPU))).unwrap();
        let src = Tensor::ones([3, 1 << 18], (Kind::Int, device));
        host.write_rows(&[0, 1, 4], &src, ..).unwrap();
        assert!(matches!(host.tensor(), Err(Error::IndexOutOfRange { position: 2, index: 4, .. })));
        host.write_rows(..3, &src, &[0, -1, 2]).unwrap();
        assert!(matches!(host.tensor(), Err(Error::IndexOutOfRange { index: -1, .. })));
        assert!(host.as_slice::<i32>().unwrap().iter().all(|&value| value == 0));
    });
}

fn copies_rows_longer_than_a_burst() {
    let src = random(&[2, (9 << 20) + 5], Kind::Int, GPU);
    on_each_stream(GPU, || {
        let mut host = HostTensor::new(tk::pinned_zeros(src.size(), Kind::Int).unwrap()).unwrap();
        host.copy_(&src).unwrap();
        assert_same_bits(&host.to_device(GPU).unwrap(), &src, "whole");
        host.write_rows(&[1, 0], &src, ..).unwrap();
        let mut dst = src.zeros_like();
        host.read_rows(&[1, 0], &mut dst, ..).unwrap();
        assert_same_bits(&dst, &src, "there and back");
        assert_same_bits(host.tensor().unwrap(), &src.flip(0), "by rows");
    });
}

fn paces_short_rows() {
    for length in [1, 20, 64, 80, 96, 400, 1001, 4096] {
        let count = (4 << 20) / length.max(64);
        let (src, table) = (
            random(&[count, length], Kind::Uint8, GPU),
            random(&[2 * count, length], Kind::Uint8, CPU),
        );
        let rows = Tensor::randperm(2 * count, (Kind::Int64, CPU)).narrow(0, 0, count);
        on_each_stream(GPU, || {
            let expected = table.index_copy(0, &rows, &src.to(CPU));
            let (mut host, mut dst) = (HostTensor::new(table.copy()).unwrap(), src.zeros_like());
            host.write_rows(&rows, &src, ..).unwrap();
            host.read_rows(&rows, &mut dst, ..).unwrap();
            assert_same_bits(&dst, &src, length);
            assert_same_bits(host.tensor().unwrap(), &expected, length);
            let backwards = Tensor::arange(count, (Kind::Int64, GPU)).flip(0);
            host.write_rows(3..count + 3, &src, &backwards).unwrap();
            expected.narrow(0, 3, count).copy_(&src.flip(0));
            assert_same_bits(host.tensor().unwrap(), &expected, length);
        });
    }
}

/// Rows that share host lines with rows that are written too, with others, and with what lies
/// outside the tensor.
fn changes_no_other_row_in_a_shared_line() {
    const ROWS: i64 = 6000;
    for (length, offset) in [(80, 16), (96, 0), (128, 48), (208, 32), (400, 0), (2032, 16)] {
        let buffer = tk::pinned_zeros([ROWS * length + 128], Kind::Uint8).unwrap();
        let expected = random(&buffer.size(), Kind::Uint8, CPU);
        let table_in = |t: &Tensor| t.narrow(0, offset, ROWS * length).view([ROWS, length]);
        buffer.shallow_clone().copy_(&expected);
        let picked = Tensor::randperm(ROWS - 2, (Kind::Int64, CPU)).narrow(0, 0, 2500) + 1;
        let ends = on(CPU, &[0, ROWS - 1]);
        let rows = Tensor::cat(&[&picked.narrow(0, 0, 99), &ends, &picked], 0);
        let src = random(&[2601, length], Kind::Uint8, GPU);
        let last = |t: &Tensor| t.narrow(0, 99, 2502).to(CPU);
        drop(table_in(&expected).index_copy_(0, &last(&rows), &last(&src)));

        let mut host = HostTensor::new(table_in(&buffer)).unwrap();
        drop(buffer);
        host.write_rows(&rows.to(GPU), &src, ..).unwrap();
        let buffer = host.tensor().unwrap().as_strided(expected.size(), [1], 0);
        assert_same_bits(&buffer, &expected, length);
    }
}

fn takes_bounded_scratch_and_only_to_pack() {
    const ROWS: i64 = 5000;
    let src = random(&[ROWS, 8192], Kind::Int, GPU);
    let mut host = HostTensor::new(tk::pinned_zeros([ROWS, 8192], Kind::Int).unwrap()).unwrap();
    let (in_order, backwards) = (Vec::from_iter(0..ROWS), Vec::from_iter((0..ROWS).rev()));
    let ((), direct) = extra_gpu_bytes(|| host.write_rows(&backwards, &src, &backwards).unwrap());
    assert_eq!(direct, 0);
    assert_same_bits(host.tensor().unwrap(), &src, "direct");
    let ((), staged) = extra_gpu_bytes(|| host.write_rows(&in_order, &src, &backwards).unwrap());
    assert!((64 << 20..66 << 20).contains(&staged), "{staged}");
    assert_same_bits(host.tensor().unwrap(), &src.flip(0), "staged");
    let mut dst = src.zeros_like();
    host.read_rows(.., &mut dst, &backwards).unwrap();
    assert_same_bits(&dst, &src, "read back");
}

fn queues_long_rows_while_stalled() {
    let src = random(&[200, 1 << 15], Kind::Int, GPU);
    synchronize();
    Stream::new(GPU).unwrap().scope(|| {
        let mut host =
            HostTensor::new(tk::pinned_zeros([400, 1 << 15], Kind::Int).unwrap()).unwrap();
        let mut dst = src.zeros_like();
        assert_does_not_wait(|| {
            let mut rows = Vec::from_iter((0..200).map(|row| 399 - 2 * row));
            host.write_rows(&rows, &src, ..).unwrap();
            host.read_rows(&rows, &mut dst, ..).unwrap();
            rows.iter_mut().for_each(|row| *row /= 2);
            host.write_rows(..200, &dst, &rows).unwrap();
            rows.fill(0);
        });
        assert_same_bits(&host.tensor().unwrap().narrow(0, 0, 200), &src.flip(0), "stalled");
    });
}

fn moves_long_rows_out_of_a_huge_full_gpu() {
    let src = random(&[2048, 8192], Kind::Int, GPU);
    let (expected, backwards) = (src.flip(0).to(CPU), Vec::from_iter((0..2048).rev()));
    let mut host = HostTensor::new(tk::pinned_zeros([2048, 8192], Kind::Int).unwrap()).unwrap();
    // While this lives, libtorch keeps a segment with room for the kernels' scratch.
    let gpu_rows = on(GPU, &backwards);
    // A full GPU could not load the kernels.
    host.write_rows(.., &src, &gpu_rows).unwrap();
    host.as_mut_slice::<i32>().unwrap().fill(0);
    let mut filler = Vec::new();
    for bytes in [1 << 32, 1 << 28, 48 << 20] {
        filler.extend(std::iter::from_fn(|| Tensor::f_empty([bytes], (Kind::Uint8, GPU)).ok()));
    }
    let written = host.write_rows(.., &src, &backwards);
    drop(filler);
    tk::memory::empty_cache();
    written.unwrap();
    assert_same_bits(host.tensor().unwrap(), &expected, "with no room for staging");
}

//! The same rows of many tensors in one call.

use crate::common::*;
use crate::long_rows::{LISTS, on_each_stream, row_by_row};

on_each_device!(
    swaps_rows_of_every_size,
    takes_every_kind_of_rows,
    takes_tensors_in_any_layout,
    writes_no_tensor_after_a_bad_index,
    refuses_tensors_that_differ,
    reads_indices_that_it_overwrites,
);
on_gpu!(swaps_while_stalled, swaps_tensors_that_adjoin, takes_no_scratch_for_two_ranges);

fn layers(count: i64, size: &[i64], device: Device) -> Vec<Tensor> {
    (0..count).map(|_| random(size, Kind::Int16, device)).collect()
}

/// Reads the rows into `dsts` and then writes them from `srcs`, against the row-by-row result.
#[track_caller]
fn assert_swaps(
    host: Tensor,
    (rows, listed): (tk::Rows, &[i64]),
    (srcs, mut dsts): (&[Tensor], Vec<Tensor>),
    (their_rows, their_listed): (tk::Rows, &[i64]),
) {
    let (device, case) = (srcs[0].device(), (host.size(), listed, their_listed));
    let written = row_by_row(&host, listed, &Tensor::stack(srcs, 1), their_listed);
    let read = row_by_row(&Tensor::stack(&dsts, 1), their_listed, &host, listed);
    let mut host = HostTensor::new(host).unwrap();
    served(device, || host.read_rows_all(rows.clone(), &mut dsts, their_rows.clone()));
    served(device, || host.write_rows_all(rows, &Vec::from_iter(srcs), their_rows));
    assert_same_bits(&bits(&Tensor::stack(&dsts, 1)), &read, &case);
    assert_same_bits(&bits(host.tensor().unwrap()), &written, &case);
}

fn swaps_rows_of_every_size(device: Device) {
    // More tensors than one launch takes, and rows that are empty, ragged or for the copy engines.
    let shapes =
        [(1, 8), (3, 0), (3, 5), (200, 8), (200, 512), (7, 16_384), (3, 20_001), (2, 600_000)];
    for (count, length) in shapes {
        let srcs = layers(count, &[12, length], device);
        for (rows, their_rows) in LISTS.iter().zip(LISTS.iter().cycle().skip(count as usize)) {
            on_each_stream(device, || {
                let host = random(&[12, count, length], Kind::Int16, CPU).copy();
                let tensors = (&srcs[..], layers(count, &[12, length], device));
                assert_swaps(host, (rows.into(), rows), tensors, (their_rows.into(), their_rows));
            });
        }
    }
}

fn takes_every_kind_of_rows(device: Device) {
    let (list, range) = (on(device, &[4, 5, 4]), [9, 10, 11]);
    let padded = tk::nonzero_padded(&on(device, &[false, true, true, false, true]), 3).unwrap();
    let choices: [(tk::Rows, &[i64]); 5] = [
        ((&list).into(), &[4, 5, 4]),
        ((9..).into(), &range),
        ((..3).into(), &[0, 1, 2]),
        ((&range).into(), &range),
        ((&padded).into(), &[1, 2, 4]),
    ];
    for length in [24, 40_000] {
        let srcs = layers(5, &[12, length], device);
        for (ours, theirs) in choices.iter().flat_map(|a| choices.iter().map(move |b| (a, b))) {
            let host = random(&[12, 5, length], Kind::Int16, CPU).copy();
            let tensors = (&srcs[..], layers(5, &[12, length], device));
            assert_swaps(host, ours.clone(), tensors, theirs.clone());
        }
    }
}

fn takes_tensors_in_any_layout(device: Device) {
    for length in [16, 8192] {
        let size = [12, 2, length];
        // Keys and values that take turns in one tensor, and tensors that have nothing in common.
        let interleaved = || random(&[12, 4, 2, length], Kind::Int16, device).unbind(1);
        let assorted = || {
            let mut tensors = layers(3, &size, device);
            tensors[1] = tensors[1].mt().contiguous().mt();
            tensors.push(
                random(&[24 * length + 1], Kind::Int16, device)
                    .narrow(0, 1, 24 * length)
                    .view(size),
            );
            tensors
        };
        for make in [&interleaved as &dyn Fn() -> Vec<Tensor>, &assorted] {
            for order in [[0, 1, 2, 3], [1, 0, 2, 3], [0, 1, 3, 2]] {
                on_each_stream(device, || {
                    let host = random(&[12, 4, 2, length], Kind::Int16, CPU);
                    let host = host.permute(order).contiguous().permute(order).copy();
                    let [rows, theirs] =
                        [&LISTS[1], &LISTS[3]].map(|list| (list.into(), &list[..]));
                    assert_swaps(host, rows, (&make(), make()), theirs);
                });
            }
        }
    }
}

fn writes_no_tensor_after_a_bad_index(device: Device) {
    for length in [8, 1 << 18] {
        let mut host = HostTensor::new(Tensor::zeros([4, 3, length], (Kind::Int, CPU))).unwrap();
        let mut tensors = [(); 3].map(|()| Tensor::ones([5, length], (Kind::Int, device)));
        let on_device = on(device, &[1, 5]);
        for bad in [tk::Rows::from(&[1, 5]), (&on_device).into(), (4..6).into()] {
            host.write_rows_all(..2, &tensors.each_ref(), bad.clone()).unwrap();
            assert!(matches!(host.tensor(), Err(Error::IndexOutOfRange { index: 5, .. })));
            host.read_rows_all(..2, &mut tensors, bad).unwrap();
            assert!(matches!(host.tensor(), Err(Error::IndexOutOfRange { index: 5, .. })));
        }
        assert!(host.as_slice::<i32>().unwrap().iter().all(|&value| value == 0));
        assert_eq!(Tensor::stack(&tensors, 0).min().int64_value(&[]), 1);
    }
}

fn refuses_tensors_that_differ(device: Device) {
    let mut host = HostTensor::new(Tensor::zeros([4, 2, 8], (Kind::Float, CPU))).unwrap();
    let ones = |size: &[i64], kind| Tensor::ones(size, (kind, device));
    let good = ones(&[4, 8], Kind::Float);
    let others = [
        (ones(&[5, 8], Kind::Float), "[5, 8]"),
        (ones(&[4, 8], Kind::Int), "Int"),
        (Tensor::new(), "undefined"),
        (good.copy().set_requires_grad(true), "requires grad"),
    ];
    for (other, word) in others {
        assert_invalid(host.write_rows_all(.., &[&good, &other], ..), &["srcs[1]", word]);
        let dsts = &mut [good.shallow_clone(), other];
        assert_invalid(host.read_rows_all(.., dsts, ..), &["dsts[1]", word]);
    }
    assert_invalid(host.write_rows_all(.., &[&good], ..), &["second dimension of 1", "[4, 2, 8]"]);
    assert_invalid(host.write_rows_all(.., &[], ..), &["`srcs`", "empty"]);
    assert_invalid(host.write_rows_all(.., &[&ones(&[4, 7], Kind::Float); 2], ..), &["[8]", "[7]"]);
    assert_invalid(host.write_rows_all(..3, &[&good; 2], ..), &["as many rows"]);
    assert_invalid(host.write_rows_all(5.., &[&good; 2], ..), &["`rows`", "5.."]);
    let long = ones(&[7, 8], Kind::Float);
    let overlapping = &mut [long.narrow(0, 0, 4), long.narrow(0, 3, 4)];
    assert_invalid(host.read_rows_all(.., overlapping, ..), &["dsts[0]", "dsts[1]", "overlap"]);
    if device.is_cuda() {
        assert_invalid(
            host.write_rows_all(.., &[&good, &good.to(CPU)], ..),
            &["srcs[1]", "device"],
        );
    }
    assert_eq!(host.as_slice::<f32>().unwrap(), [0.0; 64]);
    assert_eq!(Tensor::cat(&[good, long], 0).min().double_value(&[]), 1.0);
}

fn reads_indices_that_it_overwrites(device: Device) {
    let mut host =
        HostTensor::new(Tensor::arange(6, (Kind::Int64, CPU)).view([2, 3]) + 100).unwrap();
    let mut dsts = [(); 3].map(|()| on(device, &[1_i64, 0]));
    let list = dsts[1].shallow_clone();
    host.read_rows_all(&list, &mut dsts, ..).unwrap();
    assert_eq!(dsts.each_ref().map(values::<i64>), [[103, 100], [104, 101], [105, 102]]);
}

/// Each is an allocation of its own, and CUDA tends to put those side by side.
fn swaps_tensors_that_adjoin() {
    tk::memory::empty_cache();
    let make = |_| Tensor::empty([1, 8 << 20], (Kind::Int16, GPU)).random_();
    let [mut srcs, dsts] = [(); 2].map(|()| Vec::from_iter((0..6).map(make)));
    srcs.sort_by_key(Tensor::data_ptr);
    on_each_stream(GPU, || {
        let host = Tensor::zeros([1, 6, 8 << 20], (Kind::Int16, CPU));
        let tensors = (&srcs[..], dsts.iter().map(Tensor::shallow_clone).collect());
        assert_swaps(host, ((..).into(), &[0]), tensors, ((..).into(), &[0]));
    });
}

fn swaps_while_stalled() {
    let mut host = HostTensor::new(tk::pinned_zeros([12, 64, 4096], Kind::Int16).unwrap()).unwrap();
    let (srcs, mut dsts) = (layers(64, &[8, 4096], GPU), layers(64, &[8, 4096], GPU));
    let (out, back) = (Stream::new(GPU).unwrap(), Stream::new(GPU).unwrap());
    let backwards = [7, 6, 5, 4, 3, 2, 1, 0];
    let mut swap = |srcs: Vec<Tensor>, is_stalled: bool| {
        synchronize();
        let stall = is_stalled.then(|| out.scope(Stall::start));
        out.scope(|| host.write_rows_all(&LISTS[2], &Vec::from_iter(&srcs), &backwards)).unwrap();
        drop(srcs);
        let litter = layers(64, &[8, 4096], GPU);
        back.scope(|| host.read_rows_all(&LISTS[2], &mut dsts, &backwards)).unwrap();
        assert!(stall.is_none_or(|stall| stall.is_running()), "the calls waited for the GPU");
        synchronize();
        drop(litter);
    };
    swap(layers(64, &[8, 4096], GPU), false);
    swap(srcs.iter().map(Tensor::copy).collect(), true);
    assert_same_bits(&Tensor::stack(&dsts, 0), &Tensor::stack(&srcs, 0), "across two streams");
}

fn takes_no_scratch_for_two_ranges() {
    let srcs = layers(3, &[9, 8], GPU);
    let mut host = HostTensor::new(tk::pinned_zeros([7, 3, 8], Kind::Int16).unwrap()).unwrap();
    let write = || host.write_rows_all(1..5, &Vec::from_iter(&srcs), 3..7).unwrap();
    assert_eq!(extra_gpu_bytes(write).1, 0);
    let expected = Tensor::stack(&srcs, 1).narrow(0, 3, 4);
    assert_same_bits(&host.tensor().unwrap().narrow(0, 1, 4), &expected, "two ranges");
}

//! A tensor whose op is still in the queue is never seen unwritten, and neither is a stale input.

use crate::common::*;
use crate::ways::*;

on_each_device!(
    reads_an_input_before_it_changes,
    writes_through_a_view,
    resizes_and_reshapes,
    gives_data_away,
    prints_and_reads,
    hands_out_an_address,
    reads_borrowed_memory_at_once,
    comes_before_our_own_functions,
    feeds_ops_that_are_not_deferred,
);
on_gpu!(saves, comes_before_a_transfer_and_a_graph);

/// `f` gets a pending copy of 0, 1, .. 5, and those numbers themselves.
#[track_caller]
fn check(device: Device, f: impl Fn(Tensor, &Tensor) -> Vec<Tensor>) -> Vec<f32> {
    let program = |way: Way| way.repeat(|_| range(6, device), |x| f(slow_copy(x), x));
    last(&assert_alike(device, program))
}

fn reads_an_input_before_it_changes(device: Device) {
    let changes: [fn(&Tensor); 5] = [
        |x| drop(x.shallow_clone().zero_()),
        |x| drop(x.view([2, 3]).tr().fill_(9)),
        |x| drop(x.data().normal_(0.0, 1.0)),
        |x| x.shallow_clone().set_data(&x.ones_like()),
        |x| drop(x.shallow_clone().resize_([2000]).zero_()),
    ];
    for change in changes {
        // The memory is the same in each call, as a replay needs of an input that is written.
        let program = |way: Way| {
            let memory = range(6, device);
            let input = |_| {
                memory.narrow(0, 0, 6).copy_(&range(6, device));
                memory.narrow(0, 0, 6).detach()
            };
            way.repeat(input, |x| {
                let copy = slow_copy(x);
                change(x);
                vec![slow_copy(x), copy]
            })
        };
        let read = last(&assert_alike(device, program));
        assert_eq!(read, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    }
}

fn writes_through_a_view(device: Device) {
    let written = check(device, |copy, _| {
        let before = &copy + 1_i64;
        let _ = copy.view([2, 3]).select(1, 1).fill_(-1);
        let _ = copy.narrow(0, 0, 1).add_out(&copy.narrow(0, 5, 1), &copy.narrow(0, 2, 1));
        vec![before, copy]
    });
    assert_eq!(written, [0.0, -1.0, 2.0, 3.0, -1.0, 2.0]);
}

fn resizes_and_reshapes(device: Device) {
    check(device, |mut copy, _| vec![copy.resize_([1000]).narrow(0, 0, 6)]);
    check(device, |mut copy, _| vec![copy.resize_([2]).neg(), copy]);
    check(device, |mut copy, _| vec![copy.neg(), copy.unsqueeze_(0).t_().neg(), copy]);
    check(device, |copy, x| vec![x.add_out(&copy.narrow(0, 0, 0).empty_like(), &copy)]);
}

fn gives_data_away(device: Device) {
    check(device, |copy, x| {
        let mut other = x.zeros_like();
        other.set_data(&copy);
        drop(copy);
        vec![other.neg(), other]
    });
    check(device, |mut copy, x| {
        let read = copy.neg();
        copy.set_data(&(x * 2_i64));
        vec![read, copy.neg()]
    });
    check(device, |copy, x| vec![x.empty_like().set_source_tensor_(&copy).neg()]);
}

fn prints_and_reads(device: Device) {
    let expected = range(6, device);
    let (shown, debugged) = (format!("{expected}"), format!("{expected:?}"));
    let reads: [&dyn Fn(&Tensor) -> bool; 5] = [
        &|t| format!("{t}") == shown,
        &|t| format!("{t:?}") == debugged,
        &|t| t.double_value(&[5]) == 5.0,
        &|t| Vec::<f32>::try_from(t).unwrap()[5] == 5.0,
        &|t| t.equal(&expected),
    ];
    for is_right in reads {
        check(device, |copy, _| {
            assert!(is_right(&copy));
            vec![copy]
        });
    }
}

fn hands_out_an_address(device: Device) {
    let program = |way: Way| {
        let mut addresses = Vec::new();
        let results = way.repeat(
            |_| range(6, device),
            |x| {
                let copy = slow_copy(x);
                addresses.push(copy.get(2).data_ptr());
                // SAFETY: the memory is that of `copy`, which outlives this view of it.
                let raw = unsafe {
                    Tensor::from_blob(copy.data_ptr().cast(), &[6], &[1], Kind::Float, device)
                };
                assert_eq!(copy.get(2).data_ptr(), *addresses.last().unwrap());
                vec![raw.copy(), copy]
            },
        );
        assert!(addresses.iter().all(|address| address.addr() > 4096));
        results
    };
    assert_alike(device, program);
}

fn reads_borrowed_memory_at_once(device: Device) {
    check(device, |copy, _| {
        let mut lender = range(6, device);
        // SAFETY: the memory is that of `lender`, and is not used after that is dropped.
        let borrowed =
            unsafe { Tensor::from_blob(lender.data_ptr().cast(), &[6], &[1], Kind::Float, device) };
        let sum = borrowed + slow_copy(&copy);
        let _ = lender.zero_();
        drop(lender);
        vec![copy.ones_like(), sum]
    });
}

fn comes_before_our_own_functions(device: Device) {
    check(device, |copy, x| {
        let mask = slow_copy(x).gt(2);
        let picked = tk::masked_select_padded(&copy, &mask, 6).unwrap();
        let filled = tk::masked_fill(&slow_copy(&copy), &mask, 9).unwrap();
        let (mut target, rows) = (x.zeros_like(), slow_copy(x).flip([0]).to_kind(Kind::Int64));
        tk::copy_rows_(&mut target, &rows, &filled, ..).unwrap();
        vec![picked.trim().unwrap(), slow_copy(&target)]
    });
}

fn feeds_ops_that_are_not_deferred(device: Device) {
    check(device, |copy, _| vec![copy.nonzero(), copy.masked_select(&copy.gt(2))]);
    check(device, |copy, _| vec![copy.index(&[Some(copy.gt(2))])]);
    check(device, |copy, _| vec![copy.to_sparse_sparse_dim(1).to_dense(None, false).neg()]);
    check(device, |copy, _| vec![copy.fft_rfft(None, -1, "backward").conj().abs()]);
    check(device, |copy, x| vec![copy.masked_fill_tensor(&copy.gt(2), &x.get(1))]);
    // The count of a mask changes from call to call, though no shape does.
    assert_alike(device, |way| {
        way.repeat(
            |number| range(CALLS, device) - number,
            |x| {
                let mask = slow_copy(x).gt(0);
                let put = x.index_put(&[Some(&mask)], &x.get(0), false);
                vec![x.index(&[Some(&mask)]), x.masked_select(&mask), put]
            },
        )
    });
}

fn saves() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved");
    check(GPU, |copy, _| copy.save(&path).map(|()| vec![Tensor::load(&path).unwrap()]).unwrap());
    check(GPU, |copy, _| {
        Tensor::write_safetensors(&[("copy", copy)], &path).unwrap();
        vec![Tensor::read_safetensors(&path).unwrap().remove(0).1]
    });
}

fn comes_before_a_transfer_and_a_graph() {
    check(GPU, |copy, _| vec![tk::to_host(&copy).unwrap().wait().unwrap()]);
    let buffer = range(6, GPU);
    let (graph, doubled) = Graph::capture(GPU, || Ok(&buffer * 2_i64)).unwrap();
    let graph = std::cell::RefCell::new(graph);
    let replayed = check(GPU, |copy, _| {
        buffer.shallow_clone().copy_(&(copy + 1_i64));
        graph.borrow_mut().replay().unwrap();
        let _ = buffer.shallow_clone().zero_();
        vec![slow_copy(&doubled)]
    });
    assert_eq!(replayed, [2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
    // A capture in `fuse`, and `fuse` in that.
    check(GPU, |copy, _| {
        let (mut graph, result) = Graph::capture(GPU, || tk::fuse(|| slow_copy(&copy))).unwrap();
        graph.replay().unwrap();
        vec![result]
    });
}

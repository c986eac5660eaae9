//! `HostTensor`.

use futures_executor::block_on;

use crate::common::*;

on_each_device!(
    queues_and_lends,
    refuses_while_an_alias_lives,
    follows_a_storage_that_moved,
    reports_a_bad_index_at_the_next_wait,
    reports_a_bad_index_to_a_loop_that_never_waits,
    fails_the_next_call_after_a_bad_index,
    refuses_a_storage_with_no_memory,
    keeps_versions_if_it_refuses_on_the_host,
    loses_nothing_to_bad_input,
    takes_lazy_signs_on_both_sides,
    takes_no_snapshot_of_a_large_table,
);
on_gpu!(
    lands_writes_in_call_order_when_stalled,
    snapshots_host_operands_when_stalled,
    keeps_its_memory_once_dropped_when_stalled,
    survives_a_cancelled_or_refused_wait_when_stalled,
    chains_mask_indices_and_update_when_stalled,
    checks_without_waiting_when_stalled,
    snapshots_only_the_rows_it_copies_when_stalled,
    copies_ranges_with_no_scratch,
    copies_a_huge_range,
);

fn zeros(size: &[i64]) -> HostTensor {
    HostTensor::new(Tensor::zeros(size, (Kind::Int, CPU))).unwrap()
}

fn queues_and_lends(device: Device) {
    let view = Tensor::arange(4, (Kind::Int, CPU)).view([2, 2]);
    let address = view.data_ptr();
    let mut host = HostTensor::new(view).unwrap();
    served(device, || host.masked_copy_(&on(device, &[true, false]), &on(device, &[9, 8])));
    assert_eq!(host.as_slice::<i32>().unwrap(), [9, 1, 9, 3]);
    served(device, || host.write_rows(&[1], &on(device, &[5, 6]).view([1, 2]), ..));
    let mut fetched = Tensor::zeros([2, 2], (Kind::Int, device));
    served(device, || host.read_rows(&[1, 0], &mut fetched, ..));
    assert_eq!(values::<i32>(&fetched), [5, 6, 9, 1]);

    let mut host =
        std::thread::spawn(move || block_on(host.ready()).map(|()| host)).join().unwrap().unwrap();
    assert_eq!(values::<i32>(host.tensor().unwrap()), [9, 1, 5, 6]);
    assert_eq!(host.into_tensor().unwrap().data_ptr(), address);

    let mut brain_floats = HostTensor::new(on(CPU, &[1.5]).to_kind(Kind::BFloat16)).unwrap();
    assert_eq!(brain_floats.as_slice::<half::bf16>().unwrap(), [half::bf16::from_f32(1.5)]);
    assert!(zeros(&[0]).as_slice::<i32>().unwrap().is_empty());
}

fn refuses_while_an_alias_lives(device: Device) {
    let (mask, mut src) = (on(device, &[true, true]), on(device, &[1, 2]));
    let aliases: [fn(&Tensor) -> Tensor; 3] = [Tensor::shallow_clone, Tensor::detach, |t| t.get(0)];
    for alias_of in aliases {
        let mut host = zeros(&[2]);
        let alias = alias_of(host.tensor().unwrap());
        assert_invalid(host.masked_copy_(&mask, &src), &["HostTensor::masked_copy_", "alias"]);
        assert_invalid(host.write_rows(.., &src, ..), &["alias"]);
        assert_invalid(host.read_rows(.., &mut src, ..), &["alias"]);
        assert_invalid(host.as_slice::<i32>(), &["alias"]);
        drop(alias);
        host.masked_copy_(&mask, &src).unwrap();
        assert_eq!(host.as_slice::<i32>().unwrap(), [1, 2]);
    }
    let base = on(CPU, &[0, 0, 0]);
    assert_invalid(HostTensor::new(base.narrow(0, 0, 2)).unwrap().as_slice::<i32>(), &["alias"]);
}

fn follows_a_storage_that_moved(device: Device) {
    let mut host = zeros(&[2]);
    let _ = host.tensor().unwrap().shallow_clone().resize_([50_000]);
    let src = random(&[50_000], Kind::Int, device);
    served(device, || host.masked_copy_(&on(device, &[true]), &src));
    assert_same_bits(host.tensor().unwrap(), &src, "resized");
}

fn reports_a_bad_index_at_the_next_wait(device: Device) {
    let (mut host, src) = (zeros(&[3]), on(device, &[1, 2]));
    host.write_rows(&on(device, &[0_i64, 3]), &src, ..).unwrap();
    let (error, mut host) = host.into_tensor().unwrap_err().into_parts();
    assert!(
        matches!(error, Error::IndexOutOfRange { position: 1, index: 3, rows: 3 }),
        "{error:?}"
    );
    host.write_rows(&[2], &src, 1..2).unwrap();
    assert_eq!(host.as_slice::<i32>().unwrap(), [0, 0, 2]);

    let mut dst = src.copy();
    host.read_rows(&[0, -1], &mut dst, ..).unwrap();
    assert!(matches!(block_on(host.ready()), Err(Error::IndexOutOfRange { index: -1, .. })));
    assert_eq!(values::<i32>(&dst), [1, 2]);
}

fn reports_a_bad_index_to_a_loop_that_never_waits(device: Device) {
    let (mut host, mut dst) = (zeros(&[3]), on(device, &[7, 8, 9]));
    host.check().unwrap();
    host.read_rows(&on(device, &[1, -1, 2]), &mut dst, ..).unwrap();
    let mut outcome = Ok(());
    assert_eventually("the fault shows", || {
        outcome = host.check();
        outcome.is_err()
    });
    assert!(matches!(outcome, Err(Error::IndexOutOfRange { position: 1, index: -1, rows: 3 })));
    host.check().unwrap();
    assert_eq!((host.as_slice::<i32>().unwrap(), values(&dst)), (&[0; 3][..], vec![7, 8, 9]));
}

fn fails_the_next_call_after_a_bad_index(device: Device) {
    let (bad, mask, ones) = (on(device, &[3]), on(device, &[true; 3]), on(device, &[1; 3]));
    type Call<'a> = &'a dyn Fn(&mut HostTensor) -> tk::Result<()>;
    let calls: [Call; 5] = [
        &|host| host.read_rows(.., &mut ones.shallow_clone(), ..),
        &|host| host.write_rows(.., &ones, ..),
        &|host| host.masked_copy_(&mask, &ones),
        &|host| host.copy_(&ones),
        &|host| host.to_device(device).map(drop),
    ];
    for call in calls {
        let mut host = zeros(&[3]);
        host.read_rows(&bad, &mut on(device, &[7]), ..).unwrap();
        host.last_event().inspect(|end| end.synchronize().unwrap());
        assert!(matches!(call(&mut host), Err(Error::IndexOutOfRange { index: 3, .. })));
        assert_eq!((host.as_slice::<i32>().unwrap(), values(&ones)), (&[0; 3][..], vec![1; 3]));
    }
}

fn refuses_a_storage_with_no_memory(device: Device) {
    let hollow_out = |mut t: Tensor| {
        let symbolic = Tensor::internal_efficientzerotensor([4], (Kind::Int, t.device()));
        t.set_source_tensor_storage_offset_(&symbolic, 0, [4], [1])
    };
    let hollow = |device| hollow_out(on(device, &[0]));
    let lend = |t| Ok(HostTensor::new(t)?.as_slice::<i32>()?.len());
    assert_invalid(lend(hollow(CPU)), &["no memory"]);
    assert_invalid(tk::to_host(&hollow(device)), &["no memory"]);

    let mut host = zeros(&[4]);
    drop(hollow_out(host.tensor().unwrap().shallow_clone()));
    assert_invalid(host.as_mut_slice::<i32>(), &["no memory"]);
}

fn keeps_versions_if_it_refuses_on_the_host(device: Device) {
    let mut host = zeros(&[4, 2]);
    let (mut near, mut far) = (on(CPU, &[1, 2]).view([1, 2]), on(device, &[1, 2]).view([1, 2]));
    let versions = |host: &mut HostTensor, near: &Tensor, far: &Tensor| {
        [host.tensor().unwrap(), near, far].map(Tensor::internal_version)
    };
    let before = versions(&mut host, &near, &far);
    host.read_rows(4..5, &mut far, ..).unwrap();
    assert!(host.check().is_err());
    host.read_rows(&[4], &mut near, ..).unwrap();
    assert!(host.check().is_err());
    host.write_rows(4..5, &far, ..).unwrap();
    assert!(matches!(host.tensor(), Err(Error::IndexOutOfRange { index: 4, .. })));
    assert_eq!(versions(&mut host, &near, &far), before);

    host.read_rows(3..4, &mut far, ..).unwrap();
    host.read_rows(&[3], &mut near, ..).unwrap();
    host.write_rows(3..4, &far, ..).unwrap();
    assert_eq!(versions(&mut host, &near, &far), before.map(|version| version + 1));
}

fn loses_nothing_to_bad_input(device: Device) {
    let refused = HostTensor::new(on(device, &[1.0]).to_sparse_sparse_dim(1)).unwrap_err();
    assert!(refused.to_string().contains("HostTensor::new") && refused.into_inner().is_sparse());
    let through_question_mark =
        || -> anyhow::Result<HostTensor> { Ok(HostTensor::new(Tensor::new())?) };
    assert!(through_question_mark().is_err());

    let mut host = HostTensor::new(Tensor::ones([2, 3], (Kind::Int, CPU)).tr()).unwrap();
    assert_invalid(host.as_slice::<f32>(), &["`T`", "Int", "Float"]);
    assert_invalid(host.as_slice::<i32>(), &["contiguous"]);
    assert_invalid(
        host.masked_copy_(&on(device, &[true]), &on(device, &[1.0])),
        &["`src`", "Double"],
    );
    assert_eq!(values::<i32>(host.tensor().unwrap()), [1; 6]);

    let mut outgrown = zeros(&[2]);
    assert!(outgrown.tensor().unwrap().shallow_clone().f_resize_([1 << 55]).is_err());
    assert!(outgrown.as_slice::<i32>().map_or(true, |elements| elements.len() == 2));
}

fn takes_lazy_signs_on_both_sides(device: Device) {
    let mut host = HostTensor::new(on(CPU, &[0, 0, 0]).internal_neg_view().detach()).unwrap();
    let src = on(CPU, &[1, 2, 3]).internal_neg_view();
    host.masked_copy_(&on(device, &[true, false, false]), &src).unwrap();
    host.write_rows(&on(device, &[1]), &src, &[2]).unwrap();
    host.write_rows(&on(device, &[2]), &src, 1..2).unwrap();
    assert_eq!(values::<i32>(&host.tensor().unwrap().resolve_neg()), [-1, -3, -2]);
}

fn takes_no_snapshot_of_a_large_table(device: Device) {
    let (mut host, table) = (zeros(&[2]), Tensor::arange(1 << 24, (Kind::Int, CPU)));
    served(CPU, || host.write_rows(&[1, 0], &table, &on(device, &[3, 7])));
    assert_eq!(host.as_slice::<i32>().unwrap(), [7, 3]);
}

fn lands_writes_in_call_order_when_stalled() {
    let mut host = zeros(&[2]);
    let (both, second) = (on(GPU, &[true, true]), on(GPU, &[false, true]));
    let (ones, twos, mut seen) = (on(GPU, &[1, 1]), on(GPU, &[2, 2]), on(GPU, &[0, 0]));
    let (side, other_side) = (Stream::new(GPU).unwrap(), Stream::new(GPU).unwrap());
    assert_does_not_wait(|| {
        host.masked_copy_(&both, &ones).unwrap();
        side.scope(|| host.masked_copy_(&second, &twos)).unwrap();
        other_side.scope(|| host.read_rows(.., &mut seen, ..)).unwrap();
        host.write_rows(&[0], &on(CPU, &[3]), ..).unwrap();
    });
    assert_eq!(host.as_slice::<i32>().unwrap(), [3, 2]);
    assert_eq!(values::<i32>(&seen), [1, 2]);
}

fn snapshots_host_operands_when_stalled() {
    let (mut host, src) = (zeros(&[3]), on(GPU, &[1, 2, 3]));
    let mut mask = Place::Pinned.copy(&on(CPU, &[true, false, false]));
    let (mut rows, mut row) =
        (Place::Pinned.copy(&on(CPU, &[2_i64])), Place::Pinned.copy(&on(CPU, &[9])));
    let _stall = Stall::start();
    host.masked_copy_(&mask, &src).unwrap();
    host.write_rows(&rows, &row, ..).unwrap();
    let _ = (mask.fill_(1), rows.fill_(1 << 40), row.fill_(0));
    assert_eq!(host.as_slice::<i32>().unwrap(), [1, 0, 9]);
}

fn keeps_its_memory_once_dropped_when_stalled() {
    let ones = Tensor::ones([1, 1024], (Kind::Int, GPU));
    let cached_block =
        || tk::to_host(&Tensor::zeros([2, 1024], (Kind::Int, GPU))).unwrap().wait().unwrap();
    let exact = || tk::pinned_zeros([2, 1024], Kind::Int).unwrap();
    let side = Stream::new(GPU).unwrap();
    for allocate in [&cached_block as &dyn Fn() -> Tensor, &exact] {
        let mut host = HostTensor::new(allocate()).unwrap();
        assert_does_not_wait(|| host.write_rows(&[1], &ones, ..).unwrap());
        drop(host);
        assert!(!Stream::current(GPU).unwrap().is_done().unwrap(), "dropping waited");
        let sevens = side.scope(allocate).fill_(7);
        synchronize();
        assert_eq!(values::<i32>(&sevens), [7; 2048]);
    }
    // While CUDA unpins the last one, it would hold up the calls below.
    assert_eventually("the watchers end", || watcher_threads() == 0);
    let (idle, stall) = (zeros(&[2]), Stall::start());
    drop(idle);
    assert!(stall.is_running(), "dropping waited");
}

fn survives_a_cancelled_or_refused_wait_when_stalled() {
    let (mut host, mask, src) = (zeros(&[1]), on(GPU, &[true]), on(GPU, &[5]));
    assert_does_not_wait(|| host.masked_copy_(&mask, &src).unwrap());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::pin!(host.ready()).poll(&mut context).is_pending());

    tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
    let (error, mut host) = host.into_tensor().unwrap_err().into_parts();
    assert!(matches!(error, Error::WouldWait { .. }), "{error:?}");
    block_on(host.ready()).unwrap();
    assert_eq!(host.as_slice::<i32>().unwrap(), [5]);
}

fn chains_mask_indices_and_update_when_stalled() {
    let (mut host, table) = (zeros(&[4, 2]), Tensor::arange(8, (Kind::Int, GPU)).view([4, 2]));
    let dirty = on(GPU, &[false, true, false, true]);
    assert_does_not_wait(|| {
        let rows = tk::nonzero_padded(&dirty, 3).unwrap();
        host.write_rows(&rows, &table, &rows).unwrap();
    });
    assert_eq!(host.as_slice::<i32>().unwrap(), [0, 0, 2, 3, 0, 0, 6, 7]);
}

fn checks_without_waiting_when_stalled() {
    let (mut host, mut dst, bad) = (zeros(&[3]), on(GPU, &[7]), on(GPU, &[3]));
    let worse = on(GPU, &[4]);
    host.read_rows(&bad, &mut dst, ..).unwrap();
    assert!(host.tensor().is_err());
    let stall = Stall::start();
    host.read_rows(&bad, &mut dst, ..).unwrap();
    host.read_rows(&worse, &mut dst, ..).unwrap();
    tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
    assert!(host.check().is_ok() && stall.is_running(), "no copy has finished");
    synchronize();
    assert!(matches!(host.check(), Err(Error::IndexOutOfRange { index: 3, .. })), "the first");
    host.check().unwrap();
}

fn snapshots_only_the_rows_it_copies_when_stalled() {
    let (mut host, first) = (zeros(&[4, 256]), on(GPU, &[0_i64]));
    let padded = tk::nonzero_padded(&on(GPU, &[0, 0, 0, 1]), 2).unwrap();
    let mut table = random(&[1 << 15, 256], Kind::Int, CPU);
    let expected = table.index_select(0, &on(CPU, &[9_i64, 70, 500, 0]));
    let mut write = || {
        host.write_rows(&first, &table, &[9]).unwrap();
        host.write_rows(1..2, &table, 70..71).unwrap();
        host.write_rows(&[2], &table, &on(CPU, &[500])).unwrap();
        host.write_rows(&padded, &table, ..).unwrap();
    };
    // A copy between host tensors takes a kernel only while the GPU is busy. Its first launch may
    // wait, so the warm-up is stalled too.
    let _stall = Stall::start();
    write();
    synchronize();
    tk::memory::empty_cache();
    let before = resident_bytes();
    assert_does_not_wait(write);
    let grown = resident_bytes() - before;
    assert!(grown < 16 << 20, "{grown}");
    let _ = table.zero_();
    assert_same_bits(host.tensor().unwrap(), &expected, "rows");
}

fn check_range(length: i64) {
    let mut host = HostTensor::new(tk::pinned_zeros([length], Kind::Uint8).unwrap()).unwrap();
    let src = random(&[length], Kind::Uint8, GPU);
    let mut fetched = src.zeros_like();
    let ((), extra) = extra_gpu_bytes(|| {
        served(GPU, || host.write_rows(1..length, &src, 0..length - 1));
        served(GPU, || host.read_rows(.., &mut fetched, ..));
    });
    assert_eq!(extra, 0);
    assert!(fetched.narrow(0, 1, length - 1).equal(&src.narrow(0, 0, length - 1)));
}

fn copies_ranges_with_no_scratch() {
    check_range(100_000);
}

fn copies_a_huge_range() {
    check_range((1 << 30) + 1);
}

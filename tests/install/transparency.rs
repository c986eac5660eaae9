//! Under `install`, a program cannot tell that our kernels ran, except by the clock.

use std::collections::HashSet;
use std::thread;

use crate::common::*;

on_gpu!(
    assigns_only_what_the_mask_selects_when_stalled,
    reuses_memory_as_aten_does_when_stalled,
    gives_results_no_more_memory_than_aten,
    takes_foreign_memory_under_another_allocator,
    waits_no_more_often_than_aten,
    sees_a_pinned_value_that_is_still_on_its_way_when_stalled,
    leaves_tensors_that_aten_refuses_to_aten,
);

/// Two streams assign at once under a mask and its complement, so a kernel that writes an
/// unselected element back undoes the other's work.
fn assigns_only_what_the_mask_selects_when_stalled() {
    let zeros = |size: &[i64], kind| Tensor::zeros(size, (kind, GPU));
    let targets = [
        (zeros(&[1 << 18], Kind::Float), 1),
        (zeros(&[1 << 18], Kind::Uint8), 1),
        (zeros(&[1 << 13], Kind::Float), 1),
        (zeros(&[1 << 19], Kind::Half).slice(0, 0, None, 2), 1),
        (zeros(&[512, 512], Kind::Float).tr(), 2),
        (zeros(&[1 << 16, 3], Kind::Float), 1),
        (zeros(&[1 << 12, 70], Kind::Half), 1),
        (zeros(&[64, 4096], Kind::Float).tr(), 1),
    ];
    tk::install().unwrap();
    for (t, mask_dims) in targets {
        let mask = random_mask(&t.size()[..mask_dims], 0.5, GPU);
        let masks = [mask.logical_not(), mask];
        let scalar = |_: &Tensor| Tensor::ones([], (t.kind(), GPU));
        let one_each = |mask: &Tensor| t.index(&[Some(mask)]).ones_like();
        for values_for in [&scalar as &dyn Fn(&Tensor) -> Tensor, &one_each] {
            let jobs = masks.each_ref().map(|mask| (t.detach(), mask.detach(), values_for(mask)));
            // Loads the kernels, which may wait.
            let _ = t.detach().index_put_(&[Some(&jobs[0].1)], &jobs[0].2, false).zero_();
            let _stall = Stall::start();
            let start = &Stream::current(GPU).unwrap().record().unwrap();
            // Each has a thread, since an assignment may wait for its count.
            thread::scope(|scope| {
                for (mut t, mask, values) in jobs {
                    scope.spawn(move || {
                        let stream = Stream::new(GPU).unwrap();
                        stream.wait(start).unwrap();
                        let assign = || t.index_put_(&[Some(&mask)], &values, false);
                        let _ = served(GPU, || Ok(stream.scope(assign)));
                        stream.synchronize().unwrap();
                    });
                }
            });
            let lost = t.eq(0).sum(None).int64_value(&[]);
            assert_eq!(lost, 0, "{:?} with strides {:?}", t.size(), t.stride());
        }
    }
}

/// The program orders its streams itself, so the allocator can hand the same block out again.
fn reuses_memory_as_aten_does_when_stalled() {
    let (main, side) = (Stream::current(GPU).unwrap(), Stream::new(GPU).unwrap());
    let step = || {
        let mut t = Tensor::empty([1 << 22], (Kind::Float, GPU));
        side.wait(&main.record().unwrap()).unwrap();
        let _ = side.scope(|| t.fill_(1.5));
        main.wait(&side.record().unwrap()).unwrap();
        t.data_ptr()
    };
    let blocks = || assert_does_not_wait(|| (0..20).map(|_| step()).collect::<HashSet<_>>()).len();
    let aten = blocks();
    tk::install().unwrap();
    assert_eq!(blocks(), aten);
}

fn gives_results_no_more_memory_than_aten() {
    let (t, mask) = (random(&[128, 128], Kind::Int, GPU), random_mask(&[128, 128], 0.001, GPU));
    let held_by = |op: &dyn Fn() -> Tensor| {
        let before = tk::memory::allocated(GPU).unwrap();
        let _results: Vec<_> = (0..100).map(|_| op()).collect();
        synchronize();
        tk::memory::allocated(GPU).unwrap() - before
    };
    let stock: [&dyn Fn() -> Tensor; 3] =
        [&|| mask.nonzero(), &|| t.masked_select(&mask), &|| t.index(&[Some(&mask)])];
    let aten = stock.map(held_by);
    assert_eq!(held_by(&|| tk::nonzero(&mask).unwrap()), aten[0]);
    assert_eq!(held_by(&|| tk::masked_select(&t, &mask).unwrap()), aten[1]);
    tk::install().unwrap();
    assert_eq!(stock.map(held_by), aten);
}

fn takes_foreign_memory_under_another_allocator() {
    let child = || {
        let t = Tensor::zeros([6], (Kind::Uint8, GPU));
        let borrow = |at| {
            let first = t.get(at).data_ptr().cast();
            // SAFETY: the two elements lie within `t`, which outlives the view.
            unsafe { Tensor::from_blob(first, &[2], &[1], Kind::Uint8, GPU) }
        };
        tk::install().unwrap();
        served(GPU, || Ok(borrow(1).f_fill_(7).map(drop)?));
        served(GPU, || tk::fill_(&mut borrow(3), 8));
        Stream::current(GPU).unwrap().keep_alive(&borrow(1)).unwrap();
        let download = tk::to_host(&t).unwrap().wait().unwrap();
        assert_eq!(values::<u8>(&download), [0, 7, 7, 8, 8, 0]);
    };
    let allocator = [("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")];
    in_new_process_with(&allocator, child, assert_clean_exit);
}

fn waits_no_more_often_than_aten() {
    const SEPARATOR: &str = "installed";
    let child = || {
        let (t, mask) = (on(GPU, &[1, 2]), on(GPU, &[true, false]));
        let (value, repeating) = (t.get(0), t.get(1).expand([2], false));
        let calls = || {
            let _ = (t.masked_fill_tensor(&mask, &value), t.nonzero(), t.masked_select(&mask));
            // These two read `value`, and then go to aten.
            let _ = repeating.shallow_clone().masked_fill_tensor_(&mask, &value);
            let _ = stock(|| t.f_masked_fill_tensor(&t, &value));
        };
        tk::set_sync_debug_mode(tk::SyncDebugMode::Warn);
        calls();
        eprintln!("{SEPARATOR}");
        tk::install().unwrap();
        calls();
    };
    in_new_process(child, |output| {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let waits = |text: &str| text.matches("called a synchronizing CUDA operation").count();
        let (aten, ours) = stderr.split_once(SEPARATOR).unwrap();
        assert!(output.status.success() && waits(aten) > 0, "{output:?}");
        assert_eq!(waits(ours), waits(aten));
    });
}

fn sees_a_pinned_value_that_is_still_on_its_way_when_stalled() {
    let (t, mask) = (on(GPU, &[1_i64, 2]), on(GPU, &[true, false]));
    tk::install().unwrap();
    // The first round loads the kernels, which may wait.
    for value in 7..10 {
        let on_gpu = Tensor::full([], value, (Kind::Int64, GPU));
        let _stall = Stall::start();
        let pinned = on_gpu.to_device_(CPU, Kind::Int64, true, false);
        assert_eq!(values::<i64>(&t.where_self(&mask, &pinned)), [1, value]);
    }
}

fn leaves_tensors_that_aten_refuses_to_aten() {
    // A resize that runs out of memory leaves the new shape over the old storage.
    let hollow = Tensor::empty([0], (Kind::Float, GPU)).internal_reshape_alias([4, 4], [4, 1]);
    let (index, deep) = (on(GPU, &[1_i64]), Tensor::ones([1; 26], (Kind::Bool, GPU)));
    assert_none_served(
        &["index", "nonzero", "triu", "masked_select"],
        &[
            &|| deep.f_masked_select(&deep),
            &|| deep.f_index(&[Some(&deep)]),
            &|| hollow.f_index(&[Some(&index)]),
            &|| hollow.f_nonzero(),
            &|| hollow.f_triu(0),
        ],
    );
}

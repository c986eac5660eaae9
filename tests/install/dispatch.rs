//! `install` and `uninstall`.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::common::*;
use crate::programs;

on_each_device!(
    is_silent,
    switches_while_other_threads_run,
    is_first_installed_while_other_threads_run,
);
on_gpu!(
    serves_stock_calls,
    serves_out_forms,
    serves_indexing_by_a_mask,
    #[cfg(libtorch_from = "2.11")]
    assigns_through_a_mask_in_dtypes_that_scatter_lacks,
    leaves_the_rest_and_the_errors_to_aten,
    assigns_through_a_mask_only_as_many_values_as_it_selects,
    leaves_programs_unchanged,
    adds_no_wait_when_stalled,
    can_be_captured
);

/// The families under test here. The calls also use the map family, to make their operands.
const MASKED: &[&str] = &["select", "compact"];

fn serves_stock_calls() {
    for size in [[5, 7], [300, 200]] {
        let (t, mask) = (random(&size, Kind::Int, GPU).tr(), random_mask(&[size[0]], 0.5, GPU));
        let (flags, value) = (t.gt(0), Tensor::from(3).to(GPU));
        // tch's `copy` fills first, which would count as a call.
        let fresh = || &t + 0_i64;
        assert_all_served(
            MASKED,
            &[
                &|| Tensor::f_zeros(size, (Kind::Half, GPU)),
                &|| Tensor::f_full(size, 2.5, (Kind::Half, GPU)),
                &|| t.f_zeros_like(),
                &|| fresh().f_fill_(4),
                &|| fresh().f_fill_tensor_(&value),
                &|| fresh().f_fill_tensor_(&Tensor::from(2.0)),
                &|| t.f_where_self(&mask, &value),
                &|| t.f_where_scalarother(&mask, 0.5),
                &|| t.f_masked_fill(&mask, 1),
                &|| t.f_masked_fill_tensor(&mask, &value),
                &|| fresh().f_masked_fill_(&mask, 1),
                &|| fresh().f_masked_fill_tensor_(&mask, &value),
                &|| flags.f_nonzero(),
                #[cfg(libtorch_from = "2.6")]
                &|| flags.f_nonzero_static(9, -3),
                #[cfg(libtorch_from = "2.6")]
                &|| flags.f_nonzero_static(70_000, -3),
                &|| flags.f_count_nonzero(None),
                &|| t.f_masked_select(&mask),
                &|| fresh().f_masked_scatter_(&mask, &t),
                &|| fresh().f_masked_scatter_(&flags, &t.f_masked_select(&flags)?),
            ],
        );
    }
}

fn serves_out_forms() {
    let (t, mask) = (random(&[30, 20], Kind::Int, GPU), random_mask(&[30, 20], 0.5, GPU));
    let (rows, count) = (mask.select(1, 0), mask.count_nonzero(None).int64_value(&[]));
    let out = |size: &[i64], kind| Tensor::empty(size, (kind, GPU));
    assert_all_served(
        MASKED,
        &[
            &|| t.f_where_self_out(&out(&[0], Kind::Int), &mask, &t.flip([0])),
            &|| t.f_where_self_out(&out(&[20, 30], Kind::Int).tr(), &mask, &t.flip([0])),
            &|| (&t + 0_i64).f_where_self_out(&(&t + 1_i64), &mask, &t.get(0)),
            &|| mask.f_nonzero_out(&out(&[0], Kind::Int64)),
            &|| mask.f_nonzero_out(&out(&[count, 2], Kind::Int64)),
            &|| mask.f_nonzero_out(&out(&[2, count], Kind::Int64).tr()),
            #[cfg(libtorch_from = "2.6")]
            &|| mask.f_nonzero_static_out(&out(&[500, 2], Kind::Int64), 500, -1),
            &|| t.f_masked_select_out(&out(&[0], Kind::Int), &mask),
            &|| t.f_index_tensor_out(&out(&[0], Kind::Int), &[Some(&mask)]),
            &|| t.f_index_tensor_out(&out(&[0], Kind::Int), &[Some(&rows)]),
            &|| t.f_masked_fill_scalar_out(&out(&[0], Kind::Int), &mask, 1),
        ],
    );
}

fn serves_indexing_by_a_mask() {
    for (kind, density) in ONE_KIND_PER_WIDTH.into_iter().zip([0.5, 0.0, 1.0, 0.3, 0.6]) {
        let t = random(&[40, 30, 21], kind, GPU);
        for covered in 1..=3 {
            let mask = random_mask(&t.size()[..covered], density, GPU);
            let picked = t.index(&[Some(&mask)]).size();
            let (t, mask) = (&t, &mask);
            let put =
                |values: Tensor| move || t.f_flip([0])?.f_index_put_(&[Some(mask)], &values, false);
            let (each, same) = (random(&picked, kind, GPU), random(&picked[1..], kind, GPU));
            assert_all_served(
                MASKED,
                &[
                    &|| t.f_index(&[Some(mask)]),
                    &put(each),
                    &put(same),
                    &put(Tensor::from(1).to_kind(kind)),
                ],
            );
        }
    }
}

fn assigns_through_a_mask_in_dtypes_that_scatter_lacks() {
    let mask = on(GPU, &[true, false, true]);
    for kind in KINDS.into_iter().skip_while(|&kind| kind != Kind::ComplexHalf) {
        let (t, values) = (random(&[3], kind, GPU), random(&[2], kind, GPU));
        assert_all_served(
            MASKED,
            &[&|| t.f_repeat([1])?.f_index_put_(&[Some(&mask)], &values, false)],
        );
    }
}

fn leaves_the_rest_and_the_errors_to_aten() {
    let (t, mask) = (Tensor::randn([6, 4], (Kind::Half, GPU)), on(GPU, &[true, false, true, true]));
    let (rows, complex) = (t.select(1, 0).gt(-9), Tensor::randn([4], (Kind::ComplexFloat, GPU)));
    let fresh = || &t + 0_i64;
    let declined: &[Call] = &[
        &|| fresh().f_fill_(1e9),
        &|| fresh().f_fill_tensor_(&t),
        &|| t.f_masked_fill(&mask, -1e9),
        &|| t.f_masked_fill(&t, 0),
        &|| t.f_masked_fill(&rows, 0),
        &|| fresh().get(0).f_masked_fill_(&t.gt(0), 0),
        &|| t.f_where_self(&rows, &t),
        &|| t.f_where_self(&t, &t),
        &|| t.f_where_self_out(&t.to_kind(Kind::Int), &mask, &t),
        &|| t.f_masked_select(&rows),
        &|| t.f_nonzero_out(&fresh()),
        &|| t.f_nonzero_static(-1, 0),
        &|| t.f_count_nonzero(1),
        &|| fresh().f_masked_scatter_(&mask, &mask),
        &|| t.f_index(&[Some(&mask)]),
        &|| fresh().f_index_put_(&[Some(&rows)], &t.narrow(0, 0, 2), false),
        &|| fresh().f_index_put_(&[Some(&t.gt(-9))], &t.get(0), false),
        &|| fresh().f_index_put_(&[Some(&rows)], &t, true),
        &|| t.to(CPU).f_where_self(&mask, &t.to(CPU)),
    ];
    assert_none_served(MASKED, declined);
    // These reach an op that we serve, once aten or the dispatcher has done the rest.
    assert_all_served(
        MASKED,
        &[
            &|| t.f_index(&[None, Some(&mask)]),
            &|| t.tr().f_index(&[Some(&mask)]),
            &|| complex.conj().f_where_self(&mask, &complex),
            &|| complex.conj().f_masked_fill(&mask, 1),
            &|| complex.conj().f_masked_select(&mask),
            &|| complex.conj().f_index(&[Some(&mask)]),
            &|| (&complex + 0_i64).conj().imag().f_fill_(2),
        ],
    );
}

fn assigns_through_a_mask_only_as_many_values_as_it_selects() {
    tk::install().unwrap();
    for size in [[5, 7], [300, 200]] {
        let mask = random_mask(&size, 0.5, GPU);
        let count = mask.count_nonzero(None).int64_value(&[]);
        let transposed = random(&[size[1], size[0]], Kind::Int, GPU).tr();
        for mut t in [random(&size, Kind::Int, GPU), transposed] {
            let before = t.copy();
            for wrong in [count - 1, count + 1] {
                let values = random(&[wrong], Kind::Int, GPU);
                let error = t.f_index_put_(&[Some(&mask)], &values, false).unwrap_err();
                assert!(first_line(&error).contains("shape mismatch"), "{error}");
                assert_same_bits(&t, &before, (size, wrong));
            }
            let values = random(&[count], Kind::Int, GPU);
            let _ = t.index_put_(&[Some(&mask)], &values, false);
            assert_same_bits(&t.to(CPU).masked_select(&mask.to(CPU)), &values, size);
        }
    }
}

fn leaves_programs_unchanged() {
    let programs = [
        ("attention", programs::attention(2, 96, (Kind::BFloat16, GPU)), 2),
        ("beam search", programs::beam_search_step(64, 1000, GPU), 7),
        ("TorchScript", programs::torchscript(50, GPU), 3),
    ];
    for (name, program, least_calls) in programs {
        let aten = program();
        tk::install().unwrap();
        for _ in 0..4 {
            let before = tk::process_stats().kernel_calls;
            let ours = program();
            let kernel_calls = tk::process_stats().kernel_calls - before;
            assert!(kernel_calls >= least_calls, "{name}");
            ours.iter().zip(&aten).for_each(|(ours, aten)| assert_same(ours, aten, name));
        }
        tk::uninstall();
    }
}

fn is_silent(device: Device) {
    let child = || {
        for _ in 0..2 {
            tk::uninstall();
            tk::install().unwrap();
            tk::install().unwrap();
            assert_eq!(values::<i32>(&Tensor::ones([1], (Kind::Int, device))), [1]);
        }
    };
    in_new_process(child, assert_clean_exit);
}

fn switches_while_other_threads_run(device: Device) {
    tk::install().unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                tk::uninstall();
                tk::install().unwrap();
            }
        });
        let work =
            || (0..300).all(|n| Tensor::ones([n], (Kind::Int, device)).nonzero().size() == [n, 1]);
        let outcomes = [scope.spawn(work), scope.spawn(work)].map(|worker| worker.join());
        done.store(true, Ordering::Relaxed);
        assert!(outcomes.into_iter().all(Result::unwrap));
    });
}

static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);

/// Counts the calls of `torch::Library::_impl`, by which a kernel enters the dispatcher's table.
#[unsafe(export_name = "_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE")]
extern "C" fn register_kernel(library: usize, name: usize, kernel: usize, mode: i32) -> usize {
    let symbol = c"_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE";
    // SAFETY: libtorch's function takes three pointers and an enum, and returns a pointer.
    let register: extern "C" fn(usize, usize, usize, i32) -> usize =
        unsafe { library_function(symbol) };
    REGISTRATIONS.fetch_add(1, Ordering::Relaxed);
    register(library, name, kernel, mode)
}

/// Other threads read that table with no lock, and would only rarely meet a half-written entry.
#[test]
fn leaves_the_dispatchers_table_alone() {
    let child = || {
        let at_start = REGISTRATIONS.load(Ordering::Relaxed);
        tk::install().unwrap();
        assert!(at_start > 0 && REGISTRATIONS.load(Ordering::Relaxed) == at_start);
    };
    in_new_process(child, assert_clean_exit);
}

fn is_first_installed_while_other_threads_run(device: Device) {
    let child = || {
        let (all_run, done) = (std::sync::Barrier::new(5), AtomicBool::new(false));
        let add = || {
            let (one, mut sum, mut calls) = (on(device, &[1.0_f32]), on(device, &[1.0_f32]), 1);
            drop(&one + &one);
            all_run.wait();
            while !done.load(Ordering::Relaxed) {
                (sum, calls) = (&sum + &one, calls + 1);
            }
            assert_eq!(sum.int64_value(&[0]), calls);
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(add)));
            all_run.wait();
            tk::install().unwrap();
            done.store(true, Ordering::Relaxed);
        });
    };
    in_new_process(child, assert_clean_exit);
}

fn stock_calls_that_do_not_wait(t: &Tensor) -> Tensor {
    let mask = t.gt(0);
    let _ = (mask.count_nonzero(None), t.where_scalarother(&mask, 0));
    #[cfg(libtorch_from = "2.6")]
    let _ = mask.nonzero_static(4, -1);
    let mut result =
        t.zeros_like().masked_fill(&mask, 1).masked_scatter_(&mask, &t.narrow(0, 1, 2));
    result.index_put_(&[Some(&t.lt(0))], &Tensor::from(9), false)
}

fn adds_no_wait_when_stalled() {
    let t = on(GPU, &[-1, 5, 6, 0]);
    tk::install().unwrap();
    assert_eq!(
        values::<i32>(&assert_does_not_wait(|| stock_calls_that_do_not_wait(&t))),
        [9, 5, 6, 0]
    );
}

fn can_be_captured() {
    let mut t = on(GPU, &[0; 4]);
    tk::install().unwrap();
    let (mut graph, result) = Graph::capture(GPU, || Ok(stock_calls_that_do_not_wait(&t))).unwrap();
    t.copy_(&on(GPU, &[3, -2, 0, 4]));
    graph.replay().unwrap();
    assert_eq!(values::<i32>(&result), [-2, 9, 0, 0]);
    assert!(Graph::capture(GPU, || Ok(t.f_nonzero()?)).is_err());
}

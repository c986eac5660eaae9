//! Each row of the table of scalar ops, against aten.

use Kind::BFloat16;

use super::records::*;
use super::sources::*;
use super::*;

on_gpu!(has_the_bits_of_aten, promotes_and_casts_like_aten);

fn rows_missing_from(sources: &[String]) -> Vec<&'static str> {
    let is_used =
        |formula| sources.iter().any(|source| source.contains(&format!("::of({formula}); }}")));
    tk::testing::formulas().filter(|formula| !is_used(*formula)).collect()
}

/// Asserts that each function is fused whole, and has aten's bits. It tries all before it fails.
fn assert_all_fused(functions: &[(String, impl Fn() -> Vec<Tensor>)]) {
    let before = tk::fuse_stats();
    for (_, function) in functions {
        (1..WARM_UP_CALLS).for_each(|_| drop(tk::fuse(function).unwrap()));
    }
    tk::wait_for_kernels();
    let is_same = |(ours, aten): (&Tensor, Tensor)| {
        ours.kind() == aten.kind() && bits(ours).equal(&bits(&aten))
    };
    let faults = Vec::from_iter(functions.iter().filter_map(|(name, function)| {
        let fused = tk::fuse_stats().fused;
        let results = tk::fuse(function).unwrap();
        let is_fused = tk::fuse_stats().fused >= fused + 2 * results.len() as u64;
        let is_right = results.iter().zip(function()).all(is_same);
        (!is_fused || !is_right)
            .then(|| format!("{name}: is fused {is_fused}, is right {is_right}"))
    }));
    let after = tk::fuse_stats();
    assert!(faults.is_empty(), "{faults:#?}\n{:#?}\n{}", after.dropped_kernels, tk::diagnose());
    assert_eq!(
        (after.dropped_kernels, after.failed_kernels),
        (before.dropped_kernels, before.failed_kernels)
    );
}

/// Each record in those of its dtypes that `tries` admits, on `count` elements.
fn functions(
    device: Device,
    tries: fn(Kind) -> bool,
    count: i64,
) -> Vec<(String, impl Fn() -> Vec<Tensor>)> {
    let mask = random_mask(&[count], 0.5, device);
    let mut functions = Vec::new();
    for (kinds, ops) in records() {
        for kind in kinds.into_iter().filter(|&kind| tries(kind)) {
            let inputs = [(); 3].map(|()| values_of(kind, count, device));
            for &(name, op) in &ops {
                let ([a, b, c], mask) =
                    (inputs.each_ref().map(Tensor::shallow_clone), mask.shallow_clone());
                functions.push((format!("{name} in {kind:?}"), move || {
                    vec![copied(&op(&a, &b, &c, &mask))]
                }));
            }
        }
    }
    functions
}

fn has_the_bits_of_aten() {
    fuse_on(GPU);
    let sources = sources_of(keep, || assert_all_fused(&functions(GPU, |_| true, 1 << 21)));
    assert_eq!(rows_missing_from(&sources), [""; 0]);
}

fn promotes_and_casts_like_aten() {
    fuse_on(GPU);
    let kinds = [FLOATS, INTEGERS, BOOL].concat();
    let all = Vec::from_iter(kinds.iter().map(|&kind| values_of(kind, 1 << 18, GPU)));
    type Pair = fn(&Tensor, &Tensor) -> Tensor;
    let pairs: [(&str, Pair); 5] = [
        ("cast", |a, b| a.to_dtype(b.kind(), false, true)),
        ("add", |a, b| a + b),
        ("compare", |a, b| a.lt_tensor(b)),
        ("multiply by a 0-dim tensor", |a, b| a * b.get(5)),
        ("multiply into", |a, b| a.mul_out(&a.to_dtype(BFloat16, false, true), b)),
    ];
    let all = &all;
    // All the results for one `a` are one kernel's.
    let functions = all.iter().flat_map(|a| {
        pairs.map(|(name, op)| {
            (format!("{name} {:?}", a.kind()), move || {
                all.iter().map(|b| copied(&op(a, b))).collect()
            })
        })
    });
    assert_all_fused(&Vec::from_iter(functions));
}

#[test]
#[cfg(with_kernels)]
fn compiles_for_the_oldest_and_the_newest_gpu() {
    let _turn = take_turn();
    let sources = uncompiled_sources_of(|| {
        for (_, function) in
            functions(CPU, |kind| [Kind::Float, Kind::Int, Kind::Bool].contains(&kind), 1 << 11)
        {
            (1..WARM_UP_CALLS).for_each(|_| drop(tk::fuse(&function).unwrap()));
        }
    });
    let missing = rows_missing_from(&sources);
    assert!(
        missing.iter().all(|formula| formula.contains("epsilon")),
        "only cuDNN's are not the CPU's: {missing:?}"
    );
    assert_all_compile(&sources, 75);
}

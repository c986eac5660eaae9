//! `op_stats`, and the rule that a call counts once, whatever it runs inside.

use tk::DeclineReason;

use crate::common::*;

on_each_device!(counts_free_functions_on_all_threads, prints_a_table);
on_gpu!(gives_the_reason_for_each_decline, counts_a_call_once);

/// What `calls` adds to the counts: an entry for each call, with its reason if it was declined.
fn counted<R>(calls: impl FnOnce() -> R) -> Vec<(String, Option<DeclineReason>)> {
    let before = tk::op_stats();
    calls();
    let mut entries = Vec::new();
    for (op, now) in tk::op_stats().iter() {
        let then = before.get(op);
        entries.extend((then.kernel_calls..now.kernel_calls).map(|_| (op.to_owned(), None)));
        for (&reason, &count) in &now.declined {
            let earlier = then.declined.get(&reason).copied().unwrap_or_default();
            entries.extend((earlier..count).map(|_| (op.to_owned(), Some(reason))));
        }
    }
    entries
}

#[track_caller]
fn assert_counts<R>(op: &str, reason: Option<DeclineReason>, call: impl FnOnce() -> R) {
    assert_eq!(counted(call), [(op.to_owned(), reason)]);
}

fn counts_free_functions_on_all_threads(device: Device) {
    let reason = (device == CPU).then_some(DeclineReason::Device);
    let elsewhere = move || tk::zeros([3], (Kind::Int, device)).unwrap();
    assert_counts("zeros", reason, || std::thread::spawn(elsewhere).join().unwrap());
    let t = elsewhere();
    assert_counts("nonzero", reason, || tk::nonzero(&t).unwrap());

    let (ops, totals) = (tk::op_stats(), tk::process_stats());
    assert_eq!(ops.iter().map(|(_, calls)| calls.kernel_calls).sum::<u64>(), totals.kernel_calls);
    assert_eq!(ops.iter().map(|(_, calls)| calls.fallbacks()).sum::<u64>(), totals.fallbacks);
    assert_eq!(ops.get("no such op"), &tk::OpCalls::default());
}

fn prints_a_table(device: Device) {
    let child = || {
        let _ = [CPU, device].map(|device| tk::zeros([3], (Kind::Int, device)).unwrap());
        let row = match device {
            CPU => "zeros             0         0         2  device: 2",
            _ => "zeros             1         0         1  device: 1",
        };
        let header = "op     kernel calls  verified  declined";
        assert_eq!(tk::op_stats().to_string(), format!("{header}\n{row}"));
    };
    in_new_process(child, assert_clean_exit);
}

fn gives_the_reason_for_each_decline() {
    use DeclineReason::*;
    let (t, mask) = (on(GPU, &[1_f32, 2.0, 3.0]), on(GPU, &[true, false, true]));
    let (tracked, negated) = (t.copy().set_requires_grad(true), t.internal_neg_view());
    assert_counts("masked_fill", Some(Autograd), || tk::masked_fill(&tracked, &mask, 0).unwrap());
    assert_counts("masked_fill", Some(SpecialTensor), || tk::masked_fill(&negated, &mask, 0));

    let (on_cpu, short) = (t.to(CPU), mask.narrow(0, 0, 2));
    let mut gapped = t.repeat([2]).slice(0, 0, 4, 2);
    let many = random_mask(&[65, 2], 0.5, GPU).unbind(0);
    tk::install().unwrap();
    assert_counts("where", Some(Device), || t.f_where_self(&mask, &on_cpu));
    assert_counts("where", Some(Dtype), || t.f_where_self(&t, &t));
    assert_counts("masked_select", Some(Shape), || t.f_masked_select(&short));
    assert_counts("masked_select", Some(Layout), || t.masked_select_out(&gapped, &mask));
    let alias = gapped.shallow_clone();
    assert_counts("masked_scatter_", Some(Overlap), || gapped.f_masked_scatter_(&short, &alias));
    assert_counts("count_nonzero", Some(Argument), || mask.f_count_nonzero(1));
    assert_counts("cat", Some(Slower), || Tensor::cat(&many, 0));
}

fn counts_a_call_once() {
    let (t, mask) = (Tensor::ones([3, 2], (Kind::Float, GPU)), on(GPU, &[true, false, true]));
    let (column, tracked) = (mask.view([3, 1]), t.copy().set_requires_grad(true));
    let mut sum = t.copy();
    tk::install().unwrap();
    assert_counts("index", None, || t.index(&[Some(&mask)]));
    assert_counts("masked_select", None, || tk::masked_select(&t, &column).unwrap());
    // The free function leaves this to the dispatcher, which comes back to the override.
    assert_counts("masked_fill", None, || tk::masked_fill(&tracked, &column, 0).unwrap());
    // aten runs `nonzero` for this one.
    let accumulate = || sum.index_put_(&[Some(&mask)], &t.get(0), true);
    assert_counts("index_put_", Some(DeclineReason::Argument), accumulate);
    let list = on(GPU, &[1_i64]);
    assert_counts("index", None, || t.index(&[Some(&list)]));
    // No override covers these uses of their ops.
    assert_eq!(counted(|| (t.index(&[Some(&list), Some(&list)]), t.sum(None))), []);
}

//! Choosing ops with `install_with` and `TCH_KERNELS_EXCEPT`.

use tk::InstallOptions;

use crate::common::*;

on_each_device!(
    installs_what_is_chosen,
    leaves_out_what_the_environment_names,
    says_whether_it_is_installed,
    lists_the_known_names_for_an_unknown_one,
    takes_settings_as_people_type_them,
    rejects_a_bad_environment,
);
on_gpu!(leaves_an_op_wholly_to_aten, chooses_the_uses_of_an_op_by_family);

/// Makes a stock call of four ops, and asserts which of them our kernels serve, if there is a GPU.
#[track_caller]
fn assert_serves(device: Device, expected: &[&str]) {
    let (mut t, mask) = (on(device, &[1, 2]), on(device, &[true, false]));
    let before = tk::op_stats();
    let _ = (t.where_self(&mask, &t), t.nonzero(), t.index(&[Some(&mask)]), t.fill_(3));
    let after = tk::op_stats();
    let changed = after.iter().filter(|&(op, calls)| calls != before.get(op));
    let served: Vec<_> = changed.map(|(op, _)| op).collect();
    assert_eq!(served, if device.is_cuda() { expected } else { &[] });
    assert_eq!(values::<i32>(&t), [3, 3]);
}

fn installs_what_is_chosen(device: Device) {
    let all = InstallOptions::new;
    let choices: [(_, &[&str]); 7] = [
        (all().only(["where"]), &["where"]),
        (all().only(["compact"]), &["index", "nonzero"]),
        (all().only(["compact"]).only(["fill_"]).except(["index"]), &["fill_", "nonzero"]),
        (all().except(["select", "nonzero"]), &["index"]),
        (all().only(["where"]).except(["select"]), &[]),
        (all().only([""; 0]), &[]),
        (all(), &["fill_", "index", "nonzero", "where"]),
    ];
    for (options, expected) in choices {
        tk::install_with(options).unwrap();
        assert_serves(device, expected);
    }
}

/// aten builds `masked_select` from `index`, and that from `nonzero`.
fn leaves_an_op_wholly_to_aten() {
    let (t, mask) = (on(GPU, &[1, 2]), on(GPU, &[true, false]));
    tk::install_with(InstallOptions::new().except(["masked_select"])).unwrap();
    let before = tk::op_stats();
    assert_eq!(values::<i32>(&t.masked_select(&mask)), [1]);
    assert_eq!(tk::op_stats(), before);
    let _ = served(GPU, || tk::masked_select(&t, &mask));
}

fn chooses_the_uses_of_an_op_by_family() {
    let t = on(GPU, &[1, 2]);
    let indices = [on(GPU, &[true, false]), on(GPU, &[0_i64])];
    let all = InstallOptions::new;
    for (options, expected) in
        [(all().only(["compact"]), [1, 0]), (all().except(["compact"]), [0, 1])]
    {
        tk::install_with(options).unwrap();
        let kernel_calls = indices.each_ref().map(|index| {
            let before = tk::stats().kernel_calls;
            assert_eq!(values::<i32>(&t.index(&[Some(index)])), [1]);
            tk::stats().kernel_calls - before
        });
        assert_eq!(kernel_calls, expected);
    }
}

fn leaves_out_what_the_environment_names(device: Device) {
    let child = || {
        tk::install().unwrap();
        assert_serves(device, &["fill_"]);
        tk::install_with(InstallOptions::new().only(["where", "nonzero"])).unwrap();
        assert_serves(device, &[]);
    };
    in_new_process_with(&[("TCH_KERNELS_EXCEPT", "where, compact,")], child, assert_clean_exit);
}

fn says_whether_it_is_installed(_: Device) {
    assert!(!tk::is_installed());
    tk::install().unwrap();
    assert!(std::thread::spawn(tk::is_installed).join().unwrap());
    tk::uninstall();
    assert!(!tk::is_installed());
}

fn lists_the_known_names_for_an_unknown_one(device: Device) {
    let mut words = vec!["install_with", "`except`", "\"were\""];
    words.extend(InstallOptions::ops().flat_map(|(family, op)| [family, op]));
    assert_invalid(tk::install_with(InstallOptions::new().except(["nonzero", "were"])), &words);
    assert!(!tk::is_installed());

    tk::install_with(InstallOptions::new().only(["where"])).unwrap();
    assert_invalid(tk::install_with(InstallOptions::new().only(["Selekt"])), &["`only`", "Selekt"]);
    assert_serves(device, &["where"]);
}

fn takes_settings_as_people_type_them(device: Device) {
    let spellings = [
        ("aten::where,aten::nonzero,aten::index", "true", 1),
        ("WHERE Compact", "ON", 1),
        ("\"where.self; compact\"\r", " Yes\r", 1),
        ("'where', 'compact'", "\"false\"", 0),
    ];
    let child = || {
        tk::install().unwrap();
        assert_serves(device, &["fill_"]);
        eprint!("{}", tk::op_stats().get("fill_").verified);
    };
    for (except, verify, verified) in spellings {
        let variables = [("TCH_KERNELS_EXCEPT", except), ("TCH_KERNELS_VERIFY", verify)];
        in_new_process_with(&variables, child, |output| {
            let expected = if device.is_cuda() { verified } else { 0 };
            assert!(output.status.success(), "{output:?}");
            assert!(output.stderr.starts_with(expected.to_string().as_bytes()), "{output:?}");
        });
    }
}

fn rejects_a_bad_environment(_: Device) {
    let child = || {
        eprint!("{}", tk::install().unwrap_err());
        assert!(!tk::is_installed());
    };
    for (variable, words) in
        [("TCH_KERNELS_EXCEPT", "masked_fill_"), ("TCH_KERNELS_VERIFY", "0 or 1")]
    {
        in_new_process_with(&[(variable, "maybe")], child, |output| {
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{output:?}");
            assert!(
                [variable, words, "\"maybe\""].iter().all(|word| error.contains(word)),
                "{error}"
            );
        });
    }
}

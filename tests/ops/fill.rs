//! `zeros`, `full`, `zero_` and `fill_`.

use crate::common::*;

on_each_device!(
    fills_only_the_view,
    converts_scalars_as_aten_does,
    keeps_exact_values,
    fills_a_target_that_repeats_its_elements,
    follows_autograd,
    rejects_bad_input,
    rejects_a_shape_that_outgrew_its_storage,
    reports_out_of_memory,
);
on_gpu!(
    #[cfg(libtorch_from = "2.6")]
    fills_a_huge_view,
    does_not_wait_when_stalled,
);

fn fills_only_the_view(device: Device) {
    for kind in ONE_KIND_PER_WIDTH {
        for view in View::awkward() {
            let ours = view.random_buffer(kind, device);
            let aten = ours.copy();
            served(device, || tk::fill_(&mut view.of(&ours), 77));
            let _ = view.of(&aten).fill_(77);
            assert_same_bits(&ours, &aten, (kind, &view));

            served(device, || tk::zero_(&mut view.of(&ours)));
            let _ = view.of(&aten).zero_();
            assert_same_bits(&ours, &aten, (kind, &view));
        }
    }
}

fn converts_scalars_as_aten_does(device: Device) {
    let reals = [0.0, -0.0, 2.5, -1.0, 300.0, 1e-42, -1e9, 1e300, f64::NAN, f64::NEG_INFINITY];
    let integers = [0, 1, -1, 255, 256, -129, 70_000, i64::MAX, i64::MIN];
    for kind in KINDS {
        for size in [[0], [1], [37]] {
            let options = (kind, device);
            let compare = |ours: tk::Scalar, aten| {
                let case = (kind, size, ours);
                if let Some((ours, aten)) =
                    alike(device, || tk::full(size, ours, options), aten, case)
                {
                    assert_same(&ours, &aten, case);
                    assert_eq!(ours.internal_version(), aten.internal_version());
                }
            };
            reals.iter().for_each(|&value| {
                compare(value.into(), stock(|| Tensor::f_full(size, value, options)))
            });
            integers.iter().for_each(|&value| {
                compare(value.into(), stock(|| Tensor::f_full(size, value, options)))
            });
            assert_same(
                &served(device, || tk::zeros(size, options)),
                &Tensor::zeros(size, options),
                kind,
            );
        }
    }
}

fn keeps_exact_values(device: Device) {
    let negative_zero = tk::full([40], -0.0, (Kind::Float, device)).unwrap();
    assert_eq!(values::<i32>(&bits(&negative_zero)), [i32::MIN; 40]);
    let odd = (1_i64 << 53) + 1;
    assert_eq!(values::<i64>(&tk::full([9], odd, (Kind::Int64, device)).unwrap()), [odd; 9]);
    assert_eq!(values::<f32>(&tk::full([2], true, (Kind::Float, device)).unwrap()), [1.0; 2]);

    let complex = Tensor::ones([3], (Kind::ComplexFloat, device));
    tk::fill_(&mut complex.conj().imag(), 2).unwrap();
    assert_eq!(values::<f32>(&complex.imag()), [-2.0; 3]);
}

fn fills_a_target_that_repeats_its_elements(device: Device) {
    let buffer = on(device, &[1, 2, 3, 4]);
    served(device, || tk::fill_(&mut buffer.as_strided([5, 2, 3], [0, 2, 0], 1), 9));
    assert_eq!(values::<i32>(&buffer), [1, 9, 3, 9]);
}

fn follows_autograd(device: Device) {
    let mut leaf = Tensor::ones([4], (Kind::Float, device)).set_requires_grad(true);
    assert!(tk::fill_(&mut leaf, 2).is_err());
    assert_eq!(values::<f32>(&leaf), [1.0; 4]);

    let doubled = &leaf * 2_i64;
    tk::zero_(&mut doubled.narrow(0, 0, 2)).unwrap();
    doubled.sum(None).backward();
    assert_eq!(values::<f32>(&leaf.grad()), [0.0, 0.0, 2.0, 2.0]);

    let version = leaf.internal_version();
    tch::no_grad(|| served(device, || tk::fill_(&mut leaf, 3)));
    assert_eq!(leaf.internal_version(), version + 1);
}

fn rejects_bad_input(device: Device) {
    let mut half = Tensor::ones([4], (Kind::Half, device));
    assert_invalid(tk::fill_(&mut half, -1e9), &["fill_", "`value`", "Half", "overflow", "-1e+09"]);
    assert_eq!((values::<f32>(&half), half.internal_version()), (vec![1.0; 4], 0));
    assert_invalid(tk::zero_(&mut Tensor::new()), &["zero_", "`t`", "undefined"]);
    assert_invalid(tk::fill_(&mut half.to_sparse_sparse_dim(1), 1), &["`t`", "Sparse"]);
    assert_invalid(tk::zeros([2, -1], (Kind::Float, device)), &["`size`", "[2, -1]"]);
    assert_invalid(tk::zeros([1 << 40, 1 << 40], (Kind::Float, device)), &["`size`"]);
    for index in [99, 256, usize::MAX] {
        let absent = tk::zeros([1], (Kind::Float, Device::Cuda(index)));
        assert!(matches!(absent, Err(Error::CudaUnavailable { .. })), "{absent:?}");
    }
}

fn rejects_a_shape_that_outgrew_its_storage(device: Device) {
    // A resize that fails leaves such a tensor. The second one's size in bytes wraps around to 0.
    let t = Tensor::ones([4], (Kind::Float, device));
    let outgrown = |length| t.internal_reshape_alias([length], [1]);
    assert_invalid(tk::zero_(&mut outgrown(5)), &["`t`", "storage of 16 bytes", "20"]);
    let error = tk::zero_(&mut outgrown(1 << 62)).unwrap_err();
    assert!(error.to_string().contains("overflowed"), "{error}");
    assert_eq!(values::<f32>(&t), [1.0; 4]);
}

fn reports_out_of_memory(device: Device) {
    let result = tk::zeros([1 << 50], (Kind::Float, device));
    assert!(matches!(result, Err(Error::OutOfMemory { op: "zeros", .. })), "{result:?}");
    assert_eq!(values::<i32>(&tk::full([2], 5, (Kind::Int, device)).unwrap()), [5, 5]);
}

fn fills_a_huge_view() {
    let rows = (1 << 22) + 3;
    let t = served(GPU, || tk::zeros([rows, 1100], (Kind::Int16, GPU)));
    served(GPU, || tk::fill_(&mut t.narrow(1, 1, 1098), 0x0102));
    let by_column = |t: Tensor| values::<i16>(&t);
    let expected = [&[0][..], &[0x0102; 1098], &[0]].concat();
    assert_eq!(
        (by_column(t.amin([0], false)), by_column(t.amax([0], false))),
        (expected.clone(), expected)
    );
}

fn does_not_wait_when_stalled() {
    let t = assert_does_not_wait(|| {
        let mut t = tk::zeros([999], (Kind::Float, GPU)).unwrap();
        tk::fill_(&mut t, 1.5).unwrap();
        t
    });
    assert_eq!(values::<f32>(&t), [1.5; 999]);
}

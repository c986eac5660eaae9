//! `to_host`, `to_host_all` and `to_device`.

use crate::common::*;

on_each_device!(
    downloads_every_layout,
    downloads_many_at_once,
    applies_lazy_signs,
    uploads_every_layout,
    treats_autograd_as_documented,
    rejects_bad_input,
);
on_gpu!(
    gives_the_value_at_the_call_when_stalled,
    uploads_a_snapshot_when_stalled,
    keeps_another_streams_source_when_stalled,
    takes_no_gpu_memory,
);

fn downloads_every_layout(device: Device) {
    let repeating = View::new(&[4, 300], &[0, 1], 0);
    for kind in KINDS {
        for view in View::awkward().iter().chain([&repeating]) {
            let t = view.random(kind, device);
            let host = served(device, || tk::to_host(&t)).wait().unwrap();
            assert_same_bits(&host, &t, (kind, view));
            assert_eq!((host.device(), host.stride()), (CPU, t.empty_like().stride()), "{view:?}");
        }
    }
}

fn downloads_many_at_once(device: Device) {
    let views = View::awkward();
    let mut tensors: Vec<_> = views
        .iter()
        .zip(KINDS.iter().cycle())
        .map(|(view, &kind)| view.random(kind, device))
        .collect();
    tensors.push(on(CPU, &[1, 2]));
    let hosts = tk::to_host_all(&tensors.iter().collect::<Vec<_>>()).unwrap().wait().unwrap();
    assert_eq!(hosts.len(), tensors.len());
    hosts.iter().zip(&tensors).for_each(|(host, t)| assert_same_bits(host, t, t.size()));
    assert!(tk::to_host_all(&[]).unwrap().wait().unwrap().is_empty());
}

fn applies_lazy_signs(device: Device) {
    let z = on(device, &[1.0_f32, 2.0, 3.0, -4.0]).view([2, 2]).view_as_complex();
    let _stall = device.is_cuda().then(Stall::start);
    let download = |t: &Tensor| tk::to_host(t).unwrap().wait().unwrap();
    assert_eq!(values::<f32>(&download(&z.conj()).view_as_real()), [1.0, -2.0, 3.0, 4.0]);
    assert_eq!(values::<f32>(&download(&z.conj().imag())), [-2.0, 4.0]);
    assert_eq!(values::<i32>(&download(&on(device, &[1, -2]).internal_neg_view())), [-1, 2]);
    let uploaded = tk::to_device(&z.to(CPU).conj(), device).unwrap();
    assert_eq!(values::<f32>(&uploaded.resolve_conj().view_as_real()), [1.0, -2.0, 3.0, 4.0]);
}

fn uploads_every_layout(device: Device) {
    for (view, &kind) in View::awkward().iter().zip(KINDS.iter().cycle()) {
        for &place in Place::all(device) {
            let t = view.random_at(kind, place);
            let copy = tk::to_device(&t, device).unwrap();
            assert_eq!(copy.device(), device);
            assert_same_bits(&copy, &t, (view, kind, place));
        }
    }
}

fn treats_autograd_as_documented(device: Device) {
    let leaf = Tensor::ones([2], (Kind::Float, CPU)).set_requires_grad(true);
    let loss = (tk::to_device(&leaf, device).unwrap() * 3_i64).sum(None);
    assert!(!tk::to_host(&loss).unwrap().wait().unwrap().requires_grad());
    loss.backward();
    assert_eq!(values::<f32>(&leaf.grad()), [3.0, 3.0]);
}

fn rejects_bad_input(device: Device) {
    let t = on(device, &[1.0]);
    assert_invalid(tk::to_host(&Tensor::new()), &["to_host", "undefined"]);
    assert_invalid(tk::to_host_all(&[&t, &t.to_sparse_sparse_dim(1)]), &["to_host_all", "Sparse"]);
    assert_invalid(tk::to_device(&t, Device::Mps), &["`device`", "Mps"]);
    assert!(matches!(tk::to_device(&t, Device::Cuda(99)), Err(Error::CudaUnavailable { .. })));
    if device.is_cuda() {
        assert_invalid(tk::to_device(&t, CPU), &["to_host"]);
    }
}

fn gives_the_value_at_the_call_when_stalled() {
    let x = on(GPU, &[3, 10, 5]);
    let (scalar, several) = assert_does_not_wait(|| {
        let (mut spread, large) = (x.min() - x.max(), x.repeat([100_000]));
        let strided = large.slice(0, 0, None, 3);
        let pending =
            (tk::to_host(&spread).unwrap(), tk::to_host_all(&[&large, &strided]).unwrap());
        let _ = (spread.fill_(0), large.shallow_clone().fill_(0));
        pending
    });
    assert!(!scalar.is_ready() && !several.is_ready());
    assert_eq!(scalar.wait().unwrap().int64_value(&[]), -7);
    let sums: Vec<_> =
        several.wait().unwrap().iter().map(|t| t.sum(None).int64_value(&[])).collect();
    assert_eq!(sums, [1_800_000, 300_000]);

    let (_, control_returned_early) = behind_stall(|| x.to(CPU));
    assert!(!control_returned_early);
}

fn uploads_a_snapshot_when_stalled() {
    for place in [Place::Pageable, Place::Pinned] {
        let mut host = place.copy(&Tensor::zeros([1 << 22], (Kind::Int, CPU)));
        let uploaded = assert_does_not_wait(|| {
            let uploaded = tk::to_device(&host.fill_(1), GPU).unwrap();
            // This would get the first upload's block, if that were free too soon.
            let _ = tk::to_device(&host.fill_(2), GPU).unwrap();
            uploaded
        });
        assert_eq!(uploaded.eq(1).all().int64_value(&[]), 1);
    }
}

fn keeps_another_streams_source_when_stalled() {
    let t = Tensor::full([1 << 16], 1, (Kind::Int, GPU));
    synchronize();
    let (_stall, pending) =
        Stream::new(GPU).unwrap().scope(|| (Stall::start(), tk::to_host(&t).unwrap()));
    drop(t);
    let _reuse = Tensor::full([1 << 16], 7, (Kind::Int, GPU));
    assert_eq!(values::<i32>(&pending.wait().unwrap()), [1; 1 << 16]);
}

fn takes_no_gpu_memory() {
    let t = Tensor::randn([500, 600], (Kind::ComplexFloat, GPU));
    for view in [t.narrow(1, 3, 200), t.slice(1, 0, None, 2).tr(), t.conj()] {
        assert_eq!(extra_gpu_bytes(|| tk::to_host(&view).unwrap().wait().unwrap()).1, 0);
    }
}

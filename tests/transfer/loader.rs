//! What a data loader uses: a `HostTensor` as its buffer, and `to_device_all`.

use futures_executor::block_on;

use crate::common::*;

on_each_device!(
    fills_uploads_and_downloads,
    lends_no_slice_to_write_beside_an_alias,
    takes_open_ranges,
    uploads_many_tensors,
    refuses_a_bad_tensor_among_many,
);
on_gpu!(
    refills_only_after_a_stalled_upload,
    orders_streams_by_a_stalled_copy,
    takes_no_scratch_to_copy_whole
);

fn fills_uploads_and_downloads(device: Device) {
    for size in [&[][..], &[0, 2], &[3, 5]] {
        let mut host = HostTensor::new(tk::pinned_zeros(size, Kind::Float).unwrap()).unwrap();
        assert_eq!((&host.size()[..], host.kind()), (size, Kind::Float));
        host.as_mut_slice::<f32>().unwrap().fill(2.0);
        let weight = host.to_device(device).unwrap().set_requires_grad(true);
        assert_same(&weight, &Tensor::full(size, 2, (Kind::Float, device)), size);
        host.copy_(&(&weight + 1)).unwrap();
        assert!(host.as_slice::<f32>().unwrap().iter().all(|&value| value == 3.0));
        assert_same(
            &host.to_device(CPU).unwrap(),
            &Tensor::full(size, 3, (Kind::Float, CPU)),
            size,
        );

        assert_invalid(host.copy_(&weight.unsqueeze(0)), &["`src`", "shape of `self`"]);
        assert_invalid(host.copy_(&weight.to_kind(Kind::Half)), &["`src`", "dtype"]);
        assert_invalid(host.as_mut_slice::<i32>(), &["dtype"]);
    }
    let transposed = random(&[5, 7], Kind::Int, device).tr();
    let mut host = HostTensor::new(Tensor::zeros([7, 5], (Kind::Int, CPU))).unwrap();
    host.copy_(&transposed).unwrap();
    assert_same_bits(host.tensor().unwrap(), &transposed, "transposed");
}

fn lends_no_slice_to_write_beside_an_alias(_: Device) {
    let mut host = HostTensor::new(Tensor::from_slice(&[1, 2])).unwrap();
    let alias = host.tensor().unwrap().detach();
    assert_invalid(host.as_mut_slice::<i32>(), &["only handle"]);
    let version = alias.internal_version();
    drop(alias);
    host.as_mut_slice::<i32>().unwrap()[0] = 9;
    assert_eq!(host.tensor().unwrap().internal_version(), version + 1);

    let original = Tensor::from_slice(&[1, 2]);
    let mut lazy = HostTensor::new(original.internal_lazy_clone()).unwrap();
    lazy.as_mut_slice::<i32>().unwrap()[0] = 9;
    assert_eq!(values::<i32>(&original), [1, 2]);
}

fn takes_open_ranges(device: Device) {
    let padded = tk::nonzero_padded(&on(device, &[true, false, true]), 3).unwrap();
    for place in Place::all(device) {
        let src = place.copy(&on(CPU, &[1, 2, 3, 4]));
        let mut host = HostTensor::new(Tensor::zeros([6], (Kind::Int, CPU))).unwrap();
        host.write_rows(4.., &src, ..2).unwrap();
        host.write_rows(6.., &src, ..0).unwrap();
        host.write_rows(&padded, &src, 2..).unwrap();
        assert_eq!(host.as_slice::<i32>().unwrap(), [3, 0, 4, 0, 1, 2]);
        host.write_rows(&padded, &src, 3..).unwrap();
        assert!(matches!(
            host.tensor(),
            Err(Error::IndexOutOfRange { position: 1, index: 4, rows: 4 })
        ));
        assert_invalid(host.write_rows(-1.., &src, ..), &["`rows`", "-1.."]);
        assert_invalid(host.write_rows(..-1, &src, ..), &["`rows`", "0..-1"]);

        let mut dst = Tensor::zeros([5], (Kind::Int, device));
        tk::copy_rows_(&mut dst, 2.., &src, &padded).unwrap();
        assert_eq!(values::<i32>(&dst), [0, 0, 1, 3, 0]);
    }
}

fn uploads_many_tensors(device: Device) {
    let weight = Tensor::ones([3], (Kind::Float, CPU)).set_requires_grad(true);
    let mut tensors = Vec::from_iter(
        (0..60).map(|at| random(&[at * at], ONE_KIND_PER_WIDTH[at as usize % 5], CPU)),
    );
    tensors.extend([
        random(&[], Kind::Bool, CPU),
        random(&[5, 7], Kind::Half, CPU).tr(),
        random(&[5, 7], Kind::Int, CPU).narrow(1, 1, 3),
        Tensor::randn([9], (Kind::ComplexFloat, CPU)).conj(),
        random(&[1 << 18], Kind::Float, CPU),
        random(&[9], Kind::Float, device),
        weight.shallow_clone(),
    ]);
    let expected = Vec::from_iter(tensors.iter().map(|t| t.detach().to(device).copy()));
    let copies = served(device, || tk::to_device_all(&Vec::from_iter(&tensors), device));
    for (at, (copy, expected)) in copies.iter().zip(&expected).enumerate() {
        let _ = tensors[at].detach().zero_();
        assert_same_bits(copy, expected, at);
        assert_eq!(
            (copy.device(), copy.stride()),
            (device, tk::to_device(&tensors[at], device).unwrap().stride())
        );
    }
    copies.last().unwrap().sum(None).backward();
    assert_eq!(values::<f32>(&weight.grad()), [1.0; 3]);
    assert!(tk::to_device_all(&[], device).unwrap().is_empty());
}

fn refuses_a_bad_tensor_among_many(device: Device) {
    let good = on(device, &[1]);
    assert_invalid(tk::to_device_all(&[&good, &Tensor::new()], device), &["ts[1]", "undefined"]);
    if device.is_cuda() {
        assert_invalid(tk::to_device_all(&[&good], CPU), &["ts[0]", "to_host"]);
    }
}

fn refills_only_after_a_stalled_upload() {
    let mut host = HostTensor::new(Tensor::ones([1 << 20], (Kind::Int, CPU))).unwrap();
    let mut small = [on(CPU, &[1, 2]), on(CPU, &[3])];
    let (batch, extras) = assert_does_not_wait(|| {
        (host.to_device(GPU).unwrap(), tk::to_device_all(&small.each_ref(), GPU).unwrap())
    });
    small.iter_mut().for_each(|t| drop(t.zero_()));
    drop(tk::to_device_all(&small.each_ref(), GPU));
    host.as_mut_slice::<i32>().unwrap().fill(0);
    assert_eq!(batch.sum(None).int64_value(&[]), 1 << 20);
    assert_eq!(values::<i32>(&Tensor::cat(&extras, 0)), [1, 2, 3]);
}

fn orders_streams_by_a_stalled_copy() {
    let mut host = HostTensor::new(Tensor::ones([1 << 20], (Kind::Int, CPU))).unwrap();
    assert!(host.last_event().is_none());
    let (main, side) = (Stream::current(GPU).unwrap(), Stream::new(GPU).unwrap());
    // CUDA would wait for the stall while it loads the download's kernel.
    side.scope(|| host.copy_(&Tensor::ones([1 << 20], (Kind::Int, GPU)))).unwrap();
    let mut batch = Tensor::zeros([1 << 20], (Kind::Int, GPU));
    assert_eq!(batch.sum(None).int64_value(&[]), 0);
    side.scope(|| {
        Stall::start();
        host.read_rows(.., &mut batch, ..).unwrap();
    });
    let uploaded = host.last_event().unwrap();
    main.wait(&uploaded).unwrap();
    let total = batch.sum(None);
    let later = side.scope(|| {
        let later = Stall::start();
        host.copy_(&batch).unwrap();
        later
    });
    assert!(!uploaded.is_done().unwrap());
    block_on(uploaded.clone().into_future()).unwrap();
    assert_eq!(total.int64_value(&[]), 1 << 20);
    assert!(later.is_running());
    assert_invalid(main.record().unwrap().elapsed_since(&uploaded), &["keep no time"]);
}

fn takes_no_scratch_to_copy_whole() {
    let mut host = HostTensor::new(tk::pinned_zeros([512, 512], Kind::Float).unwrap()).unwrap();
    let (batch, extra) = extra_gpu_bytes(|| host.to_device(GPU).unwrap());
    assert_eq!(extra, 1 << 20);
    for src in [batch.shallow_clone(), batch.tr()] {
        assert_eq!(extra_gpu_bytes(|| host.copy_(&src).unwrap()).1, 0);
    }
}

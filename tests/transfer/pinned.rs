//! `pinned_zeros`, `pin_` and `memory`.

use crate::common::*;

on_each_device!(
    makes_zeros,
    pins_again_and_through_views,
    pins_and_frees_repeatedly,
    rejects_bad_input
);
on_gpu!(
    is_pinned_for_stock_copies_when_stalled,
    takes_its_exact_size,
    reports_a_refused_pin,
    tells_how_far_foreign_memory_is_pinned,
    outlives_a_stock_copy_when_stalled,
    reports_gpu_memory,
);

/// Anonymous pages that a tensor can be made over.
struct Pages(*mut u8, usize);

impl Pages {
    fn new(bytes: usize, protection: i32) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        Self(
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0) }.cast(),
            bytes,
        )
    }

    fn tensor(&self, bytes: i64) -> Tensor {
        assert!(bytes as usize <= self.1);
        // SAFETY: the bytes are mapped, and the mapping is never removed.
        unsafe { Tensor::from_blob(self.0, &[bytes], &[1], Kind::Uint8, CPU) }
    }
}

fn makes_zeros(device: Device) {
    for kind in KINDS {
        for size in [&[][..], &[0, 3], &[5, 7]] {
            let t = tk::pinned_zeros(size, kind).unwrap();
            assert_same(&t, &Tensor::zeros(size, (kind, CPU)), kind);
            assert_same_bits(&t.to(device), &t, kind);
        }
    }
    let mut t = tk::pinned_zeros([2], Kind::Int).unwrap();
    let _ = t.fill_(3).resize_([5000]);
    assert_eq!(values::<i32>(&t.narrow(0, 0, 2)), [3, 3]);
}

/// Asserts that aten takes `t` for pinned if there is a GPU, and that its values are `expected`.
#[track_caller]
fn assert_pinned(t: &Tensor, expected: &Tensor) {
    assert_eq!(t.is_pinned(GPU), tch::Cuda::is_available());
    assert_same_bits(t, expected, "pinned");
}

fn pins_again_and_through_views(device: Device) {
    // Small tensors share pages, which must not get in the way.
    let tensors: Vec<_> = (0..20).map(|_| Tensor::arange(6, (Kind::Int, CPU))).collect();
    for t in &tensors {
        let address = t.data_ptr();
        for view in [t.narrow(0, 4, 2), t.narrow(0, 0, 2), t.shallow_clone()] {
            tk::pin_(&view).unwrap();
            assert_pinned(t, &Tensor::arange(6, (Kind::Int, CPU)));
        }
        assert_eq!((t.data_ptr(), values::<i32>(&t.to(device))), (address, vec![0, 1, 2, 3, 4, 5]));
    }
}

fn pins_and_frees_repeatedly(_: Device) {
    for round in 0..100 {
        let t = Tensor::full([1 << 18], round, (Kind::Int, CPU));
        assert!(!t.is_pinned(GPU), "an earlier round's memory was freed while it was pinned");
        tk::pin_(&t).unwrap();
        assert_pinned(&t, &t.full_like(round));
    }
}

fn rejects_bad_input(device: Device) {
    assert_invalid(tk::pin_(&Tensor::new()), &["pin_", "undefined"]);
    assert_invalid(tk::pinned_zeros([-1], Kind::Float), &["pinned_zeros", "`size`"]);
    assert_invalid(tk::pinned_zeros([1], Kind::QInt8), &["`kind`", "QInt8"]);
    assert!(matches!(tk::pinned_zeros([1 << 55], Kind::Float), Err(Error::OutOfMemory { .. })));
    assert!(matches!(tk::memory::allocated(CPU), Err(Error::CudaUnavailable { .. })));
    assert!(matches!(tk::memory::peak(Device::Cuda(99)), Err(Error::CudaUnavailable { .. })));
    if device.is_cuda() {
        assert_invalid(tk::pin_(&on(device, &[1])), &["`t`", "CPU", "cuda:0"]);
    }
    tk::memory::empty_cache();
}

fn is_pinned_for_stock_copies_when_stalled() {
    let in_place = Tensor::zeros([1 << 24], (Kind::Int, CPU));
    tk::pin_(&in_place).unwrap();
    for host in [in_place, tk::pinned_zeros([1 << 24], Kind::Int).unwrap()] {
        // An upload of this size from pageable memory would wait, whatever it is asked.
        let _ = assert_does_not_wait(|| host.to_device_(GPU, Kind::Int, true, false));
    }
}

fn takes_its_exact_size() {
    const SIZE: i64 = 129 << 20;
    drop(tk::pinned_zeros([1], Kind::Uint8).unwrap());
    tk::memory::empty_cache();
    let before = resident_bytes();
    let t = tk::pinned_zeros([SIZE], Kind::Uint8).unwrap();
    let grown = resident_bytes() - before;
    assert!((grown - SIZE).abs() < 8 << 20, "{grown}");
    drop(t);
    if cfg!(oldest_paths) {
        tk::memory::empty_cache();
    }
    assert!(resident_bytes() - before < 8 << 20);
}

fn reports_a_refused_pin() {
    let read_only = Pages::new(1 << 16, libc::PROT_READ).tensor(1 << 16);
    let refused = tk::pin_(&read_only);
    assert!(matches!(refused, Err(Error::PinRefused { op: "pin_", .. })), "{refused:?}");
    let handed_back = HostTensor::new(read_only).unwrap_err().into_inner();
    assert_eq!(handed_back.to(GPU).sum(None).int64_value(&[]), 0);
}

fn tells_how_far_foreign_memory_is_pinned() {
    let pages = Pages::new(1 << 20, libc::PROT_READ | libc::PROT_WRITE);
    let front = pages.tensor(1 << 19);
    tk::pin_(&front).unwrap();
    tk::pin_(&pages.tensor(1 << 18)).unwrap();

    let mut whole = pages.tensor(1 << 20);
    assert!(matches!(tk::pin_(&whole), Err(Error::PinRefused { .. })));
    let src = random(&[1 << 20], Kind::Uint8, GPU);
    tk::masked_copy_(&mut whole, &src.ge(0), &src).unwrap();
    assert!(whole.equal(&src.to(CPU)));
}

fn outlives_a_stock_copy_when_stalled() {
    let host = Tensor::full([1 << 20], 5, (Kind::Int, CPU));
    tk::pin_(&host).unwrap();
    let _stall = Stall::start();
    let uploaded = host.to_device_(GPU, Kind::Int, true, false);
    drop(host);
    let _reuse = Tensor::full([1 << 20], 7, (Kind::Int, CPU));
    assert_eq!(uploaded.eq(5).all().int64_value(&[]), 1);
}

fn reports_gpu_memory() {
    let before = tk::memory::allocated(GPU).unwrap();
    let t = tk::zeros([1 << 10], (Kind::Float, GPU)).unwrap();
    assert_eq!(tk::memory::allocated(GPU).unwrap(), before + 4096);
    drop(t);
    assert!(tk::memory::peak(GPU).unwrap() >= before + 4096);
    tk::memory::reset_peak(GPU).unwrap();
    assert_eq!(tk::memory::peak(GPU).unwrap(), before);
}

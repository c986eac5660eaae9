//! A pinned tensor that knows which GPU work is still using it.

use std::collections::VecDeque;
use std::{fmt, mem, slice};

use cxx::SharedPtr;
use tch::{Device, Kind, Tensor};

use crate::bridge::{device_code, exactly, ffi, kind_code, owned_all, raw, raw_all};
use crate::error::{InOp, Refused, Result};
use crate::runtime::watcher;
use crate::transfer::rows::check_report;
use crate::{Event, Pending, Plain, Rows};

/// A pinned host tensor on which copies are queued, and that can be read only once they are done.
///
/// Queued copies land in call order, whichever streams they were queued on. They do not wait,
/// cannot be captured, and take a snapshot of their other host operands, which may then be changed.
/// Dropping a `HostTensor` does not wait either, unless its memory is [borrowed](crate::pin_). No
/// error costs the tensor. tch's own non-blocking copies of its memory count as queued ones.
///
/// It refuses to queue work or lend a slice while another handle to its storage is alive, since
/// that handle could read or write behind its back.
///
/// ```
/// # use tch_kernels::{HostTensor, tch::{Device, Kind, Tensor}};
/// let src = Tensor::from_slice(&[7, 8, 9]).to(Device::cuda_if_available());
/// let mut host = HostTensor::new(Tensor::from_slice(&[0, 0, 0]))?;
/// host.masked_copy_(&src.ne(8), &src)?;
/// // ... other work, while the copy runs ...
/// assert_eq!(host.as_slice::<i32>()?, [7, 0, 9]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// Neither a slice nor the tensor can be held across a write:
///
/// ```compile_fail,E0499
/// # use tch_kernels::{HostTensor, tch::Tensor};
/// # fn early(host: &mut HostTensor, mask: &Tensor, src: &Tensor) -> tch_kernels::Result<f32> {
/// let values = host.as_slice::<f32>()?;
/// host.masked_copy_(mask, src)?;
/// Ok(values[0])
/// # }
/// ```
///
/// ```compile_fail,E0499
/// # use tch_kernels::{HostTensor, tch::Tensor};
/// # fn early(host: &mut HostTensor, mask: &Tensor, src: &Tensor) -> tch_kernels::Result<f64> {
/// let tensor = host.tensor()?;
/// host.masked_copy_(mask, src)?;
/// Ok(tensor.double_value(&[0]))
/// # }
/// ```
pub struct HostTensor {
    tensor: Tensor,
    /// The end of the last queued copy, and so of them all. Null if there is none.
    last: SharedPtr<ffi::Event>,
    /// Row copies whose indices the GPU may not have checked yet, oldest first.
    unchecked: VecDeque<RowCheck>,
}

struct RowCheck {
    op: &'static str,
    event: SharedPtr<ffi::Event>,
    report: Tensor,
}

impl HostTensor {
    /// Takes a host tensor and [pins](crate::pin_) it in place, with no copy.
    pub fn new(t: Tensor) -> Result<Self, Refused<Tensor>> {
        match ffi::adopt_host_tensor(raw(&t)).in_op("HostTensor::new") {
            Ok(()) => Ok(Self { tensor: t, last: SharedPtr::null(), unchecked: VecDeque::new() }),
            Err(error) => Err(Refused::new(error, t)),
        }
    }

    /// Its shape. Does not wait.
    pub fn size(&self) -> Vec<i64> {
        self.tensor.size()
    }

    /// Its dtype. Does not wait.
    pub fn kind(&self) -> Kind {
        self.tensor.kind()
    }

    /// Queues an upload to a new tensor, which is ready in the order of the current stream. Nothing
    /// is copied on the host. If `device` is the CPU, this waits.
    ///
    /// ```
    /// # use tch_kernels::{HostTensor, tch::{Device, Kind}};
    /// let mut buffer = HostTensor::new(tch_kernels::pinned_zeros([2, 3], Kind::Float)?)?;
    /// for step in 0..3 {
    ///     buffer.as_mut_slice::<f32>()?.fill(step as f32); // waits for the last upload
    ///     let batch = buffer.to_device(Device::cuda_if_available())?;
    ///     assert_eq!(batch.int64_value(&[1, 2]), step);
    /// }
    /// # Ok::<(), tch_kernels::Error>(())
    /// ```
    pub fn to_device(&mut self, device: Device) -> Result<Tensor> {
        const OP: &str = "HostTensor::to_device";
        self.begin(OP)?;
        let queued =
            ffi::queue_upload(raw(&self.tensor), device_code(OP, device)?, &self.last).in_op(OP)?;
        self.last = queued.event;
        let [copy] = exactly(owned_all(queued.tensors));
        Ok(copy)
    }

    /// Queues a download of `src`, which has this tensor's shape and dtype and may require a
    /// gradient. From a GPU it allocates nothing. As with [`to_host`](crate::to_host), only work on
    /// the current stream may change `src` at once.
    pub fn copy_(&mut self, src: &Tensor) -> Result<()> {
        const OP: &str = "HostTensor::copy_";
        self.begin(OP)?;
        self.last = ffi::queue_download(raw(&self.tensor), raw(src), &self.last).in_op(OP)?;
        Ok(())
    }

    /// Queues [`masked_copy_`](crate::masked_copy_) into this tensor.
    pub fn masked_copy_(&mut self, mask: &Tensor, src: &Tensor) -> Result<()> {
        const OP: &str = "HostTensor::masked_copy_";
        self.begin(OP)?;
        self.last =
            ffi::queue_masked_copy(raw(&self.tensor), raw(mask), raw(src), &self.last).in_op(OP)?;
        Ok(())
    }

    /// Queues `self[rows] = src[src_rows]`, as [`copy_rows_`](crate::copy_rows_) does it.
    ///
    /// With indices on the host, long ranges of rows go by the copy engines, through up to 64 MiB of
    /// GPU staging, and leave the multiprocessors to other work. `docs/moving-data.md` says when.
    ///
    /// A bad index, or a `Padded` that has overflowed or has the wrong count, writes no row. Once
    /// the copy has finished, the next call that queues, waits or [checks](Self::check) returns that
    /// error, and does nothing else. If several copies have failed by then, it returns the first.
    ///
    /// Of a `src` on the CPU, the snapshot holds only the rows that are copied. But if `src_rows`
    /// is on a GPU or is a `Padded`, it has to hold them all. If `src` is then over 32 MiB, and
    /// under half of it is copied, the call waits instead, and copies on the CPU.
    pub fn write_rows<'a>(
        &mut self,
        rows: impl Into<Rows<'a>>,
        src: &Tensor,
        src_rows: impl Into<Rows<'a>>,
    ) -> Result<()> {
        const OP: &str = "HostTensor::write_rows";
        self.begin(OP)?;
        let (rows, src_rows) = (rows.into().to_bridge(src), src_rows.into().to_bridge(src));
        let queued =
            ffi::queue_write_rows(raw(&self.tensor), &rows, raw(src), &src_rows, &self.last);
        self.track_rows(OP, queued.in_op(OP)?);
        Ok(())
    }

    /// Queues `dst[dst_rows] = self[rows]`, with staging and faults as for
    /// [`write_rows`](Self::write_rows).
    ///
    /// `dst` is ready in the order of the current stream. If it is on the CPU, this waits.
    pub fn read_rows<'a>(
        &mut self,
        rows: impl Into<Rows<'a>>,
        dst: &mut Tensor,
        dst_rows: impl Into<Rows<'a>>,
    ) -> Result<()> {
        const OP: &str = "HostTensor::read_rows";
        self.begin(OP)?;
        let (rows, dst_rows) = (rows.into().to_bridge(dst), dst_rows.into().to_bridge(dst));
        let queued =
            ffi::queue_read_rows(raw(&self.tensor), &rows, raw(dst), &dst_rows, &self.last);
        self.track_rows(OP, queued.in_op(OP)?);
        Ok(())
    }

    /// Queues `self[rows, i] = srcs[i][src_rows]` for every `i`, as one copy.
    ///
    /// The tensors have one shape, dtype and device, like the layers of a KV cache. The indices are
    /// checked once. Staging and faults are as for [`write_rows`](Self::write_rows): no row of any
    /// tensor is then written. If `srcs` are on the CPU, this waits.
    ///
    /// ```
    /// # use tch_kernels::{HostTensor, tch::{Device, Kind, Tensor}};
    /// let options = (Kind::Float, Device::cuda_if_available());
    /// let mut layers = [Tensor::rand([10, 16], options), Tensor::rand([10, 16], options)];
    /// let mut swap = HostTensor::new(tch_kernels::pinned_zeros([100, 2, 16], Kind::Float)?)?;
    /// swap.write_rows_all(40..42, &layers.each_ref(), &[7, 3])?;
    /// swap.read_rows_all(40..42, &mut layers, &[0, 1])?;
    /// assert!(layers[1].get(0).equal(&layers[1].get(7)));
    /// # Ok::<(), tch_kernels::Error>(())
    /// ```
    pub fn write_rows_all<'a>(
        &mut self,
        rows: impl Into<Rows<'a>>,
        srcs: &[&Tensor],
        src_rows: impl Into<Rows<'a>>,
    ) -> Result<()> {
        const OP: &str = "HostTensor::write_rows_all";
        self.begin(OP)?;
        let host = &self.tensor;
        let (rows, src_rows) = (rows.into().to_bridge(host), src_rows.into().to_bridge(host));
        let queued =
            ffi::queue_write_rows_all(raw(host), &rows, &raw_all(srcs), &src_rows, &self.last);
        self.track_rows(OP, queued.in_op(OP)?);
        Ok(())
    }

    /// Queues `dsts[i][dst_rows] = self[rows, i]` for every `i`: the reverse of
    /// [`write_rows_all`](Self::write_rows_all), with the same staging. No two of `dsts` may overlap.
    ///
    /// They are ready in the order of the current stream. If they are on the CPU, this waits.
    pub fn read_rows_all<'a>(
        &mut self,
        rows: impl Into<Rows<'a>>,
        dsts: &mut [Tensor],
        dst_rows: impl Into<Rows<'a>>,
    ) -> Result<()> {
        const OP: &str = "HostTensor::read_rows_all";
        self.begin(OP)?;
        let (host, dsts) = (&self.tensor, Vec::from_iter(dsts.iter()));
        let (rows, dst_rows) = (rows.into().to_bridge(host), dst_rows.into().to_bridge(host));
        let queued =
            ffi::queue_read_rows_all(raw(host), &rows, &raw_all(&dsts), &dst_rows, &self.last);
        self.track_rows(OP, queued.in_op(OP)?);
        Ok(())
    }

    /// The end of the copy that was queued on it last, and so of all before it. `None` if they are
    /// known to be done, as they always are with no GPU.
    ///
    /// Another stream can wait for it, or a task await it, while later copies are queued. It reports
    /// no bad index, and keeps no time.
    pub fn last_event(&self) -> Option<Event> {
        // Only a device fault fails this, and that ends all work.
        let end = ffi::after_stock_copies(raw(&self.tensor), &self.last)
            .unwrap_or_else(|_| self.last.clone());
        (!end.is_null()).then_some(Event(end))
    }

    /// Reports the first fault among the copies that have finished. Does not wait.
    ///
    /// Each fault is reported once: here, by a wait, or by a call that would queue a copy.
    ///
    /// ```
    /// # use tch_kernels::{HostTensor, tch::{Device, Kind, Tensor}};
    /// # let device = Device::cuda_if_available();
    /// let mut table = HostTensor::new(Tensor::ones([100, 8], (Kind::Float, Device::Cpu)))?;
    /// let mut batch = Tensor::zeros([4, 8], (Kind::Float, device));
    /// for _ in 0..10 {
    ///     let rows = Tensor::randint(100, [4], (Kind::Int64, device));
    ///     table.read_rows(&rows, &mut batch, ..)?;
    ///     table.check()?;
    /// }
    /// # Ok::<(), tch_kernels::Error>(())
    /// ```
    pub fn check(&mut self) -> Result<()> {
        // After a device fault every copy looks finished, and none has left a report.
        watcher::query(&self.last).in_op("HostTensor::check")?;
        self.take_fault()
    }

    /// Waits for the queued copies, and lends the tensor.
    pub fn tensor(&mut self) -> Result<&Tensor> {
        self.wait("HostTensor::tensor")?;
        Ok(&self.tensor)
    }

    /// Waits for the queued copies, and lends the elements, which must be contiguous and of type `T`.
    pub fn as_slice<T: Plain>(&mut self) -> Result<&[T]> {
        const OP: &str = "HostTensor::as_slice";
        self.wait(OP)?;
        let data = ffi::lend_elements(raw(&self.tensor), kind_code(OP, T::KIND)?).in_op(OP)?;
        Ok(match self.tensor.numel() {
            0 => &[],
            // SAFETY: `lend_elements` has checked that these are `length` aligned, consecutive
            // elements of `T`'s dtype, for which any bits are valid, and that no other handle to
            // them exists. The GPU is done with them, and the borrow of `self` keeps it so.
            length => unsafe { slice::from_raw_parts(data.cast(), length) },
        })
    }

    /// Like [`as_slice`](Self::as_slice), for filling the tensor.
    pub fn as_mut_slice<T: Plain>(&mut self) -> Result<&mut [T]> {
        const OP: &str = "HostTensor::as_mut_slice";
        self.wait(OP)?;
        let data =
            ffi::lend_elements_to_write(raw(&self.tensor), kind_code(OP, T::KIND)?).in_op(OP)?;
        Ok(match self.tensor.numel() {
            0 => &mut [],
            // SAFETY: as in `as_slice`. No other handle can read the elements either, and a storage
            // that was copy-on-write now has its own.
            length => unsafe { slice::from_raw_parts_mut(data.cast(), length) },
        })
    }

    /// Waits for the queued copies, and gives the tensor back, still pinned.
    pub fn into_tensor(mut self) -> Result<Tensor, Refused<Self>> {
        match self.wait("HostTensor::into_tensor") {
            Ok(()) => Ok(mem::take(&mut self.tensor)),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    /// Waits for the queued copies without blocking the thread. It can be cancelled.
    pub async fn ready(&mut self) -> Result<()> {
        const OP: &str = "HostTensor::ready";
        self.take_in_stock_copies(OP)?;
        Pending::after(self.last.clone()).await?;
        self.wait(OP)
    }

    /// Fails if no copy could be queued now.
    pub(super) fn require_free(&self, op: &'static str) -> Result<()> {
        ffi::prepare_to_queue(raw(&self.tensor)).in_op(op)
    }

    /// Comes before a copy is queued.
    fn begin(&mut self, op: &'static str) -> Result<()> {
        self.take_fault()?;
        self.take_in_stock_copies(op)
    }

    /// tch may have begun some before `new`, or through what `tensor` has lent.
    fn take_in_stock_copies(&mut self, op: &'static str) -> Result<()> {
        self.last = ffi::after_stock_copies(raw(&self.tensor), &self.last).in_op(op)?;
        Ok(())
    }

    fn track_rows(&mut self, op: &'static str, queued: ffi::Queued) {
        self.last = queued.event;
        // A copy that is known to be sound has no report.
        for report in owned_all(queued.tensors) {
            self.unchecked.push_back(RowCheck { op, event: self.last.clone(), report });
        }
    }

    /// The first fault among the copies that have finished since the last look.
    fn take_fault(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(check) =
            self.unchecked.front().filter(|check| watcher::is_over(&check.event))
        {
            outcome = outcome.and_then(|()| check_report(check.op, &check.report));
            self.unchecked.pop_front();
        }
        outcome
    }

    fn wait(&mut self, op: &'static str) -> Result<()> {
        self.take_in_stock_copies(op)?;
        if let Some(event) = self.last.as_ref() {
            event.synchronize().in_op(op)?;
        }
        self.last = SharedPtr::null();
        self.check()
    }
}

impl Drop for HostTensor {
    fn drop(&mut self) {
        if !self.tensor.defined() {
            return;
        }
        ffi::prepare_to_drop(raw(&self.tensor), &self.last);
        let in_use = (mem::take(&mut self.tensor), mem::take(&mut self.unchecked));
        watcher::drop_after(&self.last, in_use);
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A tensor's own `Debug` would read its elements.
        f.debug_struct("HostTensor")
            .field("size", &self.tensor.size())
            .field("is_ready", &watcher::is_over(&self.last))
            .finish_non_exhaustive()
    }
}

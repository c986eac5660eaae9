//! A model's weights at one moment, for a checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

use tch::{Device, Tensor, nn};

use crate::error::{Error, InOp, Result};
use crate::runtime::watcher;
use crate::{Event, HostTensor, Stream, file, pinned_zeros};

/// The values that a `VarStore` had at one moment, in pinned host memory of their exact size.
///
/// ```
/// use tch_kernels::VarStoreSnapshot;
/// use tch_kernels::tch::{Device, nn};
///
/// let weights = nn::VarStore::new(Device::cuda_if_available());
/// let mut bias = weights.root().zeros_no_train("bias", &[4]);
/// let mut snapshot = VarStoreSnapshot::new(&weights)?;
/// snapshot.take(&weights)?;
/// bias += 1.0; // training goes on at once
/// assert_eq!(snapshot.tensors()?[0].1.double_value(&[0]), 0.0);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// It can be sent to another thread, to be awaited and saved there, and then be taken again.
pub struct VarStoreSnapshot {
    buffers: BTreeMap<String, HostTensor>,
    side_streams: HashMap<Device, Stream>,
    max_gpu_bytes: u64,
    /// The bytes of each copy within a GPU that may not be free yet, and the end of its download.
    borrowed: Vec<(u64, Event)>,
    /// Whether the last `take` queued all its copies.
    is_taken: bool,
}

impl VarStoreSnapshot {
    /// Pins memory for all the variables, which takes up to half a second per GiB. It holds no
    /// values until the first [`take`](Self::take).
    pub fn new(vars: &nn::VarStore) -> Result<Self> {
        let mut snapshot = Self {
            buffers: BTreeMap::new(),
            side_streams: HashMap::new(),
            max_gpu_bytes: u64::MAX,
            borrowed: Vec::new(),
            is_taken: false,
        };
        snapshot.fit("VarStoreSnapshot::new", &vars.variables())?;
        Ok(snapshot)
    }

    /// Limits the GPU memory that [`take`](Self::take) borrows, which is otherwise the variables'
    /// size. Earlier calls count until their downloads have ended. With 0, the current stream
    /// downloads them all itself.
    #[must_use]
    pub fn with_max_gpu_bytes(mut self, max_gpu_bytes: u64) -> Self {
        self.max_gpu_bytes = max_gpu_bytes;
        self
    }

    /// Takes the values that the variables have at this point of the current stream, in place of
    /// the earlier ones. Later work on that stream may change them at once.
    ///
    /// The stream copies each variable within the GPU, and another stream downloads the copy and
    /// frees it. One for which there is no room is downloaded directly, which holds the current
    /// stream up for longer. Only a variable that is new, or has a new shape or dtype, has memory
    /// pinned for it. Otherwise this does not wait, unless libtorch has to empty its cache to
    /// look for room. Cannot be captured.
    ///
    /// # Errors
    ///
    /// A view or shallow clone of one of [`tensors`](Self::tensors) is alive. The earlier values
    /// then stay.
    pub fn take(&mut self, vars: &nn::VarStore) -> Result<()> {
        const OP: &str = "VarStoreSnapshot::take";
        let variables = vars.variables();
        self.buffers.values().try_for_each(|buffer| buffer.require_free(OP))?;
        self.fit(OP, &variables)?;
        self.is_taken = false;

        self.borrowed.retain(|(_, end)| !watcher::is_over(&end.0));
        let limit = self.max_gpu_bytes.min(variables.values().map(bytes_of).sum());
        let mut room = limit.saturating_sub(self.borrowed.iter().map(|(bytes, _)| bytes).sum());
        let mut copies = Vec::new();
        for (name, buffer) in &mut self.buffers {
            let variable = &variables[name];
            let fits = variable.device().is_cuda() && bytes_of(variable) <= room;
            match fits.then(|| copy_within_gpu(variable)) {
                Some(Ok(copy)) => {
                    room -= bytes_of(variable);
                    copies.push((buffer, copy));
                }
                // The download reports any other error than a full GPU, which is slow to ask again.
                failed => {
                    room = if failed.is_some() { 0 } else { room };
                    buffer.copy_(variable)?;
                }
            }
        }
        for (&device, side) in &self.side_streams {
            side.wait(&Stream::current(device)?.record()?)?;
        }
        for (buffer, copy) in copies {
            self.side_streams[&copy.device()].scope(|| buffer.copy_(&copy))?;
            self.borrowed.extend(buffer.last_event().map(|end| (bytes_of(&copy), end)));
        }
        self.is_taken = true;
        Ok(())
    }

    /// Waits for the values without blocking the thread. It can be cancelled.
    pub async fn ready(&mut self) -> Result<()> {
        for buffer in self.buffers.values_mut() {
            buffer.ready().await?;
        }
        Ok(())
    }

    /// Waits for the values, and lends them in the order of their names, as tch's writers take them.
    ///
    /// # Errors
    ///
    /// No `take` has succeeded yet, or the last one failed part of the way.
    pub fn tensors(&mut self) -> Result<Vec<(&str, &Tensor)>> {
        if !self.is_taken {
            let message = "the snapshot holds no values; call `take` first".to_owned();
            return Err(Error::invalid("VarStoreSnapshot::tensors", message));
        }
        self.buffers
            .iter_mut()
            .map(|(name, buffer)| Ok((name.as_str(), buffer.tensor()?)))
            .collect()
    }

    /// Waits for the values, and writes the file that `VarStore::save` would have written then:
    /// safetensors if that is the extension, and otherwise libtorch's format.
    ///
    /// The new file takes the place of an earlier one only once it is whole and on the disk. A
    /// symbolic link is followed, and a read-only or special file is an error.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (path, tensors) = (path.as_ref(), self.tensors()?);
        file::replace("VarStoreSnapshot::save", path, |draft| match path.extension() {
            Some(extension) if extension == "safetensors" => {
                Tensor::write_safetensors(&tensors, draft)
            }
            _ => Tensor::save_multi(&tensors, draft),
        })
    }

    /// Gives each variable a buffer, and each of their GPUs a stream. An error changes no buffer.
    fn fit(&mut self, op: &'static str, variables: &HashMap<String, Tensor>) -> Result<()> {
        let mut made = Vec::new();
        for (name, variable) in variables {
            let (size, kind) = (variable.size(), variable.f_kind().in_op(op)?);
            let known = self.buffers.get(name);
            if !known.is_some_and(|buffer| buffer.size() == size && buffer.kind() == kind) {
                made.push((name.clone(), HostTensor::new(pinned_zeros(size, kind)?)?));
            }
            let device = variable.device();
            if device.is_cuda() && !self.side_streams.contains_key(&device) {
                self.side_streams.insert(device, Stream::new(device)?);
            }
        }
        self.buffers.retain(|name, _| variables.contains_key(name));
        self.buffers.extend(made);
        Ok(())
    }
}

fn bytes_of(t: &Tensor) -> u64 {
    (t.numel() * t.kind().elt_size_in_bytes()) as u64
}

/// The copy is contiguous.
fn copy_within_gpu(t: &Tensor) -> Result<Tensor> {
    Stream::current(t.device())?.keep_alive(t)?;
    let mut copy = Tensor::f_empty(t.size(), (t.kind(), t.device()))?;
    copy.f_copy_(&t.f_detach()?)?;
    Ok(copy)
}

impl fmt::Debug for VarStoreSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VarStoreSnapshot")
            .field("variables", &self.buffers.len())
            .field("is_taken", &self.is_taken)
            .finish_non_exhaustive()
    }
}

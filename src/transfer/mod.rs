//! Copies between the GPU and the host.

mod changes;
mod host_tensor;
mod masked_copy;
mod pinned;
mod rows;
mod whole;

pub use self::changes::{Changes, changes};
pub use self::host_tensor::{HostTensor, Plain};
pub use self::masked_copy::masked_copy_;
pub use self::pinned::{pin_, pinned_zeros};
pub use self::rows::{Rows, copy_rows_};
pub use self::whole::{to_device, to_host, to_host_all};

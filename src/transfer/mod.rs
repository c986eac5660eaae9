//! Copies between the GPU and the host.

mod changes;
mod host_tensor;
mod masked_copy;
mod pinned;
mod plain;
mod rows;
mod var_store_snapshot;
mod whole;

pub use self::changes::{Changes, changes, changes_all};
pub use self::host_tensor::HostTensor;
pub use self::masked_copy::masked_copy_;
pub use self::pinned::{pin_, pinned_zeros};
pub use self::plain::Plain;
pub use self::rows::{Rows, copy_rows_};
pub use self::var_store_snapshot::VarStoreSnapshot;
pub use self::whole::{to_device, to_device_all, to_host, to_host_all};

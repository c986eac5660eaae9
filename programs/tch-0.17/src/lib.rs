//! Today's tch under an older version number. rust-bert compiles against it unchanged.

pub use current::*;

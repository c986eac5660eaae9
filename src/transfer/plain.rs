//! The types as which Rust may see a tensor's elements.

/// The element types that [`HostTensor::as_slice`](crate::HostTensor::as_slice) lends: those for
/// which any bits are valid.
///
/// `bool` is not one, because a tensor can hold other bytes than 0 and 1.
///
/// ```compile_fail,E0277
/// # fn bools(host: &mut tch_kernels::HostTensor) {
/// host.as_slice::<bool>();
/// # }
/// ```
pub trait Plain: Copy + sealed::HasKind {}

mod sealed {
    /// Not tch's `Element`, which gives `bf16` the kind of `f16`.
    pub trait HasKind {
        const KIND: tch::Kind;
    }
}

macro_rules! plain {
    ($($element:ty => $kind:ident),*) => {$(
        impl sealed::HasKind for $element {
            const KIND: tch::Kind = tch::Kind::$kind;
        }
        impl Plain for $element {}
    )*};
}

plain!(u8 => Uint8, i8 => Int8, i16 => Int16, i32 => Int, i64 => Int64);
plain!(half::f16 => Half, half::bf16 => BFloat16, f32 => Float, f64 => Double);

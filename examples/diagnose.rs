//! Prints the versions, the GPUs and the compiled architectures, and why CUDA is off if it is.

fn main() {
    println!("{}", tch_kernels::diagnose());
}

//! `diagnose`.

use crate::common::*;

on_each_device!(diagnoses_the_machine, answers_as_it_prints);
on_gpu!(diagnoses_without_making_a_context);

fn diagnoses_the_machine(device: Device) {
    let report = tk::diagnose().to_string();
    assert!(report.contains("libtorch 2."), "{report}");
    assert_eq!(report.contains("GPU 0: "), !report.contains("CUDA is off: "), "{report}");
    assert!(
        !device.is_cuda() || report.contains("kernels: sm_") && report.contains("GPU 0: "),
        "{report}"
    );
}

fn answers_as_it_prints(device: Device) {
    let diagnosis = tk::diagnose();
    let mut facts = vec![format!("libtorch {}", diagnosis.libtorch_version())];
    facts.extend(diagnosis.architectures().map(str::to_owned));
    facts.extend(diagnosis.why_cuda_is_off());
    facts.extend(diagnosis.cuda_runtime_version().map(|(a, b)| format!("runtime {a}.{b}")));
    facts.extend(diagnosis.cuda_driver_version().map(|(a, b)| format!("driver {a}.{b}")));
    facts.extend(diagnosis.gpus().iter().map(|gpu| gpu.name.clone()));
    for fact in facts {
        assert!(diagnosis.to_string().contains(&fact), "no {fact:?} in: {diagnosis}");
    }
    assert_eq!(diagnosis.gpus().len() as i64, tch::Cuda::device_count());
    assert_eq!(diagnosis.why_cuda_is_off().is_some(), diagnosis.gpus().is_empty());
    assert!(!device.is_cuda() || diagnosis.gpus()[0].runs_kernels);
}

/// A context takes hundreds of megabytes, on a GPU that may be another program's.
fn diagnoses_without_making_a_context() {
    let has_context = || {
        type GetState = extern "C" fn(i32, &mut u32, &mut i32) -> i32;
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: the driver's function has this signature, and has been found.
        let get_state = unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            let found = libc::dlsym(driver, c"cuDevicePrimaryCtxGetState".as_ptr());
            assert!(!found.is_null());
            std::mem::transmute::<*mut libc::c_void, GetState>(found)
        };
        assert_eq!(get_state(0, &mut flags, &mut is_active), 0);
        is_active != 0
    };
    let child = || {
        let report = tk::diagnose().to_string();
        assert!(!has_context());
        let _t = on(GPU, &[1]);
        assert!(has_context());
        assert_eq!(tk::diagnose().to_string(), report);
    };
    in_new_process(child, assert_clean_exit);
}

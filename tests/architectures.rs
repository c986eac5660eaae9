//! How the build script reads `TORCH_CUDA_ARCH_LIST`.

#[path = "../build/architectures.rs"]
mod architectures;

use architectures::Architectures;

const NVCC_12_1: &[u32] = &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90];
const NVCC_13_0: &[u32] = &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

/// What is built, then what is left out.
fn chosen(list: &str, known: &[u32]) -> [String; 2] {
    let chosen = Architectures::choose(Some(list), known).unwrap();
    let left_out: Vec<_> = chosen.left_out.iter().map(ToString::to_string).collect();
    [chosen.to_string(), left_out.join(" ")]
}

#[test]
fn the_default_has_what_this_nvcc_can_build_and_warns_of_nothing() {
    assert_eq!(chosen("", NVCC_12_1), ["sm_75 sm_80 sm_90+PTX", ""]);
    assert_eq!(chosen(" ", NVCC_13_0), ["sm_75 sm_80 sm_90+PTX sm_100 sm_120", ""]);
}

#[test]
fn leaves_out_what_is_too_old_or_unknown_to_nvcc() {
    let list = "5.2 6.1 7.0 7.5 9.0a 12.0+PTX";
    assert_eq!(chosen(list, NVCC_12_1), ["sm_70 sm_75 sm_90a", "sm_52 sm_61 sm_120+PTX"]);
    assert_eq!(chosen(list, NVCC_13_0), ["sm_75 sm_90a sm_120+PTX", "sm_52 sm_61 sm_70"]);
    assert_eq!(chosen("Pascal", NVCC_12_1), ["sm_75 sm_80 sm_90+PTX", "sm_60 sm_61+PTX"]);
}

#[test]
fn takes_the_names_and_forms_that_pytorch_takes() {
    for (list, built) in [
        ("Ampere+Tegra;Ampere", "sm_87 sm_80 sm_86+PTX"),
        ("Kepler+Tesla Maxwell+Tegra Volta+Tegra Ada", "sm_89+PTX"),
        ("Blackwell+Tegra", "sm_110"),
        ("Hopper+PTX;9.0+PTX", "sm_90+PTX"),
        ("8.6(8.0),10.0f", "sm_86 sm_100f"),
        ("Rubin;9.0", "sm_90"),
        ("native", "sm_75 sm_80 sm_90+PTX sm_100 sm_120"),
        ("Common", "sm_75 sm_80 sm_90+PTX sm_100 sm_120"),
    ] {
        assert_eq!(chosen(list, NVCC_13_0)[0], built, "{list}");
    }
}

#[test]
fn asks_nvcc_for_ptx_only_where_the_list_does() {
    let chosen = Architectures::choose(Some("8.0;9.0a+PTX;9.0(7.5)"), NVCC_13_0).unwrap();
    let flags: Vec<_> = chosen.nvcc_flags().collect();
    let expected = [
        "-gencode=arch=compute_80,code=[sm_80]",
        "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]",
        "-gencode=arch=compute_75,code=[sm_90]",
    ];
    assert_eq!(flags, expected);
}

#[test]
fn names_an_entry_that_is_no_architecture() {
    for entry in ["sm_90", "9", "9.", "9.0x", "9.00", "Fermi"] {
        let error = Architectures::choose(Some(&format!("8.0;{entry}")), NVCC_13_0).err().unwrap();
        assert!(error.to_string().ends_with(&format!("but has \"{entry}\"")), "{error}");
    }
}

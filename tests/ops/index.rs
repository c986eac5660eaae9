//! Reads and writes by an integer index.

use crate::common::*;

on_gpu!(
    indexes_small_tensors_along_any_dimension,
    indexes_large_tensors_along_any_dimension,
    gives_the_strides_of_aten_for_any_index,
    takes_repeats_and_more_indices_than_rows,
    broadcasts_the_values,
    keeps_a_nan_and_counts_from_the_end,
    serves_embeddings,
    leaves_the_rest_and_the_errors_to_aten,
    leaves_deterministic_writes_to_aten,
    verifies_no_write_that_has_several_results,
    refuses_a_host_value_where_aten_does,
    asserts_on_an_index_out_of_bounds_and_touches_no_memory,
    #[cfg(libtorch_from = "2.6")]
    reaches_all_of_a_huge_tensor,
    #[cfg(libtorch_from = "2.6")]
    moves_huge_rows_whose_halves_are_better_aligned,
);

const FAMILY: &[&str] = &["index"];

const INTEGERS: (Kind, Device) = (Kind::Int64, GPU);

/// `index` as the last of a list that leaves `dim` dimensions whole.
fn at_dim(dim: usize, index: &Tensor) -> Vec<Option<&Tensor>> {
    (0..=dim).map(|d| (d == dim).then_some(index)).collect()
}

/// Each op along one dimension of a view. The writes return the whole buffer under it.
fn check_each_op(view: &View, kind: Kind, dim: usize) {
    let buffer = view.random_buffer(kind, GPU);
    let (t, d, length) = (view.of(&buffer), dim as i64, view.size[dim]);
    let count = length - length / 3;
    let list = Tensor::randperm(length, INTEGERS).narrow(0, 0, count);
    let strided = list.repeat_interleave_self_int(2, 0, None).slice(0, 1, None, 2);
    let (narrow, negative) = (list.to_kind(Kind::Int), &list - length);

    let mut size = view.size.clone();
    size[dim] = count;
    let source = View::contiguous(&size, view.offset).random(kind, GPU);
    let column: Vec<_> =
        (0..size.len()).map(|other| if other == dim { count } else { 1 }).collect();
    let expanded = list.view(&column[..]).expand(&size, false);
    size[dim] = 1;
    let each = (Tensor::randint(length, &size, INTEGERS) + &expanded).remainder(length);
    let narrow_each =
        each.to_kind(if cfg!(libtorch_from = "2.8") { Kind::Int } else { Kind::Int64 });

    let written = |write: &dyn Fn(&mut Tensor) -> Result<Tensor, tch::TchError>| {
        let buffer = buffer.f_repeat([1])?;
        write(&mut view.of(&buffer)).map(|_| buffer)
    };
    let calls: [Call; 13] = [
        &|| t.f_index_select(d, &strided),
        &|| t.f_index_select(d - view.size.len() as i64, &narrow),
        &|| t.f_gather(d, &expanded, false),
        &|| t.f_gather(d, &each, false),
        &|| t.f_gather(d, &narrow_each, false),
        &|| t.f_index(&at_dim(dim, &negative)),
        &|| written(&|t| t.f_index_copy_(d, &strided, &source)),
        &|| written(&|t| t.f_index_fill_(d, &negative, 5)),
        &|| written(&|t| t.f_scatter_(d, &expanded, &source)),
        &|| written(&|t| t.f_scatter_(d, &narrow_each, &source)),
        &|| written(&|t| t.f_scatter_value_(d, &each, 5)),
        &|| written(&|t| t.f_index_put_(&at_dim(dim, &narrow), &source, false)),
        &|| written(&|t| t.f_index_put_(&at_dim(dim, &negative), &source.narrow(-1, 0, 1), false)),
    ];
    for (number, call) in calls.iter().enumerate() {
        assert_served(FAMILY, call, (number, view, kind, dim));
    }
}

fn check_each_dimension(views: &[View], kinds: &[Kind]) {
    for (view, &kind) in views.iter().flat_map(|view| kinds.iter().map(move |kind| (view, kind))) {
        (0..view.size.len()).for_each(|dim| check_each_op(view, kind, dim));
    }
}

fn indexes_small_tensors_along_any_dimension() {
    let views = [
        View::contiguous(&[1], 0),
        View::contiguous(&[5000], 1),
        View::contiguous(&[7, 6, 32], 0),
        View::contiguous(&[7, 6, 32], 2),
        View::new(&[9, 5, 12], &[80, 16, 1], 4),
        View::new(&[4, 3, 5, 8], &[120, 1, 24, 3], 0),
        View::contiguous(&[2, 3, 2, 1, 2, 3, 2, 2], 0),
    ];
    check_each_dimension(&views, &ONE_KIND_PER_WIDTH);
}

/// Large enough for the kernels that list ragged rows or fetch rows to shared memory, and for bands.
fn indexes_large_tensors_along_any_dimension() {
    let bytes = [
        View::contiguous(&[3300, 1024], 0),
        View::contiguous(&[71, 47_001], 1),
        View::new(&[5, 2500, 257], &[700_000, 263, 1], 3),
        View::contiguous(&[4, 900_001], 0),
    ];
    check_each_dimension(&bytes, &[Kind::Uint8]);
    let wider = [View::contiguous(&[2201, 767], 1), View::new(&[131, 13_001], &[1, 131], 0)];
    check_each_dimension(&wider, &[Kind::BFloat16, Kind::Float]);
    for kind in [Kind::BFloat16, Kind::Float] {
        check_each_op(&View::new(&[13_001, 171], &[1, 13_001], 1), kind, 0);
    }
}

fn gives_the_strides_of_aten_for_any_index() {
    let t = random(&[4, 5, 1, 6], Kind::Half, GPU);
    let tensors = [
        t.shallow_clone(),
        t.permute([3, 1, 2, 0]),
        t.permute([2, 0, 3, 1]),
        t.transpose(0, 1).slice(3, 0, None, 2),
        t.expand([-1, -1, 3, -1], false),
    ];
    for t in &tensors {
        for (dim, &length) in t.size().iter().enumerate() {
            for kind in [Kind::Int64, Kind::Int] {
                let square = Tensor::randint_low(-length, length, [3, 4], (kind, GPU));
                let indices = [
                    square.get(0).get(0),
                    square.get(0).narrow(0, 0, 1),
                    square.select(1, 0),
                    square.tr(),
                    square.tr().slice(0, 0, None, 2),
                    square.narrow(1, 0, 1),
                    square.narrow(0, 0, 1).expand([2, -1], false),
                    square,
                ];
                for index in &indices {
                    let case = (t.size(), t.stride(), dim, kind, index.size(), index.stride());
                    assert_served(FAMILY, &|| t.f_index(&at_dim(dim, index)), case);
                }
            }
        }
    }
}

fn takes_repeats_and_more_indices_than_rows() {
    let t = random(&[1500, 300], Kind::Half, GPU);
    let many = Tensor::randint(300, [2000], INTEGERS);
    let smaller = Tensor::randint(300, [1400, 900], INTEGERS);
    let millions = Tensor::randint(1500 * 300, [(1 << 24) + 1500], (Kind::Int, GPU));
    assert_all_served(
        FAMILY,
        &[
            &|| t.f_index_select(0, &many),
            &|| t.view([-1]).f_index_select(0, &millions),
            &|| t.f_index_select(1, &many),
            &|| t.f_index_select(1, &many.get(0)),
            &|| t.f_gather(1, &smaller, false),
            &|| t.f_repeat([1, 1])?.f_index_fill_(1, &many.narrow(0, 0, 200), -1),
            &|| t.f_repeat([1, 1])?.f_scatter_value_(1, &smaller.narrow(1, 0, 99), -1),
        ],
    );
}

fn broadcasts_the_values() {
    let (ends, seven) = (on(GPU, &[0_i64, 3]), on(GPU, &[7]));
    let zeros = |size: &[i64]| Tensor::zeros(size, (Kind::Int, GPU));
    let copy = || zeros(&[4]).f_index_copy_(0, &ends, &seven.expand([2], false));
    assert_eq!(values::<i32>(&served_result(FAMILY, &copy)), [7, 0, 0, 7]);

    let matrix = random(&[6, 8], Kind::Int, GPU);
    let put = |values: &Tensor| zeros(&[4, 8]).f_index_put_(&[Some(&ends)], values, false);
    assert_all_served(
        FAMILY,
        &[
            &|| put(&seven),
            &|| put(&seven.get(0)),
            &|| put(&Tensor::from(7)),
            &|| put(&matrix.get(0)),
            &|| zeros(&[4, 8]).f_index_fill_int_tensor_(0, &ends, &seven.get(0)),
            // Only the corner of the source that the index covers is read.
            &|| zeros(&[4, 8]).f_scatter_(0, &ends.view([2, 1]).expand([2, 3], false), &matrix),
        ],
    );
}

fn keeps_a_nan_and_counts_from_the_end() {
    let t = on(GPU, &[1_i16, 2, 0x7ffb]).view_dtype(Kind::BFloat16);
    let calls: [Call; 2] =
        [&|| t.f_gather(0, &on(GPU, &[2_i64]), false), &|| t.f_index(&[Some(&on(GPU, &[-1_i64]))])];
    for call in calls {
        assert_eq!(values::<i16>(&served_result(FAMILY, call).view_dtype(Kind::Int16)), [0x7ffb]);
    }
}

fn serves_embeddings() {
    let table = random(&[1000, 96], Kind::Half, GPU);
    for kind in [Kind::Int64, Kind::Int] {
        let tokens = Tensor::randint(1000, [17, 8], (kind, GPU)).tr();
        let look_up = || Tensor::f_embedding(&table, &tokens, -1, false, false);
        assert_served(&["index_select"], &look_up, kind);
    }
}

fn leaves_the_rest_and_the_errors_to_aten() {
    let t = Tensor::randn([4, 3], (Kind::Half, GPU));
    let list = on(GPU, &[2_i64, 0]);
    let (column, narrow) = (list.view([2, 1]), list.to_kind(Kind::Int));
    let (fresh, two_rows) = (|| t.repeat([1, 1]), t.narrow(0, 0, 2));
    assert_none_served(
        FAMILY,
        &[
            &|| t.f_index_select(2, &list),
            &|| t.f_index_select(0, &column),
            &|| t.f_index_select(0, &list.to_kind(Kind::Int16)),
            &|| t.f_index_select(0, &list.narrow(0, 0, 0)),
            &|| t.narrow(0, 0, 0).f_index_select(1, &list),
            &|| t.f_index_select_out(&two_rows.to_kind(Kind::Float), 0, &list),
            &|| t.f_index_select_out(&two_rows, 0, &list),
            &|| t.f_gather(0, &list, false),
            &|| t.f_gather(0, &column.repeat([1, 4]), false),
            &|| t.f_index(&[Some(&list), Some(&list)]),
            &|| t.f_index(&[Some(&list), None, None]),
            &|| t.f_index(&[Some(&list.to(CPU))]),
            &|| fresh().f_index_copy_(0, &narrow, &two_rows),
            &|| fresh().f_index_copy_(0, &list, &t),
            &|| fresh().f_index_copy_(0, &list, &two_rows.narrow(1, 0, 1)),
            &|| fresh().f_index_copy_(0, &list, &two_rows.to_kind(Kind::Float)),
            &|| t.shallow_clone().f_index_copy_(0, &list, &two_rows),
            &|| t.get(0).expand([4, 3], false).f_index_copy_(0, &list, &two_rows.copy()),
            &|| fresh().f_index_fill_(0, &narrow, 1),
            &|| fresh().f_index_fill_(0, &list, 1e9),
            &|| fresh().f_scatter_(0, &column, &t.narrow(0, 0, 1)),
            &|| fresh().f_scatter_(0, &column, &t.get(0)),
            &|| fresh().f_scatter_value_(0, &column, 1e9),
            &|| fresh().f_index_put_(&[Some(&list)], &t, false),
            &|| fresh().f_index_put_(&[Some(&list)], &Tensor::from(1.0), false),
            &|| fresh().f_index_put_(&[Some(&list)], &two_rows, true),
        ],
    );
}

/// Calls that write each of two elements more than once, always with a number of its own parity.
fn racing_writes() -> [impl Fn() -> Result<Tensor, tch::TchError>; 3] {
    [0, 1, 2].map(|op| {
        let source = Tensor::arange(100_000, INTEGERS);
        let index = source.remainder(2);
        move || {
            let mut t = Tensor::f_zeros([2], INTEGERS)?;
            match op {
                0 => t.f_index_copy_(0, &index, &source),
                1 => t.f_scatter_(0, &index, &source),
                // Every index is another number, but not another element.
                _ => t.f_index_put_(
                    &[Some(&on(GPU, &[0_i64, 1, -2, -1]))],
                    &source.narrow(0, 0, 4),
                    false,
                ),
            }
        }
    })
}

fn leaves_deterministic_writes_to_aten() {
    set_deterministic(true);
    for write in racing_writes() {
        assert_none_served(FAMILY, &[&write]);
    }
}

fn verifies_no_write_that_has_several_results() {
    let writes = racing_writes();
    tk::install_with(tk::InstallOptions::new().verify(true)).unwrap();
    for write in writes.iter().cycle().take(30) {
        assert_eq!(values::<i64>(&write().unwrap().remainder(2)), [0, 1]);
    }
}

fn refuses_a_host_value_where_aten_does() {
    let (t, list) = (on(GPU, &[1, 2, 3]), on(GPU, &[1_i64]));
    let put = || {
        tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
        let result = t.shallow_clone().f_index_put_(&[Some(&list)], &Tensor::from(7), false);
        tk::set_sync_debug_mode(tk::SyncDebugMode::Off);
        result
    };
    assert!(put().is_err());
    assert_none_served(FAMILY, &[&put]);
}

fn asserts_on_an_index_out_of_bounds_and_touches_no_memory() {
    /// An access this far out would be an error of another kind.
    const WILD: i64 = 1 << 40;
    const CASE: &str = "TCH_KERNELS_TEST_CASE";
    // These take each of the three kernels.
    let cases = [
        ("index_select", -1, 4000),
        ("gather", -1, 1001),
        ("index_copy_", WILD, 4000),
        ("index_put_", -4001, 4000),
        ("scatter_", WILD, 1001),
    ];
    for (op, bad, bound) in cases {
        let child = || {
            if std::env::var(CASE).unwrap() != op {
                return;
            }
            let mut t = Tensor::zeros([4000, 1001], (Kind::Half, GPU));
            let list = Tensor::arange(bound, INTEGERS);
            let _ = list.get(500).fill_(bad);
            let (each, source) = (list.expand([4000, -1], false), t.copy());
            tk::install().unwrap();
            let _result = match op {
                "index_select" => t.narrow(1, 0, 8).index_select(0, &list),
                "gather" => t.gather(1, &each, false),
                "index_copy_" => t.index_copy_(0, &list, &source),
                "index_put_" => t.index_put_(&[Some(&list)], &source, false),
                _ => t.scatter_(1, &each, &source),
            };
            println!("{}", Stream::current(GPU).unwrap().synchronize().unwrap_err());
            // Some allocators abort if a tensor is freed now.
            std::process::exit(0);
        };
        in_new_process_with(&[(CASE, op)], child, |output| {
            let stdout = String::from_utf8_lossy(&output.stdout);
            let line =
                format!("{op}: index {bad} is out of bounds for a dimension of size {bound}\n");
            assert_eq!(stdout.matches(&line).count(), 1, "{output:?}");
            assert!(stdout.contains("device-side assert"), "{output:?}");
        });
    }
}

fn reaches_all_of_a_huge_tensor() {
    let t = Tensor::randint(256, [65_539, 65_541], (Kind::Uint8, GPU));
    let backwards = Tensor::arange(65_539, INTEGERS).flip([0]);
    let (flat, last) = (t.view([-1]), on(GPU, &[t.numel() as i64 - 1, 1 << 32]));
    let (flipped, mut target) = (t.flip([0]), t.zeros_like());
    let expected = Tensor::stack(&[-1, 1 << 32].map(|at| flat.select(0, at)), 0);
    tk::install().unwrap();
    assert!(served(GPU, || Ok(t.index_select(0, &backwards))).equal(&flipped));
    assert!(served(GPU, || Ok(target.index_copy_(0, &backwards, &t))).equal(&flipped));
    assert!(served(GPU, || Ok(flat.gather(0, &last, false))).equal(&expected));
    let _ = served(GPU, || Ok(target.view([-1]).index_fill_(0, &last, 9)));
    assert_eq!([-1, 1 << 32].map(|at| target.view([-1]).int64_value(&[at])), [9, 9]);

    // Rows that fit shared memory, and single elements, each over more than 32 bits.
    let columns = Tensor::arange(21_847, INTEGERS).flip([0]);
    let rows = t.view([-1, 21_847]);
    let expected = rows.flip([1]);
    assert!(served(GPU, || Ok(rows.index_select(1, &columns))).equal(&expected));
    assert!(
        served(GPU, || Ok(target.view_as(&rows).index_copy_(1, &columns, &rows))).equal(&expected)
    );
}

fn moves_huge_rows_whose_halves_are_better_aligned() {
    const HALF: i64 = 1 << 30;
    let long = Tensor::randint(256, [2, HALF + 16], (Kind::Uint8, GPU)).narrow(1, 0, HALF + 1);
    assert_served(FAMILY, &|| long.f_index_select(0, &on(GPU, &[1_i64])), "one long row");

    let list = Tensor::arange(4096, INTEGERS) * 3_i64;
    let fill = || {
        let far_apart = Tensor::f_zeros([2, HALF + 1], (Kind::Uint8, GPU))?.narrow(1, 0, HALF);
        far_apart.view([2, -1, 1024]).f_index_fill_(1, &list, 7)
    };
    assert_served(FAMILY, &fill, "two planes");
}

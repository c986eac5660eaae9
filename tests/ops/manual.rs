//! The manual's table of installed ops says what the op table does.

use std::collections::BTreeSet;

use crate::common::*;
use crate::table::Op;

struct Row {
    family: &'static str,
    ops: Vec<&'static str>,
    waits: &'static str,
    in_a_graph: &'static str,
}

fn quoted(cell: &str) -> Vec<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}

fn documented() -> Vec<Row> {
    let lines = include_str!("../../docs/ops.md").lines();
    let table = lines.skip_while(|&line| line != "| Family | Ops | Waits | In a graph |");
    let parse = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        Row {
            family: quoted(cells[1])[0],
            ops: quoted(cells[2]),
            waits: cells[3],
            in_a_graph: cells[4],
        }
    };
    table.skip(2).take_while(|line| !line.is_empty()).map(parse).collect()
}

#[test]
fn lists_exactly_the_installed_ops() {
    let rows = documented();
    let listed = rows.iter().flat_map(|row| row.ops.iter().map(|&op| (row.family, op)));
    assert_eq!(listed.collect::<BTreeSet<_>>(), tk::InstallOptions::ops().collect());
}

#[test]
fn says_which_ops_wait_and_can_be_captured() {
    // Any other text gives a condition, and so fits both.
    let fits = |cell: &str, fact: bool| cell != if fact { "no" } else { "yes" };
    let rows = documented();
    for op in Op::all() {
        let mut own_rows = rows.iter().filter(|row| row.ops.contains(&op.name));
        let agrees =
            |row: &Row| fits(row.waits, op.waits) && fits(row.in_a_graph, op.can_be_captured);
        assert!(own_rows.any(agrees), "{op:?}");
    }
}

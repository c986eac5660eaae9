//! Puts the stored nodes in steps, each of which is one launch.
//!
//! A group runs at the place of its last node. So its earlier nodes load and store later than they
//! would in eager code, which is allowed only if no step between could tell.

use super::body::{Access, Body, Frame, Statement, Store, Way};
use super::builder::Builder;
use super::index::Linear;
use super::plan::Plan;
use super::shape::USUAL_LANES;

#[allow(clippy::large_enum_variant, reason = "a plan has few steps")]
pub enum Step {
    Aten(usize),
    /// With the stored nodes that it is for. One with none only checks a gather's indices.
    Group(Vec<usize>, Body),
}

impl Step {
    /// Each buffer that it writes, with the node that does.
    fn writes(&self, plan: &Plan) -> Vec<(usize, usize)> {
        let nodes = match self {
            Self::Aten(node) => std::slice::from_ref(node),
            Self::Group(roots, _) => roots,
        };
        let of = |&node: &usize| plan.nodes[node].written().map(move |view| (view.buffer, node));
        nodes.iter().flat_map(of).collect()
    }

    fn uses(&self, plan: &Plan, buffer: usize) -> bool {
        match self {
            Self::Aten(node) => plan.nodes[*node].operands.iter().any(|view| view.buffer == buffer),
            Self::Group(_, body) => body.accesses().any(|access| access.buffer == buffer),
        }
    }
}

/// The error is a node at which a group has to be cut.
pub fn steps(builder: Builder) -> Result<Vec<Step>, usize> {
    let Builder { plan, limits, storing } = builder;
    let mut steps = Vec::new();
    for node in 0..plan.nodes.len() {
        if !limits.is_fusible[node] {
            steps.push(Step::Aten(node));
        } else if storing.is_stored[node] {
            add_group(builder, &mut steps, node)?;
        } else {
            steps.extend(builder.checking(node, USUAL_LANES).map(|it| Step::Group(Vec::new(), it)));
        }
    }
    drop_needless_checks(plan, &mut steps);
    Ok(steps)
}

/// Adds a group for `node`, and merges into it the earlier ones that share its memory.
fn add_group(builder: Builder, steps: &mut Vec<Step>, node: usize) -> Result<(), usize> {
    let plan = builder.plan;
    let (mut roots, mut body) = (vec![node], builder.storing(&[node], USUAL_LANES)?);
    find_conflict(plan, &body, steps.iter()).map_or(Ok(()), Err)?;
    for at in (0..steps.len()).rev() {
        let Step::Group(earlier_roots, earlier) = &steps[at] else { continue };
        let later = &steps[at + 1..];
        let can_wait = || {
            let mut targets = earlier.stores.iter().map(|store| store.access.buffer);
            targets.all(|buffer| !later.iter().any(|step| step.uses(plan, buffer)))
        };
        if earlier_roots.is_empty() || !share_memory(earlier, &body) || !can_wait() {
            continue;
        }
        let mut all = [earlier_roots.as_slice(), &roots].concat();
        all.sort_unstable();
        let Ok(merged) = builder.storing(&all, USUAL_LANES) else { continue };
        if find_conflict(plan, &merged, steps[..at].iter().chain(later)).is_none() {
            (roots, body) = (all, merged);
            steps.remove(at);
        }
    }
    steps.push(Step::Group(roots, body));
    Ok(())
}

/// Whether both go through the same tensor in the same order, so that one kernel saves a pass.
fn share_memory(a: &Body, b: &Body) -> bool {
    let (in_a, in_b) = (plain_accesses(a), plain_accesses(b));
    a.elements == b.elements && in_a.iter().any(|access| in_b.contains(access))
}

/// The buffer and the first element of each access that goes through memory as the positions do.
fn plain_accesses(body: &Body) -> Vec<(usize, i64)> {
    let is_plain = |it: &&Access| Linear { constant: 0, ..it.offset.clone() } == body.position();
    body.accesses().filter(is_plain).map(|it| (it.buffer, it.offset.constant)).collect()
}

/// A node that would load or store wrongly if the group ran after the `others`.
pub fn find_conflict<'s>(
    plan: &Plan,
    body: &Body,
    others: impl Iterator<Item = &'s Step>,
) -> Option<usize> {
    let writes = Vec::from_iter(others.flat_map(|step| step.writes(plan)));
    // Threads run in any order, so each may only load what it stores itself.
    let meets_store = |access: &Access| {
        body.stores.iter().any(|Store { access: store, way, .. }| {
            let is_own = *way == Way::EachLane
                && store.offset == access.offset
                && store.dtype.width() == access.dtype.width();
            store.buffer == access.buffer && !is_own && !std::ptr::eq(store, access)
        })
    };
    let nodes = body.nodes();
    let is_wrong = |(node, load): &&(usize, Access)| {
        let is_too_late =
            writes.iter().any(|&(buffer, writer)| buffer == load.buffer && writer > *node);
        // A node that is not stored counts too. The check runs just the group's nodes on aten, where
        // the load would see that node's values, and not those of the write that came between.
        let mut earlier = nodes.range(..node).flat_map(|&it| plan.nodes[it].written());
        let is_too_early = earlier.any(|it| it.buffer == load.buffer);
        is_too_late || is_too_early || meets_store(load)
    };
    // In that check, such a node would also overwrite what an earlier one stores.
    let hides_store = |&node: &usize| {
        let buffer = plan.nodes[node].target().buffer;
        let stores = body.stores.iter().filter(|store| store.access.buffer == buffer);
        stores.map(|store| store.node).max().is_some_and(|last| last < node)
    };
    let load = body.loads.iter().find(is_wrong).map(|load| load.0);
    let store = body.stores.iter().find(|store| meets_store(&store.access)).map(|store| store.node);
    load.or(store).or_else(|| nodes.iter().copied().find(hides_store))
}

fn drop_needless_checks(plan: &Plan, steps: &mut Vec<Step>) {
    let is_covered = |gather: usize| {
        let elements = plan.op(gather).result.elements();
        steps
            .iter()
            .any(|step| matches!(step, Step::Group(_, body) if body.computes_all(gather, elements)))
    };
    let is_needed = |step: &Step| match step {
        Step::Group(roots, body) if roots.is_empty() => !body.nodes().into_iter().all(is_covered),
        _ => true,
    };
    let mut needs = Vec::from_iter(steps.iter().map(is_needed)).into_iter();
    steps.retain(|_| needs.next() == Some(true));
}

/// Drops the stores that no later step loads, and the groups that are left with nothing to do.
/// `is_kept` tells the buffers that outlive the plan.
pub fn drop_needless_stores(plan: &Plan, steps: &mut Vec<Step>, is_kept: impl Fn(usize) -> bool) {
    for at in (0..steps.len()).rev() {
        let (earlier, later) = steps.split_at_mut(at + 1);
        let Step::Group(_, body @ Body { frame: Frame::Plain, .. }) = &mut earlier[at] else {
            continue;
        };
        body.stores.retain(|store| {
            is_kept(store.access.buffer)
                || later.iter().any(|step| step.uses(plan, store.access.buffer))
        });
        let checks_indices = body.statements.iter().any(|it| matches!(it, Statement::Index { .. }));
        if body.stores.is_empty() && !checks_indices {
            steps.remove(at);
        }
    }
}

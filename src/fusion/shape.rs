//! Which loop of cuda/fused/ a kernel has, and with how many lanes and threads. The
//! numbers were chosen by timing on an H200.

use super::body::{Access, Body, Frame, Lanes, Statement, Store, Way};
use super::columns;

const VECTOR_BYTES: i64 = 16;
const WARP: i64 = 32;
const THREADS: i64 = 128;
/// What a tile takes of each row.
const VECTORS_IN_ROW: i64 = 4;
/// The cache holds a smaller input in any order.
const MIN_ELEMENTS_TO_TILE: i64 = 1 << 16;
/// With fewer, a kernel's time is mostly that of its launch.
const MIN_ELEMENTS_TO_WEIGH: i64 = 1 << 20;
const MAX_LOADS_TO_DOUBLE: usize = 4;
/// A block takes two tiles only once there are enough blocks to fill a GPU twice.
const BLOCKS_TO_FILL: i64 = 4096;

/// The most threads that share a row, and the most elements that their shared memory has room for. A
/// round of any order divides that.
const MAX_TEAM: i64 = 512;
const MAX_CHUNK: i64 = 8192;
/// What a thread holds of a row: at most this many elements, and bytes of registers for their loads.
const MAX_HELD: i64 = 32;
const MAX_HELD_BYTES: i64 = 256;
/// With few rows, short threads end sooner.
const HELD_OF_FEW_ROWS: i64 = 8;
/// A team's loads take at least this many consecutive elements.
const MIN_TEAM_WIDTH: i64 = 8;

/// For finding groups, which any choice would do for.
pub const USUAL_LANES: Lanes = Lanes { count: 8, apart: 1 };

/// A loop, with the grid that it needs.
#[derive(Default)]
pub struct Shape {
    /// With its template arguments.
    pub type_name: String,
    pub fields: Vec<i64>,
    /// For a pointwise loop.
    pub tiles_in_block: i64,
    pub blocks: i64,
    pub threads: i64,
    /// How many blocks the compiler has to leave registers for. With 0 it chooses.
    pub resident_blocks: i64,
    /// Of dynamic shared memory.
    pub shared_bytes: i64,
}

impl Access {
    /// How many elements one instruction moves, if they are consecutive.
    pub fn in_part(&self, lanes: Lanes) -> i64 {
        lanes.count.min(VECTOR_BYTES / self.dtype.width())
    }

    pub fn is_aligned(&self, lanes: Lanes) -> bool {
        self.offset.is_consecutive() && self.offset.is_multiple_of(self.in_part(lanes))
    }

    /// Whether each lane needs an instruction of its own.
    fn is_scattered(&self) -> bool {
        !self.offset.is_consecutive() && !self.offset.is_same_in_all_lanes()
    }

    /// About how many elements it touches.
    pub fn elements(&self, body: &Body) -> i64 {
        let (least, most) = self.offset.range(body.lanes.count);
        body.elements.min(most - least + 1)
    }
}

/// Those that the kernel's time depends on.
fn large_accesses(body: &Body) -> impl Iterator<Item = &Access> {
    body.accesses().filter(|access| 4 * access.elements(body) >= body.elements)
}

/// Builds a body again, with the lanes that suit its accesses.
pub fn with_best_lanes(usual: Body, build: impl Fn(Lanes) -> Option<Body>) -> Body {
    let widths = Vec::from_iter(large_accesses(&usual).map(|access| access.dtype.width()));
    // A store of two vectors would write half of each sector at a time.
    let is_wide =
        usual.stores.iter().any(|it| it.way != Way::OnceInRow && it.access.dtype.width() > 2)
            || (!widths.contains(&2) && widths.iter().any(|&width| width > 2));
    // In shared memory it would meet bank conflicts, which show in a kernel as light as a sum's.
    let has_wide_terms = usual.passes.iter().any(|pass| {
        usual.values[pass.terms].1.width() > 2 && pass.order.is_some_and(|order| order.sums > 1)
    });
    let body = (is_wide || has_wide_terms)
        .then(|| build(Lanes { count: 4, apart: 1 }))
        .flatten()
        .unwrap_or(usual);
    let keeps_vectors = body.elements == 1
        || body.row_length.is_some()
        || body.stores.iter().all(|store| store.access.is_aligned(body.lanes));
    (!keeps_vectors)
        .then(|| build(Lanes { apart: THREADS, ..body.lanes }))
        .flatten()
        .unwrap_or(body)
}

/// How many positions apart a transposed input has its consecutive elements.
fn crossed_length(body: &Body) -> Option<i64> {
    let crossing = large_accesses(body).filter(|access| access.is_scattered());
    let length = crossing.filter_map(|access| access.offset.period(1)).max()?;
    // With shorter rows, a warp takes several as it is.
    let is_long = length > VECTORS_IN_ROW * body.lanes.count;
    (is_long && length < body.elements && body.elements >= MIN_ELEMENTS_TO_TILE).then_some(length)
}

pub fn ceil_div(n: i64, divisor: i64) -> i64 {
    (n + divisor - 1) / divisor
}

/// The statements that a thread runs for each of its lanes, where the others take one for all.
fn per_lane_statements(body: &Body) -> i64 {
    let is_scattered = |load: &Statement| matches!(load, Statement::Load(it) if it.is_scattered());
    let is_per_lane = |statement: &&Statement| match statement {
        Statement::Divide { dividend, .. } => !dividend.is_same_in_all_lanes(),
        Statement::Guard { number, length, .. } => {
            number.shared_grain(*length, body.lanes.count).is_none()
        }
        Statement::Load(_) => is_scattered(statement),
        Statement::Index { load, .. } => is_scattered(&body.statements[*load]),
    };
    body.statements.iter().filter(is_per_lane).count() as i64
}

/// Whether the kernel would take longer than its ops do one by one, which move `bytes` for each element.
/// A statement for each lane costs about as much as a byte does.
pub fn is_slower_than(body: &Body, bytes: i64) -> bool {
    body.elements >= MIN_ELEMENTS_TO_WEIGH && per_lane_statements(body) >= bytes
}

/// A thread with few loads starts those of two tiles, so that enough are under way while it computes.
fn tiles_in_block(body: &Body) -> i64 {
    if body.loaded().count() <= MAX_LOADS_TO_DOUBLE && per_lane_statements(body) == 0 {
        2
    } else {
        1
    }
}

/// Whether a body that sums columns would leave much other work to a few multiprocessors.
pub fn has_too_few_blocks(body: &Body, columns: i64) -> bool {
    const MIN_COLUMNS: i64 = 512;
    body.nodes().len() > 1 && columns < MIN_COLUMNS && body.elements >= MIN_ELEMENTS_TO_WEIGH
}

/// Whether an op by itself is faster as this body than as aten's kernel.
pub fn pays_alone(body: &Body) -> bool {
    let is_narrow = |store: &Store| store.way == Way::EachLane && store.access.dtype.width() == 2;
    let has_short_rows = body.row_length.is_some_and(|length| length <= MAX_CHUNK);
    matches!(body.frame, Frame::Columns(_))
        || (body.elements >= MIN_ELEMENTS_TO_WEIGH
            && has_short_rows
            && body.stores.iter().any(is_narrow))
}

/// How many elements of a row a thread may hold.
fn most_held(body: &Body) -> i64 {
    let width = |load: &Access| {
        if load.offset.is_consecutive() && body.lanes.count > 1 { load.dtype.width() } else { 8 }
    };
    let bytes: i64 = body.loaded().filter(|load| !load.offset.is_of_row()).map(width).sum();
    1 << (MAX_HELD_BYTES / bytes.max(1)).clamp(USUAL_LANES.count, MAX_HELD).ilog2()
}

impl Shape {
    pub fn of(body: &Body) -> Self {
        match (&body.frame, body.row_length) {
            (_, None) => Self::pointwise(body),
            (Frame::Plain, Some(length)) => Self::of_rows(body, length),
            (Frame::Columns(order), Some(length)) => Self::of_columns(body, length, *order),
            (Frame::Attention(attention), _) => attention.shape(),
        }
    }

    /// There are few blocks, so each thread has as many loads under way as its registers allow.
    fn of_columns(body: &Body, length: i64, order: columns::Order) -> Self {
        let columns::Order { groups, inner, outer, sums, run } = order;
        let (lanes, loads) = (body.lanes.count, body.loaded().count().max(1) as i64);
        let (threads, across, most_loads) = if lanes == 1 { (256, 8, 128) } else { (512, 4, 16) };
        let batch = 1 << (most_loads / loads).clamp(sums.max(run), 32).ilog2();
        let most = if inner == 1 { outer } else { columns::MAX_GROUPS };
        Self {
            type_name: format!(
                "Columns<{threads}, {across}, {lanes}, {batch}, {most}, {inner}, {outer}, {sums}, {run}>"
            ),
            fields: vec![body.elements / length, length, groups],
            blocks: ceil_div(length, across * lanes),
            threads,
            resident_blocks: 1,
            ..Self::default()
        }
    }

    fn of_rows(body: &Body, length: i64) -> Self {
        let (rows, lanes) = (body.elements / length, body.lanes.count);
        let wanted =
            if body.elements < MIN_ELEMENTS_TO_WEIGH { HELD_OF_FEW_ROWS } else { most_held(body) };
        let least_team = ceil_div(MIN_TEAM_WIDTH.min(length), lanes);
        let team = (ceil_div(length, wanted).max(least_team) as u64).next_power_of_two() as i64;
        let team = team.min(MAX_TEAM);
        // Steps of four keep the kernels for a growing row few.
        let step = lanes.max(4);
        let held = (ceil_div(length, team * step) * step).min(MAX_CHUNK / team);
        let (threads, parts, is_held) = (team.max(THREADS), held / lanes, length <= team * held);
        Self {
            type_name: format!("Rows<{threads}, {team}, {parts}, {lanes}, {is_held}>"),
            fields: vec![rows, length],
            blocks: ceil_div(rows, threads / team),
            threads,
            ..Self::default()
        }
    }

    fn pointwise(body: &Body) -> Self {
        let (elements, Lanes { count: lanes, apart }) = (body.elements, body.lanes);
        let tiles_in_block = tiles_in_block(body);
        let shape = |type_name, fields, tiles, threads| {
            let blocks = ceil_div(tiles, tiles_in_block).max(tiles.min(BLOCKS_TO_FILL));
            Self { type_name, fields, tiles_in_block, blocks, threads, ..Self::default() }
        };
        let Some(length) = crossed_length(body).filter(|_| apart == 1) else {
            let name = if apart == 1 { "InOrder" } else { "Interleaved" };
            return shape(
                format!("{name}<{lanes}>"),
                vec![elements],
                ceil_div(elements, THREADS * lanes),
                THREADS,
            );
        };
        let (rows, across) = (ceil_div(elements, length), ceil_div(length, VECTORS_IN_ROW * lanes));
        let name = format!("AcrossRows<{lanes}, {VECTORS_IN_ROW}>");
        let tiles = across * ceil_div(rows, lanes * WARP / VECTORS_IN_ROW);
        shape(name, vec![elements, length, rows, across], tiles, lanes * WARP)
    }
}

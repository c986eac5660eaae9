//! The results, as JSON and as a table. xtask reads the JSON through this same file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::{Deserialize, Serialize};

// The groups whose many rows are summed up, not listed.
pub const SWEEP: &str = "sweep";
pub const DROP_IN_SEARCH: &str = "search among drop-ins";
pub const COPY_SEARCH: &str = "search among copies";
// The groups whose ratios are also given as one figure.
pub const PROGRAMS: &str = "programs";
pub const FUSED_PROGRAMS: &str = "programs under fuse";

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Timing {
    pub label: String,
    pub ms: f64,
    pub extra_gpu_bytes: u64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    pub group: String,
    pub name: String,
    pub ours: Timing,
    pub baseline: Timing,
    pub others: Vec<Timing>,
    pub floor_ms: Option<f64>,
    pub target: Option<f64>,
    /// The share of the floor to reach, for a case that has no target ratio.
    pub floor_target: Option<f64>,
    /// The most GPU memory to take, as a multiple of the baseline's.
    pub memory_target: Option<f64>,
    /// By how much our time may exceed a target of 1 or less, if not by the usual microsecond.
    pub allowance_ms: Option<f64>,
    /// A chart's series, and the place along it.
    pub point: Option<(String, f64)>,
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub machine: String,
    pub gpu_copy_gb_per_s: f64,
    #[serde(rename = "link_gb_per_s")]
    pub pcie_gb_per_s: f64,
    pub rows: Vec<Row>,
}

pub fn time(ms: f64) -> String {
    match ms {
        ..0.1 => format!("{:.1} us", ms * 1e3),
        ..10.0 => format!("{ms:.3} ms"),
        _ => format!("{ms:.1} ms"),
    }
}

/// Rounded down, so that a miss never prints as its target.
pub fn times(ratio: f64) -> String {
    format!("{:.2}x", (100.0 * ratio).floor() / 100.0)
}

impl Row {
    pub fn ratio(&self) -> f64 {
        self.baseline.ms / self.ours.ms
    }

    fn share_of_floor(&self) -> Option<f64> {
        self.floor_ms.map(|floor| floor / self.ours.ms)
    }

    /// A target of 1 or less is "no slower than", and has an allowance for noise.
    pub fn misses_target(&self) -> bool {
        let allowance =
            |target| if target <= 1.0 { self.allowance_ms.unwrap_or(1e-3) } else { 0.0 };
        let misses = |target| self.baseline.ms < target * (self.ours.ms - allowance(target));
        self.target.is_some_and(misses)
            || self.share_of_floor() < self.floor_target
            || self.misses_memory_target()
    }

    fn misses_memory_target(&self) -> bool {
        let (ours, baseline) = (self.ours.extra_gpu_bytes, self.baseline.extra_gpu_bytes);
        self.memory_target.is_some_and(|most| ours as f64 > most * baseline as f64)
    }

    fn cells(&self) -> [String; 8] {
        let mebibytes = |timing: &Timing| timing.extra_gpu_bytes as f64 / f64::from(1 << 20);
        let others: Vec<_> =
            self.others.iter().map(|other| format!("{} {}", other.label, time(other.ms))).collect();
        let verdict = if self.misses_target() { " MISSED" } else { "" };
        let percent = |share: f64| format!("{}%", (100.0 * share + 1e-9).floor());
        let target = (self.target.map(|ratio| format!("{ratio}x")))
            .or(self.floor_target.map(percent))
            .filter(|_| !self.misses_memory_target())
            .or(self.memory_target.map(|most| format!("{most}x the memory")));
        [
            self.name.clone(),
            time(self.ours.ms),
            format!("{} {}", self.baseline.label, time(self.baseline.ms)),
            times(self.ratio()),
            target.map(|target| target + verdict).unwrap_or_default(),
            self.share_of_floor().map(percent).unwrap_or_default(),
            format!("{:.0} / {:.0}", mebibytes(&self.ours), mebibytes(&self.baseline)),
            others.join(", "),
        ]
    }
}

pub fn markdown<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table
}

fn table<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Table {
    let header =
        ["Case", "Ours", "Baseline", "Ratio", "Target", "Of floor", "Extra GPU MiB", "Also"];
    markdown(header, rows.into_iter().map(Row::cells))
}

impl Report {
    /// A Markdown section for each group.
    pub fn tables(&self) -> String {
        let section = |rows: &[Row]| {
            let group = &rows[0].group;
            if [PROGRAMS, FUSED_PROGRAMS].contains(&group.as_str()) {
                let logs: f64 = rows.iter().map(|row| row.ratio().ln()).sum();
                let (table, mean) = (table(rows), (logs / rows.len() as f64).exp());
                return format!(
                    "### {group}\n\n{table}\n\nThe geometric mean is {}.\n",
                    times(mean)
                );
            }
            if ![SWEEP, DROP_IN_SEARCH, COPY_SEARCH].contains(&group.as_str()) {
                return format!("### {group}\n\n{}\n", table(rows));
            }
            let mut rows: Vec<_> = rows.iter().collect();
            rows.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
            let count = |test: fn(&Row) -> bool| rows.iter().filter(|row| test(row)).count();
            let (losses, misses) = (count(|row| row.ratio() < 0.95), count(Row::misses_target));
            format!(
                "### {group}\n\n{} cases, with a median ratio of {:.2}x: {} wins, {} ties (within 5%) and \
                 {losses} losses, of which {misses} miss the target. The slowest:\n\n{}\n",
                rows.len(),
                rows[rows.len() / 2].ratio(),
                count(|row| row.ratio() > 1.05),
                count(|row| (0.95..=1.05).contains(&row.ratio())),
                table(rows.iter().copied().take(losses.clamp(10, 30))),
            )
        };
        self.rows.chunk_by(|a, b| a.group == b.group).map(section).collect::<Vec<_>>().join("\n")
    }

    pub fn print(&self) {
        let (gpu, pcie) = (self.gpu_copy_gb_per_s, self.pcie_gb_per_s);
        println!("GPU copy {gpu:.0} GB/s, PCIe {pcie:.1} GB/s\n\n{}", self.tables());
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        fs::write(path, serde_json::to_string(self)?)
            .with_context(|| format!("writing {}", path.display()))
    }
}

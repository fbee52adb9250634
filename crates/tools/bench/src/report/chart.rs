//! The README's chart.

use std::fmt::Write;

use anyhow::Result;

use super::{Table, Unit};
use crate::subjects::Kind;

const KINDS: [Kind; 4] =
    [Kind::ZkRecipes, Kind::CuratorCache, Kind::TreeCache, Kind::ZookeeperCache];
const PANEL_HEIGHT: usize = 128;

/// One panel of bars for each row, with the shortest bar the best.
pub fn render_svg(table: &Table, rows: &[(&'static str, Unit)]) -> Result<String> {
    let height = 12 + rows.len() * PANEL_HEIGHT;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='{height}' role='img' \
         font-family='sans-serif' font-size='13'>\n<title>Caches of 100,000 nodes. Shorter is \
         better.</title>\n<rect width='640' height='{height}' fill='#fff'/>\n"
    );
    for (panel, &(row, unit)) in rows.iter().enumerate() {
        let top = 26 + panel * PANEL_HEIGHT;
        writeln!(svg, "<text x='12' y='{top}' font-weight='bold'>{row}</text>")?;
        let max_value = KINDS.iter().map(|&kind| table.median(row, kind)).fold(0.0, f64::max);
        for (bar, kind) in KINDS.into_iter().enumerate() {
            let value = table.median(row, kind);
            let y = top + 22 + bar * 22;
            let width = (380.0 * value / max_value).max(1.0);
            let colour = if kind == Kind::ZkRecipes { "#0b6bcb" } else { "#a8b0b9" };
            writeln!(svg, "<text x='172' y='{y}' text-anchor='end'>{}</text>", kind.name())?;
            writeln!(
                svg,
                "<rect x='180' y='{}' width='{width:.1}' height='16' fill='{colour}'/>",
                y - 13
            )?;
            writeln!(
                svg,
                "<text x='{:.1}' y='{y}'>{}</text>",
                186.0 + width,
                unit.format_value(value)
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}

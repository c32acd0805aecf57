//! The ratios as a bar chart in SVG, on a logarithmic scale.

use std::fmt;

use crate::harness::Outcome;

const ROW: usize = 24;
/// Where a ratio of 1 is, and how far a doubling goes.
const PAR: f64 = 300.0;
const DOUBLING: f64 = 70.0;

pub struct Chart<'a>(pub &'a [Outcome]);

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = self
            .0
            .iter()
            .flat_map(|outcome| outcome.tables.iter().map(move |table| (outcome, table)));
        let bars: Vec<_> = tables
            .filter_map(|(outcome, table)| Some((outcome.name, table.unit, table.ratio()?)))
            .collect();
        let bottom = (bars.len() + 2) * ROW;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{}" font-family="sans-serif" font-size="13">"#,
            bottom + ROW
        )?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        writeln!(
            f,
            r#"<text x="10" y="20" font-weight="bold">The best peer's cost over concrt's: to the right, concrt wins</text>"#
        )?;
        for ratio in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0f64] {
            let (x, color) =
                (PAR + DOUBLING * ratio.log2(), if ratio == 1.0 { "black" } else { "lightgray" });
            writeln!(
                f,
                r#"<path d="M{x} 36V{bottom}" stroke="{color}"/><text x="{x}" y="{}" text-anchor="middle">{ratio}×</text>"#,
                bottom + 16
            )?;
        }
        for (index, (name, unit, (peer, ratio))) in bars.into_iter().enumerate() {
            let (y, end) = ((index + 2) * ROW, PAR + DOUBLING * ratio.log2());
            let (left, width, color) =
                (end.min(PAR), (end - PAR).abs(), if ratio < 1.0 { "salmon" } else { "steelblue" });
            writeln!(f, r#"<text x="10" y="{}">{name}, {unit}</text>"#, y + 8)?;
            writeln!(
                f,
                r#"<rect x="{left:.0}" y="{}" width="{width:.0}" height="16" fill="{color}"/>"#,
                y - 5
            )?;
            writeln!(
                f,
                r#"<text x="{:.0}" y="{}">{ratio:.2}× {peer}</text>"#,
                end.max(PAR) + 6.0,
                y + 8
            )?;
        }
        writeln!(f, "</svg>")
    }
}

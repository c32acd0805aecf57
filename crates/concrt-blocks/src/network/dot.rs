//! A network in the language of Graphviz.

use std::fmt::{self, Display, Formatter, Write};

use super::stall::is_stuck;
use super::survey::{Survey, Surveyed};
use crate::core::Phase;

pub(super) struct Dot<'a>(pub(super) &'a Survey);

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph network {{")?;
        writeln!(f, "  rankdir=LR;")?;
        writeln!(f, "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"];")?;
        for (index, Surveyed { node, state }) in self.0.blocks.iter().enumerate() {
            let (status, color) = match &state.cause {
                Some(_) if state.phase == Phase::Canceled => ("canceled", "lightgray"),
                Some(cause) if cause.origin() == Some(node.name()) => ("FAILED", "salmon"),
                Some(_) => ("ended by a failure", "mistyrose"),
                None if is_stuck(state) => ("STUCK", "gold"),
                None if state.done => ("done", "lightgray"),
                None if state.phase == Phase::Open => ("open", "white"),
                None => ("closing", "white"),
            };
            let (name, pending, held) =
                (Text(node.name()), state.accounts.pending(), state.accounts.held());
            writeln!(
                f,
                "  b{index} [label=\"{name}\\npending {pending}, held {held}\\n{status}\", fillcolor={color}];"
            )?;
        }
        for edge in &self.0.edges {
            let style = if edge.isolated { " [style=dashed]" } else { "" };
            writeln!(
                f,
                "  b{} -> b{}{style};",
                self.0.position(&edge.source),
                self.0.position(&edge.target)
            )?;
        }
        writeln!(f, "}}")
    }
}

/// Text inside a quoted label, where Graphviz would read backslashes and entities.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            '&' => f.write_str("&amp;"),
            c if c.is_control() => write!(f, "\\{}", c.escape_default()),
            c => f.write_char(c),
        })
    }
}

//! A network in the language of Graphviz.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter, Write};

use super::stages::Stages;
use super::stall::is_stuck;
use super::survey::{Survey, Surveyed};
use crate::block::Phase;
use crate::observe::profile::{Load, address};

pub(super) struct Dot<'a> {
    survey: &'a Survey,
    stages: Stages,
    /// By address.
    loads: HashMap<usize, Load>,
}

impl<'a> Dot<'a> {
    pub(super) fn new(survey: &'a Survey, stages: Stages) -> Self {
        Self { survey, loads: stages.profile().loads(), stages }
    }
}

fn status(Surveyed { block, state }: &Surveyed) -> (&'static str, &'static str) {
    match &state.cause {
        Some(_) if state.phase == Phase::Canceled => ("canceled", "lightgray"),
        Some(cause) if cause.origin() == Some(block.name()) => ("FAILED", "salmon"),
        Some(_) => ("ended by a failure", "mistyrose"),
        None if is_stuck(state) => ("STUCK", "gold"),
        None if state.done => ("done", "lightgray"),
        None if state.phase == Phase::Open => ("open", "white"),
        None => ("closing", "white"),
    }
}

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { survey, stages, loads } = self;
        writeln!(f, "digraph network {{")?;
        writeln!(f, "  rankdir=LR;")?;
        writeln!(f, "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"];")?;
        for (index, stage) in stages.all.iter().enumerate() {
            let (block, mut color) = (survey.blocks.get(index), "white");
            write!(f, "  b{index} [label=\"{}", Text(stage.read().name()))?;
            if let Some(block @ Surveyed { state, .. }) = block {
                let (status, fill) = status(block);
                let (pending, held) = (state.accounts.pending(), state.shown().held());
                write!(f, "\\npending {pending}, held {held}\\n{status}")?;
                color = fill;
            }
            let load = loads.get(&address(&**stage));
            if let Some(Load { share, .. }) = load {
                write!(f, "\\nload {:.0}%", 100.0 * share)?;
            }
            match load.is_some_and(|load| load.is_bottleneck) {
                true => write!(f, "\\nBOTTLENECK\", color=firebrick, penwidth=3")?,
                false => write!(f, "\"")?,
            }
            writeln!(f, ", fillcolor={color}];")?;
        }
        let indices: HashMap<_, _> =
            stages.all.iter().map(|stage| address(&**stage)).zip(0..).collect();
        for (index, ends) in stages.edges.iter().enumerate() {
            let style = match survey.edges.get(index) {
                Some(link) if link.isolated => " [style=dashed]",
                Some(_) => "",
                None => " [style=dotted]",
            };
            let [source, target]: [usize; 2] = ends.map(|end| indices[&end]);
            writeln!(f, "  b{source} -> b{target}{style};")?;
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

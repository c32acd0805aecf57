//! Prints the first run of each shape, and adds up the later ones.

use std::sync::Arc;

use super::console::Console;
use crate::block::Role;
use crate::observe::profile::{Profile, Reading, Table};

/// A program that puts a request's number into a name has a new shape for each.
const MOST_SHAPES: usize = 32;
const MOST_ROWS: usize = 100;

type Stage = (Arc<str>, Role, usize);

fn stage(reading: &Reading) -> Stage {
    (reading.name.clone(), reading.role, reading.width)
}

/// The indices of its readings, in an order that does not depend on who was linked first.
fn by_name(profile: &Profile) -> Vec<usize> {
    let mut indices: Vec<usize> = (0..profile.readings.len()).collect();
    indices.sort_by_cached_key(|&index| stage(&profile.readings[index].0));
    indices
}

#[derive(Default)]
pub(super) struct Shapes {
    /// Each with the sum of its runs after the first, whose rows are out of date.
    seen: Vec<(Vec<Stage>, Option<Profile>)>,
    /// The runs of shapes beyond those.
    left_out: u64,
}

fn print(profile: &Profile, console: &mut Console) {
    console.print(&Table { profile, most_rows: MOST_ROWS }.to_string());
}

impl Shapes {
    pub(super) fn add(&mut self, run: Profile, console: &mut Console) {
        let order = by_name(&run);
        let shape: Vec<_> = order.iter().map(|&index| stage(&run.readings[index].0)).collect();
        let is_full = self.seen.len() == MOST_SHAPES;
        match self.seen.iter_mut().find(|(seen, _)| *seen == shape).map(|(_, sum)| sum) {
            Some(Some(sum)) => {
                for (own, other) in by_name(sum).into_iter().zip(order) {
                    sum.readings[own].0.add(&run.readings[other].0);
                }
                (sum.elapsed, sum.runs) = (sum.elapsed + run.elapsed, sum.runs + 1);
            }
            Some(none) => *none = Some(run),
            None if is_full => self.left_out += 1,
            None => {
                print(&run, console);
                self.seen.push((shape, None));
            }
        }
    }

    pub(super) fn finish(&mut self, console: &mut Console) {
        for sum in self.seen.iter_mut().filter_map(|(_, sum)| sum.take()) {
            print(&Profile::of(sum.readings, sum.elapsed, sum.runs), console);
        }
        if let left_out @ 1.. = std::mem::take(&mut self.left_out) {
            console.print(&format!(
                "concrt: {left_out} more runs are not shown, since {MOST_SHAPES} others had \
                 different stages or names"
            ));
        }
    }
}

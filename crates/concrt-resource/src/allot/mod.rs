//! Divides a machine among claims: first how many cores each gets, then which.

mod count;
mod place;

use crate::{Claim, Cpu, Topology};

/// Divides at most `budget` CPUs of `topology` among `claims`, and returns the CPUs of each.
///
/// - Minimums always hold, up to the whole budget. CPUs are shared only if the minimums need it.
/// - The rest goes by priority, then in proportion to demand. What nobody demands goes to whoever
///   is below its maximum.
/// - A claim keeps what it has in `previous` (an earlier result, or empty) as far as it can. Its
///   new CPUs are packed onto few nodes, on whole cores before SMT siblings, fast kinds first.
///
/// ```
/// use concrt_resource::{Claim, Topology, allot};
///
/// let claims = [Claim::new().with_demand(6), Claim::new().with_demand(2)];
/// let shares = allot(&Topology::flat(0..4)?, 4, &claims, &[]);
/// assert_eq!((shares[0].len(), shares[1].len()), (3, 1));
/// # Ok::<(), concrt_resource::Error>(())
/// ```
pub fn allot(
    topology: &Topology,
    budget: usize,
    claims: &[Claim],
    previous: &[Vec<Cpu>],
) -> Vec<Vec<Cpu>> {
    let budget = budget.clamp(1, topology.cpus().len());
    let counts = count::divide(budget, claims);
    if counts.iter().sum::<usize>() <= budget {
        return place::exclusive(topology, claims, &counts, previous);
    }
    // The minimums overlap. Dealing the budget round and round spreads the sharing evenly.
    let usable = place::exclusive(topology, &[Claim::new()], &[budget], &[]).remove(0);
    let mut deck = usable.into_iter().cycle();
    counts.iter().map(|&count| deck.by_ref().take(count).collect()).collect()
}

//! How many cores each claim gets.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Claim;

/// The total exceeds `budget` only if the minimums do.
pub(super) fn divide(budget: usize, claims: &[Claim]) -> Vec<usize> {
    let mut counts: Vec<usize> = claims.iter().map(|claim| claim.min().min(budget)).collect();
    for wanted in [Claim::demand, Claim::max] {
        let rest = budget.saturating_sub(counts.iter().sum());
        deal(rest, claims, &mut counts, wanted, budget);
    }
    counts
}

/// Deals `rest` cores one by one to the highest bidder that has fewer than it wants.
///
/// The bid is Sainte-Laguë's quotient, want / (2 × held + 1). It makes shares proportional, and a
/// change in one want moves cores only to or from that claim.
fn deal(
    rest: usize,
    claims: &[Claim],
    counts: &mut [usize],
    wanted: impl Fn(&Claim) -> usize,
    budget: usize,
) {
    let bid = |index: usize, held: usize| {
        let claim = &claims[index];
        // A claim with no limit wants the machine, rather than infinitely more than the others.
        let want = match wanted(claim) {
            usize::MAX => budget,
            want => want,
        };
        let quotient = ((want as u128) << 32) / (2 * held as u128 + 1);
        (held < want).then_some((claim.priority(), quotient, Reverse(index)))
    };
    let mut bids: BinaryHeap<_> =
        counts.iter().enumerate().filter_map(|(index, &held)| bid(index, held)).collect();
    for _ in 0..rest {
        let Some((_, _, Reverse(winner))) = bids.pop() else { break };
        counts[winner] += 1;
        bids.extend(bid(winner, counts[winner]));
    }
}

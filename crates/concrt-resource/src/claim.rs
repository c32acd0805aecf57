//! What one client asks of the machine.

/// A request for cores. A "core" here is what the OS schedules on: a hardware thread.
///
/// ```
/// let claim = concrt_resource::Claim::new().with_min(2).with_max(4);
/// assert_eq!((claim.min(), claim.max()), (2, 4));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Claim {
    min: usize,
    max: usize,
    priority: i32,
    demand: usize,
}

impl Claim {
    /// Creates a claim for at least one core and as many as there are, at priority 0.
    pub fn new() -> Self {
        Self { min: 1, max: usize::MAX, priority: 0, demand: usize::MAX }
    }

    /// Sets how many cores the claim gets whatever others ask for, up to the whole core budget. If
    /// necessary, they are shared.
    pub fn with_min(self, min: usize) -> Self {
        Self { min, ..self }
    }

    /// Sets the most cores that the claim can use. A maximum below the minimum counts as the
    /// minimum.
    pub fn with_max(self, max: usize) -> Self {
        Self { max, ..self }
    }

    /// Sets the priority. Beyond the minimums, a higher priority has its demand met first.
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets how many cores the client could keep busy at present.
    pub fn with_demand(self, demand: usize) -> Self {
        Self { demand, ..self }
    }

    /// Copies the demand of `other` as it was set, without limiting it to the maximum of `other`.
    pub(crate) fn with_demand_of(self, other: &Self) -> Self {
        self.with_demand(other.demand)
    }

    /// How many cores the claim always gets, if the core budget has that many.
    pub fn min(&self) -> usize {
        self.min
    }

    /// The most cores that the claim gets.
    pub fn max(&self) -> usize {
        self.max.max(self.min)
    }

    /// The claim's priority. Higher priorities are served first.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// How many cores the client could keep busy at present, up to the claim's maximum.
    pub fn demand(&self) -> usize {
        self.demand.min(self.max())
    }
}

impl Default for Claim {
    fn default() -> Self {
        Self::new()
    }
}

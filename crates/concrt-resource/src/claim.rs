//! What one party asks of the machine.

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
    /// At least one core, as many as there are, at priority 0.
    pub fn new() -> Self {
        Self { min: 1, max: usize::MAX, priority: 0, demand: usize::MAX }
    }

    /// Sets the cores that it gets whatever others ask, shared if they must be.
    pub fn with_min(self, min: usize) -> Self {
        Self { min, ..self }
    }

    /// Sets the most cores that it can use. A maximum below the minimum counts as the minimum.
    pub fn with_max(self, max: usize) -> Self {
        Self { max, ..self }
    }

    /// Sets the priority. Beyond the minimums, a higher priority has its demand met first.
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets how many cores it could keep busy now.
    pub fn with_demand(self, demand: usize) -> Self {
        Self { demand, ..self }
    }

    /// Takes the demand as it was given, which may be above the other's maximum.
    pub(crate) fn with_demand_of(self, other: &Self) -> Self {
        self.with_demand(other.demand)
    }

    /// The cores that it always gets.
    pub fn min(&self) -> usize {
        self.min
    }

    /// The most cores that it gets.
    pub fn max(&self) -> usize {
        self.max.max(self.min)
    }

    /// Its rank among the claims.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// How many cores it could keep busy now, up to its maximum.
    pub fn demand(&self) -> usize {
        self.demand.min(self.max())
    }
}

impl Default for Claim {
    fn default() -> Self {
        Self::new()
    }
}

//! Noticing a cancellation inside loops whose time can far outgrow their operands.

use sardonyx_cpu::Cancel;

/// Looks for a cancellation about once per millisecond of work. A kernel that it stops may simply return,
/// since the runner checks again and discards the outputs.
#[derive(Default)]
pub struct CancelCheck {
    spent: usize,
    has_ended: bool,
}

impl CancelCheck {
    /// Whether to go on and do about `operations` more.
    #[inline]
    pub fn allows(&mut self, operations: usize) -> bool {
        const BETWEEN_CHECKS: usize = 1 << 18;
        self.spent = self.spent.saturating_add(operations.max(1));
        if self.spent >= BETWEEN_CHECKS && !self.has_ended {
            (self.spent, self.has_ended) = (0, Cancel::requested());
        }
        !self.has_ended
    }

    /// `items`, which each take about `operations`, until there is a cancellation.
    #[inline]
    pub fn during<I: IntoIterator>(&mut self, operations: usize, items: I) -> impl Iterator<Item = I::Item> {
        items.into_iter().take_while(move |_| self.allows(operations))
    }
}

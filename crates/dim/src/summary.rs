//! What every expression node caches about the tree below it.

/// The most nodes in a valid expression, counted as a tree.
const MAX_SIZE: u32 = 2000;
/// The deepest nesting in a valid expression; it bounds every recursion over one.
pub(crate) const MAX_DEPTH: u32 = 96;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    /// The same on every machine and in every run, because it takes part in ordering terms.
    pub hash: u64,
    pub size: u32,
    pub depth: u32,
    pub epoch: u32,
    /// Built only from sizes and moderate numbers, and so taken to stay within ±2⁶².
    pub moderate: bool,
}

impl Summary {
    /// A node without children; `tag` tells the kinds of node apart.
    pub fn leaf(tag: u8) -> Self {
        Self { hash: u64::from(tag), size: 1, depth: 0, epoch: 0, moderate: true }
    }

    pub fn with_number(self, number: i128) -> Self {
        let moderate = self.moderate && is_moderate(number);
        Self { hash: mix(mix(self.hash, number as u64), (number >> 64) as u64), moderate, ..self }
    }

    pub fn with_child(self, child: Self) -> Self {
        Self {
            hash: mix(self.hash, child.hash),
            size: self.size.saturating_add(child.size),
            depth: self.depth.max(child.depth + 1),
            epoch: self.epoch.max(child.epoch),
            moderate: self.moderate && child.moderate,
        }
    }

    pub fn is_too_large(self) -> bool {
        self.size > MAX_SIZE || self.depth > MAX_DEPTH
    }
}

pub(crate) fn is_moderate(number: i128) -> bool {
    number.unsigned_abs() <= 1 << 32
}

pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

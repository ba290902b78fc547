//! The types that each version of a standard operator takes and gives.

use std::collections::HashMap;
use std::sync::LazyLock;

use sardonyx_ir::Descriptor;

/// For each formal input and each formal output, the set of its types. Bit 0 stands for any sequence or optional, and
/// the others for tensors by the code of their elements.
pub struct Signature([Vec<u64>; 2]);

/// `tests/signatures.py` writes the table. A row has words such as `13:c02,80>c02`, in hexadecimal after the opset.
fn table() -> &'static HashMap<&'static str, &'static str> {
    static TABLE: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        include_str!("signatures.txt").lines().filter_map(|line| line.split_once(' ')).collect()
    });
    &TABLE
}

impl Signature {
    /// The signature in `opset`; `None` if the operator does not exist there, or is deprecated.
    pub fn of(op_type: &str, opset: u32) -> Option<Self> {
        let versions = table().get(op_type)?.split(' ').filter_map(|word| word.split_once(':'));
        let (_, sets) =
            versions.take_while(|(since, _)| since.parse().is_ok_and(|since: u32| since <= opset)).last()?;
        let parse = |sets: &str| {
            sets.split_terminator(',').filter_map(|set| u64::from_str_radix(set, 16).ok()).collect()
        };
        sets.split_once('>').map(|(inputs, outputs)| Self([parse(inputs), parse(outputs)]))
    }

    pub fn is_published(op_type: &str) -> bool {
        table().contains_key(op_type)
    }

    /// The number of formal inputs (side 0) or outputs (side 1).
    pub fn count(&self, side: usize) -> usize {
        self.0[side].len()
    }

    /// Whether a value may stand at `position`. The last formal one stands for any after it.
    pub fn admits(&self, side: usize, position: usize, value: &Descriptor) -> bool {
        let bit = match value {
            Descriptor::Sequence(_) | Descriptor::Optional(_) => Some(0),
            other => other.dtype().map(|dtype| dtype.code()),
        };
        let set = self.0[side].get(position).or(self.0[side].last());
        bit.zip(set).is_none_or(|(bit, set)| set >> bit & 1 == 1)
    }
}

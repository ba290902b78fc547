//! Naming, in the cache of packed weights, the kernel that they were packed for.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use sardonyx_target::InstructionSet;
use sardonyx_tensor::{Reader, Stored, Writer};

use crate::cpu::{BYTE_DOTS, Cpu};
use crate::gemm::microkernel::{Declared, Microkernel};

/// The same in every program that is built from this source, unlike an address or a place in the inventory.
fn name(set: InstructionSet, own: &Microkernel) -> u64 {
    let description = (set, own.set, own.sums as u8, own.tile(), own.panel_width(), own.prefer.is_some());
    BuildHasherDefault::<DefaultHasher>::default().hash_one(description)
}

/// The tuning is left out: a product takes that from the kernel that it is called on.
impl Stored for Cpu {
    fn write(&self, to: &mut Writer) {
        to.fields.extend(name(self.set(), self.microkernel()).to_ne_bytes());
    }

    fn read(from: &mut Reader) -> Option<Self> {
        let wanted = u64::read(from)?;
        let microkernels = inventory::iter::<Declared>.into_iter().map(|declared| declared.0);
        let mut all =
            microkernels.flat_map(|own| BYTE_DOTS.iter().chain([&own.set]).map(move |&set| (set, own)));
        all.find(|&(set, own)| name(set, own) == wanted).and_then(|(set, own)| Self::detect(set, own))
    }
}

//! Families of kernels: one source, with a member for each instruction set or for each microkernel.

use once_cell::race::OnceBox;
use sardonyx_cpu::Lock;
use sardonyx_target::{Attributes, InstructionSet, KernelId, Target};

use crate::cpu::{COMPILED, Cpu, base, selector};
use crate::gemm::microkernel::{Microkernel, Sums};

/// What the members of a family differ in.
#[derive(Clone, Copy)]
pub(crate) enum Members {
    /// The microkernel, among those that make such sums.
    Microkernels(Sums),
    /// The instruction set: the usual ones and these extended ones. With the rows and the vectors that it keeps in
    /// registers for so many lanes, if it is tiled.
    Sets(&'static [InstructionSet], Option<fn(usize) -> (usize, usize)>),
}

impl Members {
    pub const PLAIN: Self = Self::Sets(&[], None);
}

pub(crate) struct Family {
    pub name: &'static str,
    pub types: &'static [&'static str],
    pub members: Members,
    pub scratch: bool,
    /// Runs the kernel on a small fixed problem.
    pub probe: fn(Cpu) -> Vec<f32>,
    /// The members that run here, once they are in the registry.
    pub usable: OnceBox<Vec<(Cpu, KernelId)>>,
    pub registering: OnceBox<Lock<()>>,
}

impl Family {
    /// The members in this build, a portable one first, each with its processor if it can run here.
    pub fn candidates(&self) -> Vec<(Attributes, Option<Cpu>)> {
        let member = |set, microkernel, tile, selector| {
            let attributes = Attributes::new(set, self.types, tile, self.scratch, selector);
            (attributes, Cpu::detect(set, microkernel))
        };
        match self.members {
            Members::Microkernels(sums) => {
                let tile =
                    |(rows, lanes): (usize, usize)| (rows, if sums == Sums::F64 { lanes / 2 } else { lanes });
                let of =
                    |own: &'static Microkernel| member(own.set, own, Some(tile(own.tile())), own.selector());
                Microkernel::all(sums).into_iter().map(of).collect()
            }
            Members::Sets(extensions, tile) => {
                let of = |&set: &InstructionSet| {
                    let own = Microkernel::usual(base(set));
                    let tile =
                        tile.map(|tile| tile(own.lanes)).map(|(rows, vectors)| (rows, vectors * own.lanes));
                    member(set, own, tile, selector(set))
                };
                COMPILED
                    .iter()
                    .chain(extensions.iter().filter(|&&set| COMPILED.contains(&base(set))))
                    .map(of)
                    .collect()
            }
        }
    }

    /// The members that run here. The first call enters all members in the registry.
    pub fn usable(&self) -> &[(Cpu, KernelId)] {
        self.usable.get().unwrap_or_else(|| {
            let _one_at_a_time = self.registering.get_or_init(Box::default).lock();
            self.usable.get_or_init(|| Box::new(self.register()))
        })
    }

    fn register(&self) -> Vec<(Cpu, KernelId)> {
        let mut candidates = self.candidates();
        let portable = candidates[0].1.expect("portable code runs anywhere");
        // No emulator runs AVX-512 or AVX-VNNI, so these kernels must earn trust where they are used.
        let is_doubted = |set| base(set) == InstructionSet::Avx512 || set == InstructionSet::AvxVnni;
        for (_, cpu) in &mut candidates {
            cpu.take_if(|cpu| is_doubted(cpu.set()) && !self.agree(*cpu, portable));
        }
        let runnable = candidates.iter().filter(|(_, cpu)| cpu.is_some());
        let chosen =
            Target::host(1).choose(runnable, |(attributes, _)| &attributes.selector).and_then(|own| own.1);
        let enter = |(attributes, cpu): (Attributes, Option<Cpu>)| {
            let shape = attributes.tile.map_or(String::new(), |(rows, columns)| format!("_{rows}x{columns}"));
            let name = format!("{}{shape}_{}", self.name, attributes.instruction_set.name());
            cpu.zip(Some(KernelId::register(&name, attributes, cpu == chosen)))
        };
        candidates.into_iter().filter_map(enter).collect()
    }

    /// The best member for a target, with the target's tuning.
    pub fn choose(&self, target: &Target) -> Cpu {
        let best = target.choose(self.usable().iter(), |(_, id)| &id.attributes().selector);
        let mut cpu = best.unwrap_or(&self.usable()[0]).0;
        cpu.tuning = target.tuning();
        cpu
    }

    pub fn agree(&self, cpu: Cpu, reference: Cpu) -> bool {
        let (ours, theirs) = ((self.probe)(cpu), (self.probe)(reference));
        ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= 1e-4 * (1.0 + b.abs()))
    }
}

/// Fixed, irregular values between −1 and 1, for probes.
pub(crate) fn probe_values(len: usize) -> Vec<f32> {
    (1..=len as u32).map(|i| i.wrapping_mul(i ^ 0x9e37_79b9) as i32 as f32 / i32::MAX as f32).collect()
}

/// Declares the handle of a family of kernels. The type must have a method `probe(self) -> Vec<f32>`.
macro_rules! kernel {
    ($(#[$doc:meta])* $handle:ident: $name:literal, $types:expr, $members:expr, scratch: $scratch:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $handle {
            pub(crate) cpu: $crate::cpu::Cpu,
        }

        impl $handle {
            fn family() -> &'static $crate::family::Family {
                static FAMILY: $crate::family::Family = $crate::family::Family {
                    name: $name,
                    types: &$types,
                    members: $members,
                    scratch: $scratch,
                    probe: |cpu| $handle { cpu }.probe(),
                    usable: once_cell::race::OnceBox::new(),
                    registering: once_cell::race::OnceBox::new(),
                };
                &FAMILY
            }

            /// The best kernel for a target, with its tuning.
            pub fn select(target: &sardonyx_target::Target) -> Self {
                Self { cpu: Self::family().choose(target) }
            }

            /// Every kernel that this processor can run.
            pub fn supported() -> impl Iterator<Item = Self> {
                Self::family().usable().iter().map(|&(cpu, _)| Self { cpu })
            }

            /// Its entry in the registry.
            pub fn id(self) -> sardonyx_target::KernelId {
                let member = Self::family().usable().iter().find(|member| member.0 == self.cpu);
                member.expect("handles are made from members").1
            }
        }

        inventory::submit!(sardonyx_target::Registration(|| _ = $handle::family().usable()));

        #[cfg(test)]
        impl $crate::tests::Handle for $handle {
            fn cpu(&mut self) -> &mut $crate::cpu::Cpu {
                &mut self.cpu
            }
        }

        #[test]
        fn every_member_passes_the_self_check() {
            $crate::tests::check_family($handle::family());
        }
    };
}
pub(crate) use kernel;

//! Decodes Arm's main ID register, which only the operating system can read.

use super::{Architecture, FeatureSet, Microarchitecture, Processor, Vendor, sysfs::Sysfs};

/// What the system tells of who made a core, and which it is.
#[derive(Default)]
pub(crate) struct ArmIdentity {
    vendor: Option<Vendor>,
    register: Option<u32>,
}

impl ArmIdentity {
    pub const APPLE: Self = Self { vendor: Some(Vendor::Apple), register: None };

    pub fn from_sysfs(sysfs: Sysfs) -> Self {
        let register = sysfs("cpu0/regs/identification/midr_el1")
            .and_then(|text| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok())
            .map(|midr| midr as u32);
        Self { vendor: register.and_then(|midr| implementer(midr >> 24)), register }
    }

    pub fn describe(self, features: FeatureSet) -> Processor {
        let Self { vendor, register } = self;
        let part = register.map(|midr| (midr >> 4) & 0xfff);
        Processor {
            architecture: Some(Architecture::Aarch64),
            vendor,
            model: part,
            stepping: register.map(|midr| (midr >> 16) & 0xf0 | midr & 0xf),
            microarchitecture: part.filter(|_| vendor == Some(Vendor::Arm)).and_then(arm_core),
            features,
            ..Processor::default()
        }
    }
}

fn implementer(code: u32) -> Option<Vendor> {
    Some(match code {
        0x41 => Vendor::Arm,
        0x46 => Vendor::Fujitsu,
        0x48 => Vendor::HiSilicon,
        0x4e => Vendor::Nvidia,
        0x51 => Vendor::Qualcomm,
        0x61 => Vendor::Apple,
        0xc0 => Vendor::Ampere,
        _ => return None,
    })
}

fn arm_core(part: u32) -> Option<Microarchitecture> {
    use Microarchitecture::*;
    Some(match part {
        0xd03 => CortexA53,
        0xd05 => CortexA55,
        0xd07 => CortexA57,
        0xd08 => CortexA72,
        0xd0b => CortexA76,
        0xd41 => CortexA78,
        0xd0c => NeoverseN1,
        0xd49 => NeoverseN2,
        0xd40 => NeoverseV1,
        0xd4f => NeoverseV2,
        0xd8e => NeoverseN3,
        0xd84 => NeoverseV3,
        _ => return None,
    })
}

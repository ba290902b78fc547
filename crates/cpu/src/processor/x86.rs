//! Decodes the `cpuid` instruction.

use super::{Architecture, Feature, FeatureSet, Microarchitecture, Processor, Vendor};

/// Gives EAX, EBX, ECX and EDX for a leaf and a subleaf.
pub(super) type Cpuid<'a> = &'a dyn Fn(u32, u32) -> [u32; 4];

const EXTENDED: u32 = 0x8000_0000;

/// Describes a processor from its `cpuid` leaves and the registers that the system saves (XCR0).
pub(super) fn describe(raw: Cpuid, xcr0: u64) -> Processor {
    // Past the last leaf of a range, Intel processors repeat another leaf instead of giving zeros.
    let (last_basic, last_extended) = (raw(0, 0)[0], raw(EXTENDED, 0)[0]);
    let cpuid = |leaf, subleaf| {
        let last = if leaf < EXTENDED { last_basic } else { last_extended };
        if leaf <= last { raw(leaf, subleaf) } else { [0; 4] }
    };

    let [_, ebx, ecx, edx] = cpuid(0, 0);
    let vendor = match [ebx, edx, ecx].map(u32::to_le_bytes).as_flattened() {
        b"GenuineIntel" => Some(Vendor::Intel),
        b"AuthenticAMD" => Some(Vendor::Amd),
        b"HygonGenuine" => Some(Vendor::Hygon),
        _ => None,
    };
    let signature = cpuid(1, 0)[0];
    let base_family = field(signature, 8, 4);
    let family = base_family + if base_family == 15 { field(signature, 20, 8) } else { 0 };
    let model = field(signature, 4, 4) + if family >= 6 { field(signature, 16, 4) << 4 } else { 0 };
    let stepping = field(signature, 0, 4);

    let mut processor = Processor {
        architecture: Some(Architecture::X86_64),
        vendor,
        family: Some(family),
        model: Some(model),
        stepping: Some(stepping),
        microarchitecture: match vendor {
            Some(Vendor::Intel) if family == 6 => intel_core(model, stepping),
            Some(Vendor::Amd) => amd_core(family, model),
            _ => None,
        },
        features: features(&cpuid, xcr0),
        ..Processor::default()
    };
    let cache_leaf = if matches!(vendor, Some(Vendor::Amd | Vendor::Hygon)) { EXTENDED + 0x1d } else { 4 };
    add_caches(&mut processor, &cpuid, cache_leaf);
    processor
}

fn field(register: u32, first_bit: u32, bits: u32) -> u32 {
    (register >> first_bit) & ((1 << bits) - 1)
}

fn features(cpuid: Cpuid, xcr0: u64) -> FeatureSet {
    let bit = |register, bit| field(register, bit, 1) == 1;
    let [_, _, ecx1, edx1] = cpuid(1, 0);
    let [last_subleaf, ebx7, ecx7, edx7] = cpuid(7, 0);
    let eax7_1 = if last_subleaf >= 1 { cpuid(7, 1)[0] } else { 0 };
    // Wide registers are usable only if the operating system saves them.
    let avx = bit(ecx1, 28) && xcr0 & 0x06 == 0x06;
    let avx512 = avx && bit(ebx7, 16) && xcr0 & 0xe0 == 0xe0;
    let features = [
        (Feature::Sse2, bit(edx1, 26)),
        (Feature::Sse41, bit(ecx1, 19)),
        (Feature::Sse42, bit(ecx1, 20)),
        (Feature::Avx, avx),
        (Feature::Fma, avx && bit(ecx1, 12)),
        (Feature::F16c, avx && bit(ecx1, 29)),
        (Feature::Avx2, avx && bit(ebx7, 5)),
        (Feature::AvxVnni, avx && bit(eax7_1, 4)),
        (Feature::Avx512F, avx512),
        (Feature::Avx512Dq, avx512 && bit(ebx7, 17)),
        (Feature::Avx512Bw, avx512 && bit(ebx7, 30)),
        (Feature::Avx512Vl, avx512 && bit(ebx7, 31)),
        (Feature::Avx512Vnni, avx512 && bit(ecx7, 11)),
        (Feature::AmxInt8, bit(edx7, 24) && bit(edx7, 25) && xcr0 & 0x6_0000 == 0x6_0000),
    ];
    features.into_iter().filter_map(|(feature, present)| present.then_some(feature)).collect()
}

/// Both vendors list one cache per subleaf, in the same layout.
fn add_caches(processor: &mut Processor, cpuid: Cpuid, leaf: u32) {
    const END: u32 = 0;
    const INSTRUCTIONS: u32 = 2;
    for subleaf in 0..16 {
        let [eax, ebx, sets, _] = cpuid(leaf, subleaf);
        match field(eax, 0, 5) {
            END => break,
            INSTRUCTIONS => {}
            _ => {
                let [line, partitions, ways, sets] =
                    [field(ebx, 0, 12), field(ebx, 12, 10), field(ebx, 22, 10), sets].map(|n| n as usize + 1);
                let bytes = (line * partitions * ways).checked_mul(sets).unwrap_or(0);
                processor.set_cache(field(eax, 5, 3) as usize, bytes, line);
            }
        }
    }
}

fn intel_core(model: u32, stepping: u32) -> Option<Microarchitecture> {
    use Microarchitecture::*;
    Some(match model {
        0x1a | 0x1e | 0x1f | 0x2e | 0x25 | 0x2c | 0x2f => Nehalem,
        0x2a | 0x2d => SandyBridge,
        0x3a | 0x3e => IvyBridge,
        0x3c | 0x3f | 0x45 | 0x46 => Haswell,
        0x3d | 0x47 | 0x4f | 0x56 => Broadwell,
        0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 => Skylake,
        0x55 if stepping >= 10 => CooperLake,
        0x55 if stepping >= 5 => CascadeLake,
        0x55 => SkylakeServer,
        0x6a | 0x6c | 0x7d | 0x7e => IceLake,
        0x8c | 0x8d => TigerLake,
        0x97 | 0x9a => AlderLake,
        0xb7 | 0xba | 0xbf => RaptorLake,
        0xaa | 0xac => MeteorLake,
        0xb5 | 0xc5 | 0xc6 => ArrowLake,
        0xbd => LunarLake,
        0xcc | 0xe5 => PantherLake,
        0x8f => SapphireRapids,
        0xcf => EmeraldRapids,
        0xad | 0xae => GraniteRapids,
        _ => return None,
    })
}

fn amd_core(family: u32, model: u32) -> Option<Microarchitecture> {
    use Microarchitecture::*;
    Some(match (family, model) {
        (0x17, 0x00..=0x2f | 0x50..=0x5f) => Zen,
        (0x17, 0x30..=0x4f | 0x60..=0x7f | 0x90..=0xaf) => Zen2,
        (0x19, 0x00..=0x0f | 0x20..=0x5f) => Zen3,
        (0x19, 0x10..=0x1f | 0x60..=0xaf) => Zen4,
        (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => Zen5,
        (0x1a, 0x50..=0x5f | 0x80..=0xaf | 0xc0..=0xcf | 0xd8..=0xef) => Zen6,
        _ => return None,
    })
}

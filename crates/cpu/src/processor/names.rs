//! The vocabularies of the descriptor. Each value has a lower-case name that parses back.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A name that is not in the vocabulary it was parsed for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {vocabulary} `{name}`")]
pub struct UnknownName {
    vocabulary: &'static str,
    name: String,
}

macro_rules! vocabulary {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            /// Every value, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The lower-case name, which parses back.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = UnknownName;

            fn from_str(name: &str) -> Result<Self, UnknownName> {
                let found = Self::ALL.iter().copied().find(|value| value.name() == name);
                found.ok_or_else(|| UnknownName { vocabulary: $what, name: name.to_owned() })
            }
        }
    };
}

vocabulary! {
    /// An instruction-set extension. Its position here is its stable bit number, so only append.
    Feature, "feature" {
        Sse2 = "sse2",
        Sse41 = "sse41",
        Sse42 = "sse42",
        Avx = "avx",
        Fma = "fma",
        Avx2 = "avx2",
        Avx512F = "avx512f",
        Avx512Bw = "avx512bw",
        Avx512Vl = "avx512vl",
        Neon = "neon",
        DotProduct = "dotproduct",
        Sve = "sve",
        Sve2 = "sve2",
        F16c = "f16c",
        Avx512Vnni = "avx512vnni",
        AvxVnni = "avxvnni",
        Avx512Dq = "avx512dq",
        I8mm = "i8mm",
        AmxInt8 = "amxint8",
    }
}

vocabulary! {
    /// The base instruction set.
    Architecture, "architecture" {
        X86_64 = "x86_64",
        Aarch64 = "aarch64",
    }
}

vocabulary! {
    /// Who designed the core.
    Vendor, "vendor" {
        Intel = "intel",
        Amd = "amd",
        Hygon = "hygon",
        Arm = "arm",
        Apple = "apple",
        Ampere = "ampere",
        Fujitsu = "fujitsu",
        HiSilicon = "hisilicon",
        Nvidia = "nvidia",
        Qualcomm = "qualcomm",
    }
}

vocabulary! {
    /// The design of the core. Refreshes that run code alike share a value.
    Microarchitecture, "microarchitecture" {
        Nehalem = "nehalem",
        SandyBridge = "sandybridge",
        IvyBridge = "ivybridge",
        Haswell = "haswell",
        Broadwell = "broadwell",
        Skylake = "skylake",
        SkylakeServer = "skylake_server",
        CascadeLake = "cascadelake",
        CooperLake = "cooperlake",
        IceLake = "icelake",
        TigerLake = "tigerlake",
        AlderLake = "alderlake",
        RaptorLake = "raptorlake",
        MeteorLake = "meteorlake",
        SapphireRapids = "sapphirerapids",
        EmeraldRapids = "emeraldrapids",
        GraniteRapids = "graniterapids",
        Zen = "zen",
        Zen2 = "zen2",
        Zen3 = "zen3",
        Zen4 = "zen4",
        Zen5 = "zen5",
        CortexA53 = "cortex_a53",
        CortexA55 = "cortex_a55",
        CortexA57 = "cortex_a57",
        CortexA72 = "cortex_a72",
        CortexA76 = "cortex_a76",
        CortexA78 = "cortex_a78",
        NeoverseN1 = "neoverse_n1",
        NeoverseN2 = "neoverse_n2",
        NeoverseV1 = "neoverse_v1",
        NeoverseV2 = "neoverse_v2",
        NeoverseN3 = "neoverse_n3",
        NeoverseV3 = "neoverse_v3",
        ArrowLake = "arrowlake",
        LunarLake = "lunarlake",
        PantherLake = "pantherlake",
        Zen6 = "zen6",
    }
}

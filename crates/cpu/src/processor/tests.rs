use super::{Feature::*, *};

type Leaves = [(u32, u32, [u32; 4])];

/// Recorded in a virtual machine on an AMD EPYC. The expected values are what `lscpu` printed there.
const RECORDED_EPYC: &Leaves = &[
    (0, 0, [0x00000010, 0x68747541, 0x444d4163, 0x69746e65]),
    (0x1, 0, [0x00a00f11, 0x01020800, 0xfffa3203, 0x178bfbfd]),
    (0x7, 0, [0x00000000, 0x219c07ab, 0x0040069c, 0x88000010]),
    (0x80000000, 0, [0x80000022, 0x68747541, 0x444d4163, 0x69746e65]),
    (0x8000001d, 0, [0x00000121, 0x01c0003f, 0x0000003f, 0x00000000]),
    (0x8000001d, 1, [0x00000122, 0x01c0003f, 0x0000003f, 0x00000000]),
    (0x8000001d, 2, [0x00000143, 0x01c0003f, 0x000003ff, 0x00000002]),
    (0x8000001d, 3, [0x00004163, 0x03c0003f, 0x00007fff, 0x00000001]),
];

/// Not recorded: written to the documented `cpuid` layout for a Cascade Lake Xeon, with only the bits
/// that we read.
const CONSTRUCTED_XEON: &Leaves = &[
    (0, 0, [0x16, 0x756e_6547, 0x6c65_746e, 0x4965_6e69]),
    (1, 0, [0x0005_0657, 0, 0x3818_1000, 0x0400_0000]),
    (4, 0, [0x121, 0x01c0_003f, 0x3f, 0]),
    (4, 1, [0x122, 0x01c0_003f, 0x7f, 0]),
    (4, 2, [0x143, 0x03c0_003f, 0x3ff, 0]),
    (4, 3, [0x163, 0x0280_003f, 0xcfff, 0]),
    (7, 0, [0, 0xc003_0020, 0x800, 0]),
];

/// Not recorded: written in the kernel's format for four Neoverse N1 cores, one of them offline.
const CONSTRUCTED_NEOVERSE: &[(&str, &str)] = &[
    ("cpu0/regs/identification/midr_el1", "0x00000000413fd0c1"),
    ("online", "0-1,3"),
    ("cpu0/topology/thread_siblings_list", "0"),
    ("cpu1/topology/thread_siblings_list", "1"),
    ("cpu3/topology/thread_siblings_list", "3"),
    ("cpu0/cache/index0/type", "Data"),
    ("cpu0/cache/index0/level", "1"),
    ("cpu0/cache/index0/size", "64K"),
    ("cpu0/cache/index0/coherency_line_size", "64"),
    ("cpu0/cache/index1/type", "Instruction"),
    ("cpu0/cache/index1/level", "1"),
    ("cpu0/cache/index1/size", "48K"),
    ("cpu0/cache/index2/type", "Unified"),
    ("cpu0/cache/index2/level", "2"),
    ("cpu0/cache/index2/size", "1024K"),
    ("cpu0/cache/index3/type", "Unified"),
    ("cpu0/cache/index3/level", "3"),
];

const AVX2: FeatureSet = FeatureSet::of(&[Sse2, Sse41, Sse42, Avx, Fma, Avx2, F16c]);

fn from_leaves(leaves: &Leaves, xcr0: u64) -> Processor {
    let cpuid =
        |leaf, sub| leaves.iter().find(|row| (row.0, row.1) == (leaf, sub)).map_or([0; 4], |row| row.2);
    x86::describe(&cpuid, xcr0)
}

fn files(files: &'static [(&str, &str)]) -> impl Fn(&str) -> Option<String> {
    move |path| files.iter().find(|file| file.0 == path).map(|file| format!("{}\n", file.1))
}

fn add_topology(processor: &mut Processor, files: sysfs::Sysfs) {
    Topology::from_sysfs(files).add_to(processor);
}

/// The caches, cores and hardware threads, with zero for unknown; the default threads; and whether it is hybrid.
pub(super) fn summary(topology: &Topology) -> ([usize; 6], usize, bool) {
    let (mut processor, allowance) = (Processor::default(), topology.allowance(None, 64));
    topology.add_to(&mut processor);
    let [line, l1, l2, l3] = caches(&processor);
    let sizes = [line, l1, l2, l3, processor.physical_cores, processor.logical_cores];
    (sizes.map(Option::unwrap_or_default), allowance.threads, allowance.is_hybrid)
}

fn caches(processor: &Processor) -> [Option<usize>; 4] {
    [processor.cache_line_bytes, processor.l1_data_bytes, processor.l2_bytes, processor.l3_bytes]
}

#[test]
fn amd() {
    let epyc = from_leaves(RECORDED_EPYC, 7);
    assert_eq!((epyc.vendor, epyc.microarchitecture), (Some(Vendor::Amd), Some(Microarchitecture::Zen3)));
    assert_eq!([epyc.family, epyc.model, epyc.stepping], [25, 1, 1].map(Some));
    assert_eq!(epyc.features, AVX2);
    assert_eq!(caches(&epyc), [64, 32 << 10, 512 << 10, 32 << 20].map(Some));
}

#[test]
fn intel() {
    let xeon = from_leaves(CONSTRUCTED_XEON, 0xe7);
    assert_eq!(xeon.vendor, Some(Vendor::Intel));
    assert_eq!(xeon.microarchitecture, Some(Microarchitecture::CascadeLake));
    assert_eq!([xeon.family, xeon.model, xeon.stepping], [6, 85, 7].map(Some));
    assert_eq!(
        xeon.features,
        AVX2.union(FeatureSet::of(&[Avx512F, Avx512Bw, Avx512Vl, Avx512Dq, Avx512Vnni]))
    );
    assert_eq!(caches(&xeon), [64, 32 << 10, 1 << 20, 36608 << 10].map(Some));
}

#[test]
fn arm() {
    let sysfs = files(CONSTRUCTED_NEOVERSE);
    let mut neoverse = ArmIdentity::from_sysfs(&sysfs).describe(FeatureSet::of(&[Neon]));
    add_topology(&mut neoverse, &sysfs);
    assert_eq!(neoverse.vendor, Some(Vendor::Arm));
    assert_eq!(neoverse.microarchitecture, Some(Microarchitecture::NeoverseN1));
    assert_eq!([neoverse.family, neoverse.model, neoverse.stepping], [None, Some(0xd0c), Some(0x31)]);
    assert_eq!(caches(&neoverse), [Some(64), Some(64 << 10), Some(1 << 20), None]);
    assert_eq!((neoverse.physical_cores, neoverse.logical_cores), (Some(3), Some(3)));
}

#[test]
fn hardware_threads_of_one_core_count_once() {
    let mut processor = Processor::default();
    let sysfs = files(&[
        ("online", "0-1"),
        ("cpu0/topology/thread_siblings_list", "0-1"),
        ("cpu1/topology/thread_siblings_list", "0-1"),
    ]);
    add_topology(&mut processor, &sysfs);
    assert_eq!((processor.physical_cores, processor.logical_cores), (Some(1), Some(2)));
}

#[test]
fn what_is_unknown_is_absent() {
    let mut processor = ArmIdentity::from_sysfs(&|_| None).describe(FeatureSet::EMPTY);
    add_topology(&mut processor, &|_| Some("?".to_owned()));
    assert_eq!(processor, Processor { architecture: Some(Architecture::Aarch64), ..Processor::default() });
}

#[test]
fn registers_that_the_system_does_not_save_are_unusable() {
    assert_eq!(from_leaves(CONSTRUCTED_XEON, 7).features, AVX2);
    assert_eq!(from_leaves(CONSTRUCTED_XEON, 3).features, FeatureSet::of(&[Sse2, Sse41, Sse42]));
}

#[test]
fn leaves_past_the_last_are_ignored() {
    let mut leaves = CONSTRUCTED_XEON.to_vec();
    leaves[0].2[0] = 4;
    assert!(!from_leaves(&leaves, 0xe7).features.has(Avx2));
}

#[test]
fn the_cap_only_removes_features() {
    let xeon = from_leaves(CONSTRUCTED_XEON, 0xe7);
    let none = FeatureSet::EMPTY;
    for (cap, features) in
        [("scalar", none), ("AVX2", AVX2), ("avx512", xeon.features), ("neon", none), ("", xeon.features)]
    {
        assert_eq!(xeon.capped(cap), Processor { features, ..xeon.clone() }, "{cap}");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn features_agree_with_the_standard_library() {
    macro_rules! check {
        ($($feature:ident $name:tt)*) => {
            $(assert_eq!(Processor::current().features.has($feature), is_x86_feature_detected!($name), $name);)*
        };
    }
    check!(Sse2 "sse2" Sse41 "sse4.1" Sse42 "sse4.2" Avx "avx" Fma "fma" Avx2 "avx2" F16c "f16c" AvxVnni "avxvnni");
    check!(Avx512F "avx512f" Avx512Bw "avx512bw" Avx512Vl "avx512vl" Avx512Dq "avx512dq" Avx512Vnni "avx512vnni");
}

#[test]
fn feature_bits_and_names_are_stable() {
    let names = "sse2 sse41 sse42 avx fma avx2 avx512f avx512bw avx512vl neon dotproduct sve sve2 f16c \
                 avx512vnni avxvnni avx512dq i8mm amxint8";
    for (bit, name) in names.split(' ').enumerate() {
        let set = FeatureSet::of(&[name.parse().unwrap()]);
        assert_eq!((set.bits(), set.to_string().as_str()), (1 << bit, name));
    }
    assert_eq!("mmx".parse::<Feature>().unwrap_err().to_string(), "unknown feature `mmx`");
}

#[test]
fn descriptors_and_selectors_survive_json() {
    let epyc = from_leaves(RECORDED_EPYC, 7);
    let json = serde_json::to_value(&epyc).unwrap();
    assert_eq!((&json["architecture"], &json["features"][1]), (&"x86_64".into(), &"sse41".into()));
    assert_eq!(serde_json::from_value::<Processor>(json).unwrap(), epyc);
    let selector = Selector::any().models(&[1, 2]).require(&[Avx2]).max_threads(4);
    assert_eq!(
        serde_json::from_value::<Selector>(serde_json::to_value(&selector).unwrap()).unwrap(),
        selector
    );
}

#[test]
fn each_condition_of_a_selector_can_hold_or_fail() {
    let any = Selector::any;
    let epyc = from_leaves(RECORDED_EPYC, 7);
    // In order of specificity.
    let cases = [
        (any().architecture(Architecture::X86_64), any().architecture(Architecture::Aarch64)),
        (any().min_threads(4), any().min_threads(5)),
        (any().min_threads(1).max_threads(4), any().max_threads(3)),
        (any().exclude(&[Avx512F]), any().exclude(&[Avx512F, Avx])),
        (any().require(&[Avx2, Fma]), any().require(&[Avx2, Avx512F])),
        (any().vendor(Vendor::Amd), any().vendor(Vendor::Intel)),
        (any().family(25), any().family(6)),
        (any().microarchitecture(Microarchitecture::Zen3), any().microarchitecture(Microarchitecture::Zen4)),
        (any().models(&[8, 1]), any().with_models(vec![8])),
    ];
    let mut specificity = any().specificity();
    for (holds, fails) in cases {
        assert!(holds.matches(&epyc, Some(4)) && !fails.matches(&epyc, Some(4)), "{holds:?}");
        assert!(holds.specificity() > specificity, "{holds:?}");
        specificity = holds.specificity();
    }
    assert!(any().matches(&Processor::default(), None));
    assert!(!any().family(25).matches(&Processor::default(), None));
    assert!(!any().max_threads(4).matches(&epyc, None));
}

#[test]
fn a_selector_with_an_unknown_name_matches_nothing_and_keeps_it() {
    let epyc = from_leaves(RECORDED_EPYC, 7);
    let names = [("architecture", "riscv64"), ("vendor", "acme"), ("microarchitecture", "zen9")];
    let lists = ["required_features", "excluded_features"].map(|field| (field, serde_json::json!(["avx20"])));
    for (field, value) in names.map(|(field, name)| (field, name.into())).into_iter().chain(lists) {
        let selector: Selector = serde_json::from_value(serde_json::json!({ field: value })).unwrap();
        assert!(!selector.matches(&epyc, Some(1)), "{field}");
        assert_eq!(serde_json::to_value(&selector).unwrap()[field], value);
    }
}

#[test]
fn recent_processors_have_names() {
    let name = |leaves: &Leaves, signature| {
        let mut leaves = leaves.to_vec();
        leaves[1].2[0] = signature;
        from_leaves(&leaves, 7).microarchitecture.map_or("", Microarchitecture::name)
    };
    let intel = [0xc0662, 0xb06d1, 0xc06c2, 0xf06f0].map(|signature| name(CONSTRUCTED_XEON, signature));
    assert_eq!(intel, ["arrowlake", "lunarlake", "pantherlake", ""]);
    assert_eq!(
        [0xb70f00, 0xbd0f00, 0xb50f00].map(|signature| name(RECORDED_EPYC, signature)),
        ["zen5", "zen5", "zen6"]
    );
}

#[cfg(any(target_os = "linux", target_os = "macos", windows))]
#[test]
fn this_system_tells_its_cores_and_memory() {
    let own = Processor::current();
    assert!(own.physical_cores.is_some() && own.physical_cores <= own.logical_cores, "{own:?}");
    let filled = std::hint::black_box(vec![1u8; 32 << 20]);
    assert!(crate::peak_resident_bytes() >= Some(filled.len() as u64));
}

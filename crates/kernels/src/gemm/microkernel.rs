//! Microkernels: the tiles of sums that a matrix product keeps in registers, and the panels that they read.
//!
//! The driver blocks and divides a product for whichever microkernel it is given. Packing follows the microkernel's
//! panel width, and uses only the formats that it has tiles for.

use sardonyx_cpu::Selector;
use sardonyx_target::InstructionSet;

use super::operands::Format;
use super::pass::Pass;
use super::strip::Strip;
use crate::cpu::{COMPILED, base, selector};

/// The most rows, and the most vectors, of any tile.
pub(crate) const MOST_ROWS: usize = 16;
const MOST_VECTORS: usize = 8;
/// The most columns in a panel.
pub(crate) const WIDEST_PANEL: usize = 64;

/// Computes the next so many tiles of a strip.
///
/// # Safety
/// The processor must have the microkernel's instructions, and the strip be valid for that many tiles of this shape.
pub(crate) type TileCode = unsafe fn(&mut Strip, usize);

/// What a microkernel's sums are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sums {
    F32,
    I32,
    /// Each takes two lanes, which the driver counts as two columns.
    F64,
}

/// The tiles for one format of panels: a full one, smaller ones for edges, and wider ones for few rows.
pub(crate) struct Tiles {
    pub format: Format,
    /// The rows and the vectors of the full tile.
    pub rows: usize,
    pub vectors: usize,
    /// For each number of rows, a bit for each number of vectors that there is a tile of.
    widths: [u16; MOST_ROWS + 1],
    code: [[Option<TileCode>; MOST_VECTORS + 1]; MOST_ROWS + 1],
}

impl Tiles {
    /// From each tile's rows, vectors and code, the full one first. A declaration that leaves a gap fails to compile.
    pub const fn new(format: Format, panel: usize, shapes: &[(usize, usize, TileCode)]) -> Self {
        let (rows, vectors, _) = shapes[0];
        let mut tiles = Self { format, rows, vectors, widths: [0; _], code: [[None; _]; _] };
        let mut index = 0;
        while index < shapes.len() {
            let (own_rows, own_vectors, code) = shapes[index];
            assert!(
                own_vectors < vectors || own_vectors.is_multiple_of(panel),
                "a wide tile must span whole panels"
            );
            tiles.widths[own_rows] |= 1 << own_vectors;
            tiles.code[own_rows][own_vectors] = Some(code);
            index += 1;
        }
        let mut shape = 0;
        while shape < rows * (vectors / panel) {
            let exists = tiles.code[1 + shape % rows][panel * (1 + shape / rows)].is_some();
            assert!(exists, "each height needs a tile for each number of panels up to the full tile's");
            shape += 1;
        }
        tiles
    }

    /// The vectors of the next strip, whose tiles have these heights and which has `columns` columns before it.
    ///
    /// That is the widest tile that is filled, or else the narrowest that covers them.
    #[inline]
    pub fn strip_vectors(&self, heights: [usize; 2], columns: usize, lanes: usize) -> usize {
        let widths = u32::from(self.widths[heights[0]] & self.widths[heights[1]]);
        if columns >= self.vectors * lanes {
            (widths & ((2 << (columns >> lanes.ilog2()).min(MOST_VECTORS)) - 1)).ilog2() as usize
        } else {
            let needed = columns.div_ceil(lanes);
            needed + (widths >> needed).trailing_zeros() as usize
        }
    }

    /// The code of a tile whose shape [`Self::strip_vectors`] gave.
    #[inline]
    pub fn code(&self, rows: usize, vectors: usize) -> TileCode {
        self.code[rows][vectors].expect("strips are cut to the tiles that there are")
    }
}

/// Hardware for whole matrices, which takes the passes that suit it.
#[derive(Clone, Copy)]
pub(crate) struct MatrixUnit {
    /// Blocks are best a multiple of this height.
    pub rows: usize,
    /// Runs a pass, or does nothing and returns false.
    ///
    /// # Safety
    /// That of [`Pass::run`], on a processor that has the unit.
    pub try_pass: unsafe fn(&Pass) -> bool,
}

/// A family of tiles for one instruction set. [`microkernel!`] declares one.
pub(crate) struct Microkernel {
    pub set: InstructionSet,
    pub sums: Sums,
    /// The lanes of its vectors.
    pub lanes: usize,
    /// Whether its tiles store a partial vector themselves. Otherwise the driver gives them whole ones.
    pub has_masks: bool,
    /// The vectors across a panel.
    pub panel_vectors: usize,
    /// Narrows the selector of its instruction set to the processors that should prefer it.
    pub prefer: Option<fn(Selector) -> Selector>,
    /// The first are those that blocks are sized for.
    pub formats: &'static [Tiles],
    pub unit: Option<MatrixUnit>,
}

/// An entry in the list of all microkernels.
pub(crate) struct Declared(pub &'static Microkernel);

inventory::collect!(Declared);

impl Microkernel {
    /// Those of this build that make such sums: by instruction set, and the usual one of each first.
    pub fn all(sums: Sums) -> Vec<&'static Self> {
        let mut all = Vec::from_iter(
            inventory::iter::<Declared>.into_iter().map(|own| own.0).filter(|own| own.sums == sums),
        );
        let place = |set| COMPILED.iter().position(|&own| own == base(set));
        all.sort_by_key(|own| (own.set != base(own.set), place(own.set), own.prefer.is_some(), own.tile()));
        all
    }

    /// The `f32` microkernel of a set that no processor is singled out for. Its panels are two vectors wide.
    pub fn usual(set: InstructionSet) -> &'static Self {
        let is_usual = |own: &&Self| own.set == set && own.prefer.is_none() && own.panel_vectors == 2;
        Self::all(Sums::F32).into_iter().find(is_usual).expect("every instruction set has one")
    }

    pub fn selector(&self) -> Selector {
        self.prefer.into_iter().fold(selector(self.set), |selector, narrow| narrow(selector))
    }

    /// The rows and the columns of the full tile.
    #[inline]
    pub fn tile(&self) -> (usize, usize) {
        (self.unit.map_or(self.formats[0].rows, |unit| unit.rows), self.formats[0].vectors * self.lanes)
    }

    /// The columns of the widest tile of so many rows.
    pub fn widest(&self, rows: usize) -> usize {
        self.formats[0].widths[rows.min(self.formats[0].rows)].ilog2() as usize * self.lanes
    }

    #[inline]
    pub fn panel_width(&self) -> usize {
        self.panel_vectors * self.lanes
    }

    /// Its tiles for panels of a format, if it can read those.
    #[inline]
    pub fn tiles(&self, format: Format) -> Option<&'static Tiles> {
        self.formats.iter().find(|tiles| tiles.format == format)
    }
}

impl std::fmt::Debug for Microkernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {:?} on {}", self.sums, self.tile(), self.set.name())
    }
}

/// Declares a microkernel as a module, enters it in the registry, and generates its test.
///
/// Every product, convolution and attention with such sums gains a member that uses it. Under `tiles`, each number of
/// rows lists the vectors that it has a tile of, the full tile first. `prefer` makes it win over the set's usual
/// microkernel on the processors that it names.
macro_rules! microkernel {
    ($(#[$doc:meta])* mod $name:ident: $sums:ident on $set:ident {
        vector: $vector:ty,
        compile: #[$compile:meta],
        panel_vectors: $panel:literal,
        $(prefer: $prefer:expr,)?
        $(formats: [$($format:ident),+], tiles: $tiles:tt,)+
    }) => {
        $(#[$doc])*
        pub(super) mod $name {
            use $crate::gemm::microkernel::{Declared, Microkernel, Sums, Tiles, WIDEST_PANEL, microkernel};
            use $crate::gemm::operands::Format;
            use $crate::simd::Vector;

            pub(crate) static MICROKERNEL: Microkernel = {
                assert!($panel * <$vector>::LANES <= WIDEST_PANEL);
                assert!($panel <= 2 || !<$vector>::HAS_MASKS, "only a tile's last two vectors can be partial");
                assert!($panel == 2 || !matches!(Sums::$sums, Sums::I32), "integers are packed two vectors wide");
                Microkernel {
                    set: sardonyx_target::InstructionSet::$set,
                    sums: Sums::$sums,
                    lanes: <$vector>::LANES,
                    has_masks: <$vector>::HAS_MASKS,
                    panel_vectors: $panel,
                    prefer: microkernel!(@option $($prefer)?),
                    formats: &[$($(microkernel!(@tiles $vector, $compile, $panel, $format, $tiles)),+),+],
                    unit: None,
                }
            };

            inventory::submit!(Declared(&MICROKERNEL));

            #[test]
            fn every_tile_matches_a_naive_product() {
                $crate::tests::check_microkernel(&MICROKERNEL);
            }
        }
    };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
    (@tiles $vector:ty, $compile:meta, $panel:literal, $format:ident, {$($rows:literal: [$($vectors:literal),+]),+}) => {
        Tiles::new(Format::$format, $panel, &[$($(($rows, $vectors, {
            /// # Safety
            /// That of `TileCode`.
            #[$compile]
            unsafe fn code(strip: &mut $crate::gemm::strip::Strip, count: usize) {
                // SAFETY: the contract of `TileCode`.
                unsafe { strip.run::<$vector, { Format::$format as u8 }, $panel, $rows, $vectors>(count) }
            }
            code
        })),+),+])
    };
}
pub(crate) use microkernel;

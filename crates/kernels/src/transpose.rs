//! Transposition and strided copies.

use sardonyx_cpu::Executor;

use crate::blocking::{blocks, shared_grain};
use crate::cpu::Cpu;
use crate::family::{Members, kernel, probe_values};
use crate::planes::{has_few_planes, regroup};
use crate::simd::{each_vector, vectorized};
use crate::view::{Grid, check_disjoint, check_extent, volume};

kernel! {
    /// Copies arrays between any strides: transposition, slicing, broadcasting and concatenation.
    Transpose: "transpose", ["x8", "x16", "x32", "x64", "x128"], Members::PLAIN, scratch: false
}

/// An axis of a copy. Strides count elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyAxis {
    /// The number of elements along it.
    pub size: usize,
    /// Its stride in the source, which may be zero or negative.
    pub from: isize,
    /// Its stride in the destination.
    pub to: usize,
}

/// An array that fits in memory has fewer axes than this that are longer than 1.
const MAX_AXES: usize = usize::BITS as usize;
const UNIT_AXIS: CopyAxis = CopyAxis { size: 1, from: 0, to: 0 };

impl Transpose {
    /// Writes the dense array `from`, of the given shape, with its axes in the order of `permutation`.
    pub fn permute(
        self,
        executor: &Executor,
        element_bytes: usize,
        shape: &[usize],
        permutation: &[usize],
        from: &[u8],
        to: &mut [u8],
    ) {
        assert_eq!(shape.len(), permutation.len(), "the permutation and the shape differ in rank");
        let mut axes = permutation.iter().enumerate().map(|(position, &axis)| CopyAxis {
            size: shape[axis],
            from: volume(shape[axis + 1..].iter().copied()) as isize,
            to: volume(permutation[position + 1..].iter().map(|&later| shape[later])),
        });
        if !shape.contains(&0) {
            self.copy_axes(executor, element_bytes, &mut axes, from, 0, to);
        }
    }

    /// Copies an array of elements of 1, 2, 4, 8 or 16 bytes. Its first element is at index `origin`
    /// of `from`, and goes to the start of `to`. No two elements may go to one place.
    pub fn copy(
        self,
        executor: &Executor,
        element_bytes: usize,
        axes: &[CopyAxis],
        from: &[u8],
        origin: usize,
        to: &mut [u8],
    ) {
        if axes.iter().all(|axis| axis.size > 0) {
            self.copy_axes(executor, element_bytes, &mut axes.iter().copied(), from, origin, to);
        }
    }

    fn copy_axes(
        self,
        executor: &Executor,
        bytes: usize,
        given: &mut dyn Iterator<Item = CopyAxis>,
        from: &[u8],
        origin: usize,
        to: &mut [u8],
    ) {
        assert!(matches!(bytes, 1 | 2 | 4 | 8 | 16), "elements of {bytes} bytes are not supported");
        let mut storage = [UNIT_AXIS; MAX_AXES];
        let axes = simplify(given, &mut storage);
        check_extent(to.len() / bytes, axes.iter().map(|axis| (axis.size, axis.to)));
        let reach = |sign: isize| {
            let directed = axes.iter().filter(move |axis| axis.from.signum() == sign);
            directed.map(|axis| (axis.size, axis.from.unsigned_abs()))
        };
        check_extent((from.len() / bytes).saturating_sub(origin), reach(1));
        check_extent(origin + 1, reach(-1));

        // A plane is the destination's innermost axis and, if there is another, the source's.
        let (columns, outer) =
            axes.split_last_mut().map_or((UNIT_AXIS, &mut [][..]), |(last, rest)| (*last, rest));
        if let Some(contiguous) = outer.iter().position(|axis| axis.from == 1).filter(|_| columns.from != 1) {
            outer[contiguous..].rotate_left(1);
        }
        let (rows, outer) = outer.split_last().map_or((UNIT_AXIS, &[][..]), |(last, rest)| (*last, rest));
        let across = rows.from == 1 && columns.from != 1;
        let width = columns.size.min(if across { 64.max(4096 / rows.size) } else { 4096 });
        let height = (4096 / width).next_multiple_of(if across { 16 } else { 1 }).min(rows.size);
        let (down, along) = (rows.size.div_ceil(height), columns.size.div_ceil(width));
        let units = volume(outer.iter().map(|axis| axis.size)) * down * along;
        let (source, target) = (Grid::new(from.as_ptr(), bytes), Grid::new(to.as_mut_ptr(), bytes));
        let grain = shared_grain(executor, units, self.cpu.element_grain(height * width));
        executor.parallel_for("transpose", units, grain, |units| {
            for unit in units {
                let (left, top, mut index) =
                    (unit % along * width, unit / along % down * height, unit / along / down);
                let mut from = origin as isize + top as isize * rows.from + left as isize * columns.from;
                let mut to = top * rows.to + left * columns.to;
                for axis in outer.iter().rev() {
                    from += (index % axis.size) as isize * axis.from;
                    to += index % axis.size * axis.to;
                    index /= axis.size;
                }
                let rows = CopyAxis { size: height.min(rows.size - top), ..rows };
                let columns = CopyAxis { size: width.min(columns.size - left), ..columns };
                let (from, to) = (source.at(from as usize, 0), target.at(to, 0));
                // SAFETY: both extents were checked, and no two elements share a destination.
                unsafe {
                    match bytes {
                        1 if has_few_planes(&rows, &columns) => {
                            regroup(self.cpu, false, from, to, &rows, &columns)
                        }
                        4 if has_few_planes(&rows, &columns) && (from.addr() | to.addr()) % 4 == 0 => {
                            regroup(self.cpu, true, from, to, &rows, &columns)
                        }
                        1 if across && columns.to == 1 && rows.size.min(columns.size) >= 8 => {
                            transpose_bytes(from, to, rows, columns)
                        }
                        1 => copy_plane::<[u8; 1]>(from.cast(), to.cast(), rows, columns),
                        2 => copy_plane::<[u8; 2]>(from.cast(), to.cast(), rows, columns),
                        4 if from.addr() % 4 == 0 && to.addr() % 4 == 0 => {
                            copy_words(self.cpu, from.cast(), to.cast(), &rows, &columns)
                        }
                        4 => copy_plane::<[u8; 4]>(from.cast(), to.cast(), rows, columns),
                        8 => copy_plane::<[u8; 8]>(from.cast(), to.cast(), rows, columns),
                        _ => copy_plane::<[u8; 16]>(from.cast(), to.cast(), rows, columns),
                    }
                }
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let (input, mut output) = (probe_values(19 * 21), vec![0.0; 19 * 21]);
        let (from, to) = (bytemuck::cast_slice(&input), bytemuck::cast_slice_mut(&mut output));
        self.permute(Executor::serial(), 4, &[19, 21], &[1, 0], from, to);
        output
    }
}

/// Drops axes of length 1, orders the rest as in the destination, and merges those that can be.
fn simplify<'a>(given: &mut dyn Iterator<Item = CopyAxis>, axes: &'a mut [CopyAxis]) -> &'a mut [CopyAxis] {
    let mut len = 0;
    for axis in given.filter(|axis| axis.size > 1) {
        axes[len] = axis;
        len += 1;
    }
    axes[..len].sort_unstable_by_key(|axis| std::cmp::Reverse(axis.to));
    check_disjoint(axes[..len].iter().rev().map(|axis| (axis.size, axis.to)));
    let mut kept = 0usize;
    for index in 0..len {
        let inner = axes[index];
        match kept.checked_sub(1).map(|last| &mut axes[last]) {
            Some(outer)
                if inner.to.checked_mul(inner.size) == Some(outer.to)
                    && inner.from.checked_mul(inner.size as isize) == Some(outer.from) =>
            {
                *outer = CopyAxis { size: outer.size.saturating_mul(inner.size), ..inner }
            }
            _ => {
                axes[kept] = inner;
                kept += 1;
            }
        }
    }
    &mut axes[..kept]
}

/// Copies a plane element by element, or row by row.
///
/// # Safety
/// Both pointers must be aligned, and valid for every element that the axes reach. The source and the destination must
/// not overlap, and no other thread may touch the destination's elements.
#[inline(always)]
unsafe fn copy_plane<T: Copy>(from: *const T, to: *mut T, rows: CopyAxis, columns: CopyAxis) {
    let (rows, columns) =
        if columns.size < 8 && rows.size > columns.size { (columns, rows) } else { (rows, columns) };
    for row in 0..rows.size {
        let (from, to) = (from.wrapping_offset(row as isize * rows.from), to.wrapping_add(row * rows.to));
        // SAFETY: the caller's contract.
        unsafe {
            match (columns.from, columns.to) {
                (1, 1) => to.copy_from_nonoverlapping(from, columns.size),
                (0, 1) => std::slice::from_raw_parts_mut(to, columns.size).fill(*from),
                _ => (0..columns.size)
                    .for_each(|i| *to.add(i * columns.to) = *from.offset(i as isize * columns.from)),
            }
        }
    }
}

/// [`copy_plane`] for bytes that are transposed, eight by eight in 64-bit words.
///
/// # Safety
/// That of [`copy_plane`]. The source must be contiguous down the rows and the destination along the columns, and there
/// must be at least 8 of each.
unsafe fn transpose_bytes(from: *const u8, to: *mut u8, rows: CopyAxis, columns: CopyAxis) {
    // The last block in each direction overlaps its neighbour.
    let starts = |size: usize| (0..size).step_by(8).map(move |start| start.min(size - 8));
    for row in starts(rows.size) {
        for column in starts(columns.size) {
            // SAFETY: the block is within the plane.
            let load = |own: usize| unsafe {
                from.add(row).offset((column + own) as isize * columns.from).cast::<[u8; 8]>().read()
            };
            let mut words: [u64; 8] = std::array::from_fn(|own| u64::from_le_bytes(load(own)));
            for (distance, mask) in [(1, 0x00ff_00ff_00ff_00ff), (2, 0x0000_ffff_0000_ffff), (4, 0xffff_ffff)]
            {
                for pair in 0..4 {
                    let low = pair / distance * 2 * distance + pair % distance;
                    let changed = ((words[low] >> (8 * distance)) ^ words[low + distance]) & mask;
                    words[low] ^= changed << (8 * distance);
                    words[low + distance] ^= changed;
                }
            }
            for (own, word) in words.into_iter().enumerate() {
                // SAFETY: as above.
                unsafe { to.add((row + own) * rows.to + column).cast::<[u8; 8]>().write(word.to_le_bytes()) };
            }
        }
    }
}

vectorized! {
    /// [`copy_plane`] for 32-bit elements, in vectors where the strides allow.
    ///
    /// # Safety
    /// That of [`copy_plane`].
    unsafe fn copy_words<V>(from: *const f32, to: *mut f32, rows: &CopyAxis, columns: &CopyAxis) {
        let (rows, columns) = (*rows, *columns);
        // SAFETY: every access is to an element of the plane.
        unsafe {
            if columns.from == 1 && columns.to == 1 && columns.size <= 256 {
                for row in 0..rows.size {
                    let (from, to) = (from.offset(row as isize * rows.from), to.add(row * rows.to));
                    each_vector!(V, columns.size, |at, count| {
                        V::load_some(from.add(at), count).store_some(to.add(at), count)
                    });
                }
            } else if rows.from == 1 && columns.to == 1 && rows.size >= 8 && columns.size >= 8 {
                // The last block in each direction overlaps its neighbour.
                for band in blocks(0..columns.size, 16) {
                    for row in (0..rows.size).step_by(8).map(|row| row.min(rows.size - 8)) {
                        for column in band.clone().step_by(8).map(|column| column.min(columns.size - 8)) {
                            let from = from.add(row).offset(column as isize * columns.from);
                            V::transpose_8x8(from, columns.from, to.add(row * rows.to + column), rows.to as isize);
                        }
                    }
                }
            } else {
                copy_plane::<u32>(from.cast(), to.cast(), rows, columns);
            }
        }
    }
}

/// Copies a matrix whose columns are `column_stride` apart into rows.
///
/// # Safety
/// `from` must be readable and `to` writable for `rows` by `columns` elements at their strides. The two must not
/// overlap, and no other thread may touch those of `to`.
pub(crate) unsafe fn copy_matrix(
    cpu: Cpu,
    from: Grid,
    column_stride: usize,
    to: Grid,
    rows: usize,
    columns: usize,
) {
    if rows > 0 && columns > 0 {
        let rows = CopyAxis { size: rows, from: from.stride as isize, to: to.stride };
        let columns = CopyAxis { size: columns, from: column_stride as isize, to: 1 };
        // SAFETY: the caller's contract.
        unsafe { copy_words(cpu, from.ptr, to.ptr, &rows, &columns) }
    }
}

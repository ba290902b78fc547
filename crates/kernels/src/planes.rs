//! Transposing between a few planes and whole pixels, as the channels of a picture are.

use crate::simd::vectorized;
use crate::transpose::CopyAxis;

/// Whether a copy takes two to four contiguous planes to dense pixels, or back.
pub(crate) fn has_few_planes(rows: &CopyAxis, columns: &CopyAxis) -> bool {
    let joins = (2..=4).contains(&columns.size) && rows.to == columns.size && rows.size >= 16;
    let splits = (2..=4).contains(&rows.size) && columns.from == rows.size as isize && columns.size >= 16;
    rows.from == 1 && columns.to == 1 && (joins || splits)
}

vectorized! {
    /// Makes a copy that [`has_few_planes`], of bytes or else of 32-bit words.
    ///
    /// # Safety
    /// Both pointers must be aligned, and valid for every element that the axes reach. The source and the destination
    /// must not overlap, and no other thread may touch the destination's elements.
    pub(crate) unsafe fn regroup<V>(words: bool, from: *const u8, to: *mut u8, rows: &CopyAxis, columns: &CopyAxis) {
        // The compiler finds the shuffles itself, once it knows the number of planes and the instruction set.
        // SAFETY: the caller's contract.
        unsafe {
            match (words, rows.size.min(columns.size)) {
                (false, 2) => copy::<u8, 2>(from, to, *rows, *columns),
                (false, 3) => copy::<u8, 3>(from, to, *rows, *columns),
                (false, _) => copy::<u8, 4>(from, to, *rows, *columns),
                (true, 2) => copy::<u32, 2>(from.cast(), to.cast(), *rows, *columns),
                (true, 3) => copy::<u32, 3>(from.cast(), to.cast(), *rows, *columns),
                (true, _) => copy::<u32, 4>(from.cast(), to.cast(), *rows, *columns),
            }
        }
    }
}

/// # Safety
/// That of [`regroup`], for `N` planes.
#[inline(always)]
unsafe fn copy<T: Copy, const N: usize>(from: *const T, to: *mut T, rows: CopyAxis, columns: CopyAxis) {
    // SAFETY: every access is to an element that the axes reach.
    unsafe {
        if columns.size == N {
            for pixel in 0..rows.size {
                for plane in 0..N {
                    *to.add(pixel * N + plane) = *from.add(pixel).offset(plane as isize * columns.from);
                }
            }
        } else {
            for pixel in 0..columns.size {
                for plane in 0..N {
                    *to.add(plane * rows.to + pixel) = *from.add(pixel * N + plane);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sardonyx_cpu::Executor;

    use crate::Transpose;

    #[test]
    fn pixels_and_planes_turn_into_each_other() {
        for (bytes, planes, pixels) in
            [1, 4].into_iter().flat_map(|bytes| [(bytes, 2, 16), (bytes, 3, 5001), (bytes, 4, 77)])
        {
            let words =
                Vec::from_iter((0..planes * pixels).map(|at: usize| (at as u32).wrapping_mul(0x9e37_79b9)));
            let from = &bytemuck::cast_slice::<u32, u8>(&words)[..planes * pixels * bytes];
            for (kernel, [rows, columns]) in
                Transpose::supported().flat_map(|own| [(own, [planes, pixels]), (own, [pixels, planes])])
            {
                let mut room = vec![0u32; words.len()];
                let to = &mut bytemuck::cast_slice_mut::<u32, u8>(&mut room)[..from.len()];
                kernel.permute(Executor::serial(), bytes, &[rows, columns], &[1, 0], from, to);
                let element = |at: usize| &from[(at % rows * columns + at / rows) * bytes..][..bytes];
                assert!(
                    to.chunks(bytes).eq((0..rows * columns).map(element)),
                    "{kernel:?} {rows}x{columns} of {bytes}"
                );
            }
        }
    }
}

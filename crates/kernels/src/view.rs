//! Strided views of slices, and the checks that turn them into pointers.

/// Rows that start `stride` elements apart. Their number and length come from the operation.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a, T = f32> {
    /// The elements, from the first of the first row.
    pub data: &'a [T],
    /// The distance between rows; zero repeats one row.
    pub stride: usize,
}

/// Rows to be written, which start `stride` elements apart and may not overlap.
#[derive(Debug)]
pub struct RowsMut<'a, T = f32> {
    /// The elements, from the first of the first row.
    pub data: &'a mut [T],
    /// The distance between rows.
    pub stride: usize,
}

impl<'a, T> Rows<'a, T> {
    /// Views `data` as rows `stride` apart.
    pub fn new(data: &'a [T], stride: usize) -> Self {
        Self { data, stride }
    }

    #[track_caller]
    pub(crate) fn checked(&self, rows: usize, columns: usize) -> Grid<T> {
        check_extent(self.data.len(), [(rows, self.stride), (columns, 1)]);
        Grid::new(self.data.as_ptr(), self.stride)
    }
}

impl<'a, T> RowsMut<'a, T> {
    /// Views `data` as rows `stride` apart.
    pub fn new(data: &'a mut [T], stride: usize) -> Self {
        Self { data, stride }
    }

    #[track_caller]
    pub(crate) fn checked(self, rows: usize, columns: usize) -> Grid<T> {
        assert!(rows <= 1 || columns <= self.stride, "output rows overlap");
        check_extent(self.data.len(), [(rows, self.stride), (columns, 1)]);
        Grid::new(self.data.as_mut_ptr(), self.stride)
    }
}

/// A matrix with any strides.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T = f32> {
    /// The elements, from the top left one.
    pub data: &'a [T],
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub columns: usize,
    /// The distance between rows.
    pub row_stride: usize,
    /// The distance between columns.
    pub column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// A dense, row-major matrix.
    pub fn new(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self { data, rows, columns, row_stride: columns, column_stride: 1 }
    }

    /// The transpose, over the same elements.
    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    /// Checks that the matrix lies within its slice at every index of the given batch axes.
    #[track_caller]
    pub(crate) fn check(&self, batch: impl IntoIterator<Item = (usize, usize)>) {
        let own = [(self.rows, self.row_stride), (self.columns, self.column_stride)];
        check_extent(self.data.len(), batch.into_iter().chain(own));
    }

    /// The part from the element at `offset` on.
    pub(crate) fn skip(self, offset: usize) -> Self {
        Self { data: self.data.get(offset..).unwrap_or_default(), ..self }
    }
}

/// Panics unless an array with these sizes and strides fits in `len` elements.
#[track_caller]
pub(crate) fn check_extent(len: usize, axes: impl IntoIterator<Item = (usize, usize)>) {
    let mut last = 0usize;
    for (size, stride) in axes {
        if size == 0 {
            return;
        }
        last = last.saturating_add((size - 1).saturating_mul(stride));
    }
    assert!(last < len, "an operand reaches element {last} of a slice of {len}");
}

/// Panics unless the elements of an array are all distinct, given its axes by rising stride.
#[track_caller]
pub(crate) fn check_disjoint(axes: impl IntoIterator<Item = (usize, usize)>) {
    let mut span = 0usize;
    for (size, stride) in axes.into_iter().filter(|axis| axis.0 > 1) {
        assert!(stride > span, "elements of the output overlap");
        span = span.saturating_add(stride.saturating_mul(size - 1));
    }
}

/// The product of sizes. It saturates, so that an overflow fails the checks of lengths.
pub(crate) fn volume(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().fold(1, usize::saturating_mul)
}

/// A pointer to rows, shared between the threads of a kernel. Null stands for an absent operand.
#[derive(Debug)]
pub(crate) struct Grid<T = f32> {
    pub ptr: *mut T,
    pub stride: usize,
}

impl<T> Clone for Grid<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Grid<T> {}

// SAFETY: using the pointer is unsafe, and each use argues that threads write disjoint elements.
unsafe impl<T: Send + Sync> Sync for Grid<T> {}

impl<T> Grid<T> {
    pub const ABSENT: Self = Self { ptr: std::ptr::null_mut(), stride: 0 };

    #[inline(always)]
    pub fn new(ptr: *const T, stride: usize) -> Self {
        Self { ptr: ptr.cast_mut(), stride }
    }

    /// One row of `len` elements, repeated.
    #[track_caller]
    pub fn optional_row(row: Option<&[T]>, len: usize) -> Self {
        row.map_or(Self::ABSENT, |row| {
            assert_eq!(row.len(), len, "one value is needed for each column");
            Self::new(row.as_ptr(), 0)
        })
    }

    #[inline(always)]
    pub fn present(self) -> bool {
        !self.ptr.is_null()
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.ptr.wrapping_add(row * self.stride + column)
    }

    /// The grid whose origin is the given element. An absent grid stays absent.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        if self.present() { Self::new(self.at(row, column), self.stride) } else { self }
    }
}

//! Conversions between tensors and the arrays of the `ndarray` crate.
//!
//! ```
//! use ndarray::{Array4, ArrayView2};
//! use sardonyx::Session;
//! use sardonyx::arrays::{AsArray, IntoTensor};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let image = Array4::<f32>::zeros((1, 1, 8, 8)).into_tensor()?;
//! let outputs = Session::load("digits.onnx")?.run([("image", &image)])?;
//! let probabilities: ArrayView2<f32> = outputs.tensor("probabilities")?.as_array()?;
//! assert_eq!(probabilities.dim(), (1, 10));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use ndarray::{ArrayBase, ArrayView, Data, Dimension};
use sardonyx_ir::error;

use crate::{Element, Result, Tensor, TensorView};

/// Makes a tensor of an array or a view.
pub trait IntoTensor {
    /// An owned array in row-major order gives up its memory; any other is copied.
    fn into_tensor(self) -> Result<Tensor>;

    /// Lends an array in row-major order as an input, without copying it.
    fn as_tensor(&self) -> Result<TensorView<'_>>;
}

impl<S: Data<Elem: Element>, D: Dimension> IntoTensor for ArrayBase<S, D> {
    fn into_tensor(self) -> Result<Tensor> {
        let (shape, len) = (self.raw_dim(), self.len());
        let elements = if self.is_standard_layout() {
            // An array that has been sliced in place still owns the elements around its own.
            let (mut elements, start) = self.into_owned().into_raw_vec_and_offset();
            elements.drain(..start.unwrap_or(0));
            elements.truncate(len);
            elements
        } else {
            self.iter().cloned().collect()
        };
        Ok(Tensor::new(shape.slice(), elements)?)
    }

    fn as_tensor(&self) -> Result<TensorView<'_>> {
        let scattered =
            || error!(InvalidInput, "the array is not in row-major order; `into_tensor` copies it");
        Ok(TensorView::new(self.shape(), self.as_slice().ok_or_else(scattered)?)?)
    }
}

/// Views a tensor as an array.
pub trait AsArray {
    /// The elements must be of type `T`, and the rank that of `D`. Nothing is copied.
    fn as_array<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>>;
}

impl AsArray for Tensor {
    fn as_array<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        let (expected, found) = (D::NDIM.unwrap_or_default(), self.rank());
        ArrayView::from_shape(self.shape(), self.as_slice()?)
            .and_then(ArrayView::into_dimensionality)
            .map_err(|_| error!(InvalidInput, "expected rank {expected}, found rank {found}"))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ArrayView1, Axis, Ix2, Slice, array};

    use super::*;

    #[test]
    fn an_array_of_any_layout_comes_back_equal() {
        let whole = array![[1, 2, 3], [4, 5, 6], [7, 8, 9]];
        for array in [
            whole.clone(),
            whole.clone().reversed_axes(),
            whole.clone().slice_axis_move(Axis(0), Slice::from(1..2)),
            whole.clone().slice_axis_move(Axis(1), Slice::new(0, None, -2)),
            whole.clone().slice_axis_move(Axis(0), Slice::from(..0)),
        ] {
            for tensor in [array.view().into_tensor(), array.clone().into_tensor()] {
                assert_eq!(tensor.unwrap().as_array::<i32, Ix2>().unwrap(), array);
            }
        }
    }

    #[test]
    fn a_row_major_array_is_not_copied() {
        let array = Array2::<f32>::ones((2, 3));
        let address = array.as_ptr();
        assert_eq!(array.as_tensor().unwrap().as_slice::<f32>().unwrap().as_ptr(), address);
        assert!(array.t().as_tensor().unwrap_err().message().contains("not in row-major order"));
        assert_eq!(array.into_tensor().unwrap().as_array::<f32, Ix2>().unwrap().as_ptr(), address);
    }

    #[test]
    fn a_wrong_rank_is_named() {
        let tensor = Tensor::scalar(1f32);
        let vector: Result<ArrayView1<f32>> = tensor.as_array();
        assert_eq!(vector.unwrap_err().message(), "expected rank 1, found rank 0");
    }
}

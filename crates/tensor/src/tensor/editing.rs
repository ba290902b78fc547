//! Shortening and reordering a tensor that grows, such as a key/value cache, with as little copying as can be.

use super::{Shared, Tensor};
use crate::element::mismatch;
use crate::{Bytes, TensorError, byte_count, try_filled};

impl Tensor {
    /// Keeps at most the first `rows` along the first axis, and copies nothing. Unless a clone still has the other
    /// rows, [extending](crate::TensorView::extended) the tensor writes over them.
    #[doc(hidden)]
    pub fn truncate(&mut self, rows: usize) -> Result<(), TensorError> {
        let Shared::Bytes(bytes) = &mut self.data else { return Err(mismatch::<u8>(self.dtype)) };
        self.shape.iter_mut().take(1).for_each(|own| *own = rows.min(*own));
        *bytes =
            bytes.slice(0..byte_count(self.dtype, &self.shape)?).expect("there are no more rows than before");
        bytes.reclaim();
        Ok(())
    }

    /// Makes position `i` along `axis` what position `order[i]` was. If the tensor has grown, keeps its size and has
    /// no clone, only the positions that change are written.
    ///
    /// # Panics
    /// If the tensor has no such axis or position.
    #[doc(hidden)]
    pub fn reorder(&mut self, axis: usize, order: &[usize]) -> Result<(), TensorError> {
        let Shared::Bytes(bytes) = &mut self.data else { return Err(mismatch::<u8>(self.dtype)) };
        let (count, item) = (self.shape[axis], byte_count(self.dtype, &self.shape[axis + 1..])?);
        assert!(order.iter().all(|&from| from < count), "a position is beyond the axis");
        if order.iter().copied().eq(0..count) {
            return Ok(());
        }
        let mut shape = self.shape.clone();
        shape[axis] = order.len();
        let (len, block) = (byte_count(self.dtype, &shape)?, (count * item).max(1));
        match bytes.reclaim().filter(|_| order.len() == count) {
            Some(own) => reorder_blocks(own.chunks_exact_mut(block), item, order)?,
            None => {
                let blocks = bytes.chunks_exact(block);
                let items = blocks.flat_map(|own| order.iter().map(move |from| &own[from * item..][..item]));
                *bytes = Bytes::gathered(len, items)?;
            }
        }
        self.shape = shape;
        Ok(())
    }
}

/// Reorders the items of each block in place. Only an item that is both read and replaced is set aside first.
fn reorder_blocks<'a>(
    blocks: impl Iterator<Item = &'a mut [u8]>,
    item: usize,
    order: &[usize],
) -> Result<(), TensorError> {
    let moves = Vec::from_iter(order.iter().copied().enumerate().filter(|(to, from)| to != from));
    let (mut aside, span) =
        (try_filled(0, order.len() * item)?, |index: usize| index * item..(index + 1) * item);
    for block in blocks {
        let is_replaced = |from: usize| order[from] != from;
        for &(to, from) in moves.iter().filter(|&&(_, from)| is_replaced(from)) {
            aside[span(to)].copy_from_slice(&block[span(from)]);
        }
        for &(to, from) in &moves {
            match is_replaced(from) {
                true => block[span(to)].copy_from_slice(&aside[span(to)]),
                false => block.copy_within(span(from), to * item),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::Tensor;

    fn rows(values: &[i32]) -> Tensor {
        Tensor::new(&[values.len() / 3, 3], values.to_vec()).unwrap()
    }

    fn extended(tensor: &Tensor, values: &[i32]) -> Tensor {
        tensor.view().extended(rows(values).view()).unwrap()
    }

    #[test]
    fn a_truncated_tensor_grows_in_place_unless_a_clone_has_its_rows() {
        let mut tensor = extended(&rows(&[1, 2, 3]), &[4, 5, 6]);
        let address = tensor.as_bytes().as_ptr();
        tensor.truncate(1).unwrap();
        tensor = extended(&tensor, &[7, 8, 9]);
        assert_eq!((&tensor, tensor.as_bytes().as_ptr()), (&rows(&[1, 2, 3, 7, 8, 9]), address));

        let clone = tensor.clone();
        tensor.truncate(1).unwrap();
        assert_eq!(
            [extended(&tensor, &[0; 3]), clone],
            [rows(&[1, 2, 3, 0, 0, 0]), rows(&[1, 2, 3, 7, 8, 9])]
        );
    }

    #[test]
    fn every_order_is_applied_in_place_and_never_to_a_clone() {
        for order in (0..27).map(|code| [code % 3, code / 3 % 3, code / 9]) {
            let want = rows(&[order.map(|from| from as i32), order.map(|from| from as i32 + 3)].concat());
            let mut tensor = extended(&rows(&[0, 1, 2]), &[3, 4, 5]);
            let (address, mut clone) = (tensor.as_bytes().as_ptr(), tensor.clone());
            clone.reorder(1, &order).unwrap();
            assert_eq!((clone, &tensor), (want.clone(), &rows(&[0, 1, 2, 3, 4, 5])));
            tensor.reorder(1, &order).unwrap();
            assert_eq!((&tensor, tensor.as_bytes().as_ptr()), (&want, address));
        }
    }

    #[test]
    fn an_order_may_change_the_size() {
        let mut tensor = rows(&[0, 1, 2, 3, 4, 5]);
        tensor.reorder(1, &[2, 2]).unwrap();
        assert_eq!(tensor, Tensor::new(&[2, 2], vec![2, 2, 5, 5]).unwrap());
    }
}

//! StringConcat and StringSplit.

use super::strings_shape;
use crate::support::broadcast::Spread;
use crate::support::prelude::*;

/// Joins the strings of two tensors, which broadcast.
pub struct StringConcat;

impl Op for StringConcat {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let shape = cx.broadcast(strings_shape(cx, 0)?, strings_shape(cx, 1)?)?;
        cx.output(0, DType::String, shape);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let (a, b, y) = (io.read::<String>(0)?, io.read::<String>(1)?, io.output(0)?);
            let (left, right) =
                (Spread::new(io.input(0)?.shape(), y.shape()), Spread::new(io.input(1)?.shape(), y.shape()));
            for (index, y) in y.into_slice::<String>()?.iter_mut().enumerate() {
                let (a, b) = (&a[left.offset(index)], &b[right.offset(index)]);
                claim(a.len() + b.len());
                *y = [&**a, b].concat();
            }
            Ok(())
        })
    }
}

/// Splits each string, and counts its parts.
#[derive(Clone)]
pub struct StringSplit {
    /// Empty for any run of white space.
    delimiter: String,
    most_parts: usize,
}

impl StringSplit {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let splits = usize::try_from(attrs.or("maxsplit", -1i64)?).unwrap_or(usize::MAX);
        Ok(Self { delimiter: attrs.or("delimiter", "")?.to_owned(), most_parts: splits.saturating_add(1) })
    }

    fn parts<'a>(&self, text: &'a str) -> Result<Vec<&'a str>> {
        if !self.delimiter.is_empty() {
            return Ok(try_collect(text.splitn(self.most_parts, &self.delimiter))?);
        }
        let (mut parts, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let cut = rest.split_once(char::is_whitespace).filter(|_| parts.len() + 1 < self.most_parts);
            let (part, after) = cut.unwrap_or((rest, ""));
            try_push(&mut parts, part)?;
            rest = after.trim_start();
        }
        Ok(parts)
    }
}

impl Op for StringSplit {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let shape = strings_shape(cx, 0)?;
        let longest = cx.fresh("StringSplit_n", i64::try_from(self.most_parts).ok().map(Dim::from));
        cx.output(0, DType::String, shape.iter().chain([&longest]));
        cx.output(1, DType::I64, shape);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let this = self.clone();
        cx.kernel(move |io| {
            let (shape, all) = (
                io.input(0)?.shape(),
                try_collect_results(io.read::<String>(0)?.iter().map(|text| this.parts(text)))?,
            );
            let longest = all.iter().map(Vec::len).max().unwrap_or(0);
            let mut y = TensorBuf::zeros(DType::String, &[shape, &[longest]].concat())?;
            for (row, parts) in y.as_mut_slice::<String>()?.chunks_exact_mut(longest.max(1)).zip(&all) {
                row.iter_mut().zip(parts).for_each(|(string, part)| *string = copy_text(part));
            }
            io.set(0, y)?;
            io.set(1, Tensor::new(shape, try_collect(all.iter().map(|parts| parts.len() as i64))?)?)
        })
    }
}

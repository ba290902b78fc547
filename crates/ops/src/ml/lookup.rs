//! LabelEncoder, CategoryMapper and OneHotEncoder: operators that look each element up in a list.

use foldhash::HashMap;
use sardonyx_cpu::Executor;

use super::{is_feature, list, required_list};
use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("CategoryMapper"), |attrs| {
        Encoder::both_ways(
            attrs,
            required_list(attrs, &["cats_strings"])?,
            required_list(attrs, &["cats_int64s"])?,
        )
    });
    dialect.op(Schema::new("LabelEncoder"), |attrs| {
        if let Some(classes) = list(attrs, &["classes_strings"])? {
            let positions = Tensor::vector((0..classes.len() as i64).collect());
            return Encoder::both_ways(attrs, classes, positions);
        }
        let keys = required_list(attrs, &["keys_tensor", "keys_strings", "keys_int64s", "keys_floats"])?;
        let values =
            required_list(attrs, &["values_tensor", "values_strings", "values_int64s", "values_floats"])?;
        Ok(Encoder(vec![Table::new(attrs, keys, values)?]))
    });
    dialect.op(Schema::new("OneHotEncoder"), |attrs| {
        Ok(OneHotEncoder {
            categories: required_list(attrs, &["cats_strings", "cats_int64s"])?,
            allows_unknown: attrs.or("zeros", true)?,
        })
    });
}

/// The position of each key in a list; the last, for one that is repeated. NaN is a key like any other.
#[derive(Default)]
pub(super) struct Index {
    numbers: HashMap<u64, usize>,
    texts: HashMap<String, usize>,
}

type Positions<'a> = Box<dyn Iterator<Item = Option<usize>> + 'a>;

fn numeric_keys<'a>(keys: TensorView<'a>, first: usize) -> Result<Box<dyn Iterator<Item = u64> + 'a>> {
    by_number!(keys.dtype(), T => Ok(Box::new(keys.as_slice::<T>()?[first..].iter().map(|key| key.order_key()))))
}

impl Index {
    pub(super) fn new(keys: TensorView) -> Result<Self> {
        claim_table::<(String, usize)>(keys.len());
        Ok(match keys.as_slice::<String>() {
            Ok(texts) => {
                Self { texts: texts.iter().map(|text| copy_text(text)).zip(0..).collect(), ..Self::default() }
            }
            Err(_) => Self { numbers: numeric_keys(keys, 0)?.zip(0..).collect(), ..Self::default() },
        })
    }

    /// The position of each of `keys`, which have the list's type, from the one at `first` on.
    pub(super) fn find<'a>(&'a self, keys: TensorView<'a>, first: usize) -> Result<Positions<'a>> {
        Ok(match keys.as_slice::<String>() {
            Ok(texts) => Box::new(texts[first..].iter().map(|text| self.texts.get(text).copied())),
            Err(_) => Box::new(numeric_keys(keys, first)?.map(|key| self.numbers.get(&key).copied())),
        })
    }

    /// Fills `output` with the `values` at the positions of `keys`, and with `default` for those that are not listed.
    fn look_up(
        &self,
        executor: &Executor,
        keys: TensorView,
        [values, default]: [TensorView; 2],
        output: TensorViewMut,
    ) -> Result<()> {
        drop(self.find(keys, 0)?);
        by_size!(values.dtype(), T => {
            let (values, default) = (values.items::<T>()?, &default.items::<T>()?[0]);
            executor.parallel_chunks("look up", output.into_items::<T>()?, 1, GRAIN / 16, |first, y| {
                for (y, position) in y.iter_mut().zip(self.find(keys, first).into_iter().flatten()) {
                    y.clone_from(position.map_or(default, |position| &values[position]));
                }
            });
        });
        Ok(())
    }
}

#[derive(Clone)]
struct Table {
    keys: Tensor,
    values: Tensor,
    default: Tensor,
}

impl Table {
    fn new(attrs: &Attrs, keys: Tensor, values: Tensor) -> Result<Self> {
        ensure!(
            keys.len() == values.len(),
            InvalidModel,
            "there are {} keys for {} values",
            keys.len(),
            values.len()
        );
        let default = match (list(attrs, &["default_tensor"])?, values.dtype()) {
            (Some(default), _) => default,
            (None, DType::String) => Tensor::scalar(attrs.or("default_string", "_Unused")?.to_owned()),
            (None, DType::I64) => Tensor::scalar(attrs.or("default_int64", -1i64)?),
            (None, dtype) => {
                let value = if dtype.is_float() {
                    attrs.or("default_float", -0f32)?.into()
                } else {
                    attrs.or("default_int64", -1i64)? as f64
                };
                by_number!(dtype, T => Tensor::scalar(T::from_f64(value)))
            }
        };
        ensure!(
            default.dtype() == values.dtype(),
            InvalidModel,
            "the default must be {}, like the values",
            values.dtype()
        );
        Ok(Self { keys, values, default })
    }
}

/// Replaces keys with values, by the table whose keys have the input's type. Its geometry is that table's position.
struct Encoder(Vec<Table>);

impl Encoder {
    fn both_ways(attrs: &Attrs, a: Tensor, b: Tensor) -> Result<Self> {
        Ok(Self(vec![Table::new(attrs, a.clone(), b.clone())?, Table::new(attrs, b, a)?]))
    }
}

impl Op for Encoder {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let dtype = cx.dtype(0)?;
        let Some(chosen) = self.0.iter().position(|table| table.keys.dtype() == dtype) else {
            bail!(InvalidModel, "the input is {dtype}, but the keys are {}", self.0[0].keys.dtype())
        };
        cx.set(0, TensorDescriptor::unranked(self.0[chosen].values.dtype()));
        cx.output(0, self.0[chosen].values.dtype(), cx.shape(0)?);
        Ok(chosen)
    }

    fn lower(&self, &chosen: &usize, cx: &mut Lower) -> Result<Lowered> {
        let Table { keys, values, default } = self.0[chosen].clone();
        let index = Index::new(keys.view())?;
        cx.kernel(move |io| {
            index.look_up(io.executor(), io.input(0)?, [values.view(), default.view()], io.output(0)?)
        })
    }
}

struct OneHotEncoder {
    categories: Tensor,
    allows_unknown: bool,
}

impl Op for OneHotEncoder {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if inputs.dtype_in(0, |dtype| is_feature(dtype) && dtype != DType::I64).is_ok() {
            builder
                .define(0, &builder.like(inputs.node(), &[&builder.cast(&inputs.name(0), DType::I64)]).out());
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == self.categories.dtype())?;
        cx.output(0, DType::F32, cx.shape(0)?.iter().cloned().chain([self.categories.len().into()]));
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (index, width, allows_unknown) =
            (Index::new(self.categories.view())?, self.categories.len(), self.allows_unknown);
        cx.kernel(move |io| {
            let (keys, y) = (io.input(0)?, io.write::<f32>(0)?);
            if let Some(element) =
                index.find(keys, 0)?.take_while(|_| !allows_unknown).position(|own| own.is_none())
            {
                bail!(InvalidInput, "element {element} is not one of the categories");
            }
            io.executor().parallel_chunks("one hot", y, width, GRAIN / (width + 16), |first, rows| {
                rows.fill(0.0);
                for (row, position) in
                    rows.chunks_exact_mut(width).zip(index.find(keys, first).into_iter().flatten())
                {
                    position.into_iter().for_each(|position| row[position] = 1.0);
                }
            });
            Ok(())
        })
    }
}

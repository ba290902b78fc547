//! ZipMap, DictVectorizer and CastMap: between maps and tensors.

use sardonyx_ir::{Error, SequenceDescriptor};
use sardonyx_tensor::{Buffer, Bytes, Map, Value, try_claim};

use super::lookup::Index;
use super::scoring::LABELS;
use super::{pick, required_list, samples};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("ZipMap"), |attrs| Ok(ZipMap(required_list(attrs, &LABELS)?)));
    dialect.op(Schema::new("DictVectorizer"), |attrs| {
        Ok(DictVectorizer(required_list(attrs, &["string_vocabulary", "int64_vocabulary"])?))
    });
    dialect.op(Schema::new("CastMap"), |attrs| {
        let to = attrs.choice(
            "cast_to",
            &[("TO_FLOAT", DType::F32), ("TO_STRING", DType::String), ("TO_INT64", DType::I64)],
        )?;
        let is_sparse = attrs.choice("map_form", &[("DENSE", false), ("SPARSE", true)])?;
        Ok(CastMap { to, width: is_sparse.then_some(attrs.or("max_map", 1)?) })
    });
}

/// The type of the values in the first input, which must be a map with keys of type `keys`.
fn value_type(cx: &Infer, keys: DType) -> Result<DType> {
    match cx.descriptor(0)? {
        Descriptor::Map(Some(own), Some(values)) if *own == keys => Ok(*values),
        Descriptor::Unknown | Descriptor::Map(None, _) | Descriptor::Map(_, None) => {
            Err(Error::deferred("the type of a map"))
        }
        other => bail!(InvalidModel, "the input must be a map from {keys}, but is {other}"),
    }
}

/// Makes a map from these labels to the scores of each sample.
struct ZipMap(Tensor);

impl Op for ZipMap {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::F32)?;
        let ([samples, scores], mut sequence) = (samples(cx)?, SequenceDescriptor::default());
        cx.require_equal(scores, self.0.len(), "each label needs one score")?;
        sequence.length = Some(samples);
        cx.set(0, sequence);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let labels = self.0.clone();
        cx.kernel(move |io| {
            // The maps share one copy of the scores.
            let (scores, width) = (Bytes::from(Buffer::copy_of(io.input(0)?.as_bytes())?), 4 * labels.len());
            let rows =
                (0..scores.len()).step_by(width).filter_map(|start| scores.slice(start..start + width));
            let map = |row: Bytes| {
                try_claim(size_of::<[Tensor; 2]>())?;
                Map::new(labels.clone(), Tensor::from_bytes(DType::F32, &[labels.len()], row)?)
                    .map(Value::from)
            };
            io.set(0, try_collect_results(rows.map(map))?)
        })
    }
}

/// Lays a map's values out in the order of this vocabulary.
struct DictVectorizer(Tensor);

impl Op for DictVectorizer {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, value_type(cx, self.0.dtype())?, [1, self.0.len()]);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let index = Index::new(self.0.view())?;
        // The index has a word's last place, from which its earlier ones are filled.
        let places = index.find(self.0.view(), 0)?.enumerate();
        let repeats = try_collect(
            places.filter_map(|(place, last)| Some((place, last.filter(|&last| last != place)?))),
        )?;
        cx.kernel(move |io| {
            let (map, y) = (io.value(0).map()?, io.output(0)?);
            by_size!(y.dtype(), T => {
                let y = y.into_items::<T>()?;
                y.fill(T::default());
                for (place, value) in index.find(map.keys().view(), 0)?.zip(map.values().view().items::<T>()?) {
                    place.into_iter().for_each(|place| y[place].clone_from(value));
                }
                repeats.iter().for_each(|&(place, last)| y[place] = Clone::clone(&y[last]));
            });
            Ok(())
        })
    }
}

/// Lays a map's values out in the order of their keys or, given a width, at the keys' positions.
struct CastMap {
    to: DType,
    width: Option<usize>,
}

impl Op for CastMap {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let width = self.width.map_or_else(|| cx.fresh("CastMap", None), Dim::from);
        cx.output(0, self.to, [Dim::ONE, width]);
        value_type(cx, DType::I64).map(drop)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let Self { to, width } = *self;
        cx.kernel(move |io| {
            let map = io.value(0).map()?;
            let (keys, values) = (map.keys().as_slice::<i64>()?, cast_values(map.values(), to)?);
            let mut order = try_collect(0..keys.len())?;
            order.sort_unstable_by_key(|&position| (keys[position], position));
            ensure!(width.is_none() || keys.iter().all(|&key| key >= 0), InvalidInput, "a key is negative");
            let position = |at: usize| match width {
                Some(_) => order
                    .binary_search_by_key(&(at as i64), |&position| keys[position])
                    .ok()
                    .map(|found| order[found]),
                None => order.get(at).copied(),
            };
            let mut y = TensorBuf::zeros(to, &[1, width.unwrap_or(keys.len())])?;
            let zero = cast_values(&Tensor::scalar(0f32), to)?;
            pick(values.view(), zero.view(), &mut (0..).map(position), y.view_mut())?;
            io.set(0, y)
        })
    }
}

/// Casts floats or strings. Floats are printed with six decimals, as ONNX Runtime prints them here.
fn cast_values(values: &Tensor, to: DType) -> Result<Tensor> {
    fn parse<T: Element + std::str::FromStr>(texts: &[String]) -> Result<Tensor> {
        let number = |text: &String| {
            text.trim().parse::<T>().map_err(|_| error!(InvalidInput, "`{text}` is not {}", T::DTYPE))
        };
        Ok(Tensor::vector(try_collect_results(texts.iter().map(number))?))
    }
    match (values.dtype(), to) {
        (from, _) if from == to => Ok(values.clone()),
        (DType::String, DType::F32) => parse::<f32>(values.as_slice()?),
        (DType::String, _) => parse::<i64>(values.as_slice()?),
        (_, DType::String) => Ok(Tensor::vector(try_collect(
            values.as_slice::<f32>()?.iter().map(|x| copy_text(&format!("{x:.6}"))),
        )?)),
        _ => Ok(Tensor::vector(try_collect(values.as_slice::<f32>()?.iter().map(|&x| x as i64))?)),
    }
}

//! Constant.

use sardonyx_ir::model::AttributeValue;

use crate::support::prelude::*;

/// The `Constant` operator.
pub struct Literal {
    /// Its output.
    pub value: Constant,
}

impl Literal {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        const NAMES: [&str; 8] = [
            "value",
            "sparse_value",
            "value_float",
            "value_floats",
            "value_int",
            "value_ints",
            "value_string",
            "value_strings",
        ];
        let mut given = NAMES.into_iter().filter_map(|name| Some((name, attrs.node().attribute(name)?)));
        let (Some((name, value)), None) = (given.next(), given.next()) else {
            bail!(InvalidModel, "it needs exactly one attribute that gives its value")
        };
        let tensor = match value {
            AttributeValue::Float(x) => Tensor::scalar(*x),
            AttributeValue::Floats(x) => Tensor::vector(x.to_vec()),
            AttributeValue::Int(x) => Tensor::scalar(*x),
            AttributeValue::Ints(x) => Tensor::vector(x.to_vec()),
            AttributeValue::String(_) => Tensor::scalar(attrs.require::<&str>(name)?.to_owned()),
            AttributeValue::Strings(_) => Tensor::vector(attrs.require::<Vec<String>>(name)?),
            _ => return Ok(Self { value: attrs.require(name)? }),
        };
        Ok(Self { value: tensor.into() })
    }
}

impl Op for Literal {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, self.value.clone());
        Ok(())
    }

    fn lower(&self, _: &(), _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Known)
    }
}

//! Optionals. At run time one is its content, or nothing.

use sardonyx_ir::declared_descriptor;
use sardonyx_ir::model::Type;
use sardonyx_tensor::{Value, ValueRef};

use crate::support::prelude::*;

/// Makes an optional of its input, or an empty one.
pub struct Optional {
    declared: Option<Type>,
}

impl Optional {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { declared: attrs.get("type")? })
    }
}

impl Op for Optional {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let content = match cx.descriptor(0) {
            Ok(Descriptor::Tensor(tensor)) => tensor.without_content().into(),
            Ok(other) => other.clone(),
            Err(_) => self.declared.as_ref().map(declared_descriptor).unwrap_or_default(),
        };
        cx.set(0, Descriptor::Optional(Box::new(content)));
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        if cx.has(0) { Ok(Lowered::Alias(0)) } else { cx.kernel(|io| io.set(0, Value::None)) }
    }
}

/// The content of an optional. Any other value is passed on.
pub struct OptionalGetElement;

impl Op for OptionalGetElement {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        match cx.descriptor(0)? {
            Descriptor::Optional(content) => cx.set(0, (**content).clone()),
            other => cx.set(0, other.clone()),
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            ensure!(!matches!(io.value(0), ValueRef::None), InvalidInput, "the optional holds nothing");
            io.set(0, io.kept(0)?)
        })
    }
}

/// Whether an optional has a content.
pub struct OptionalHasElement;

impl Op for OptionalHasElement {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, DType::Bool, [0; 0]);
        match cx.descriptor(0) {
            Ok(Descriptor::Optional(_) | Descriptor::Unknown) => {}
            given => cx.set_values(0, vec![i64::from(given.is_ok()).into()]),
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            io.write::<bool>(0)?[0] = !matches!(io.value(0), ValueRef::None);
            Ok(())
        })
    }
}

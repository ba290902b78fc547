//! The headers of tensors. Their elements stay unread, but their sizes are checked against the file.

use sardonyx_ir::model::{Extra, Initializer, MessageKind};
use sardonyx_ir::{Constant, ConstantId, ErrorKind, Name, Result, bail, ensure, error};
use sardonyx_tensor::{DType, Shape, element_count};

use super::{Reader, entry, message, push, set_once};
use crate::data::{Encoding, Reference, Sparse, Stored, TypedField, packed_len};
use crate::schema;
use crate::wire::Span;

/// The fields of a `TensorProto` that say what and where its elements are.
#[derive(Default)]
struct Header<'a> {
    dims: Vec<i64>,
    code: i64,
    raw: Option<Span<'a>>,
    external: bool,
    external_data: Vec<(String, String)>,
    segmented: bool,
}

impl Reader {
    pub fn tensor(&mut self, span: Span) -> Result<Initializer> {
        self.tensor_of_kind(MessageKind::Tensor, span)
    }

    fn tensor_of_kind(&mut self, kind: MessageKind, span: Span) -> Result<Initializer> {
        use schema::tensor::*;
        let (mut name, mut header) = (Name::default(), Header::default());
        let extra = message(kind, span, &mut |field| {
            match field.number {
                NAME => name = self.name(field)?,
                DIMS => field.ints(|size| push(&mut header.dims, size))?,
                DATA_TYPE => header.code = field.int()?,
                RAW_DATA => header.raw = Some(field.contents()?),
                DATA_LOCATION => header.external = field.int()? == schema::EXTERNAL,
                EXTERNAL_DATA => push(&mut header.external_data, entry(field)?)?,
                SEGMENT => header.segmented = true,
                _ => {}
            }
            Ok(())
        })?;
        let stored = self.stored(&name, span, header).map_err(|error| Stored::blame(&name, error))?;
        self.pass_over(span);
        let data_id = stored.reference().map_or(self.file_id, Reference::file_id);
        let (dtype, shape) = (stored.dtype, &stored.shape.clone());
        let value = match self.file_id.zip(data_id) {
            Some(files) => Constant::with_id(
                ConstantId::of(&(files, span.end(), span.bytes.len())),
                dtype,
                shape,
                stored,
            ),
            None => Constant::lazy(dtype, shape, stored),
        };
        Ok(initializer(name, value, extra))
    }

    fn stored(&self, name: &Name, span: Span, header: Header) -> Result<Stored> {
        ensure!(!header.segmented, Unsupported, "it is one segment of a larger tensor");
        let dtype = match DType::from_code(header.code) {
            Some(dtype) => dtype,
            None if header.code <= 0 => bail!(InvalidModel, "it has no element type"),
            None => bail!(Unsupported, "element type {} is not known to this version", header.code),
        };
        let shape = shape(&header.dims)?;
        let count = shape.iter().product();
        let needed = packed_len(dtype, count);
        let encoding = match header.raw {
            _ if header.external => {
                ensure!(dtype != DType::String, InvalidModel, "strings cannot be external data");
                Encoding::External(self.files.reference(&header.external_data, needed)?)
            }
            Some(raw) if dtype != DType::String && !raw.bytes.is_empty() => {
                let given = raw.bytes.len() as u64;
                ensure!(
                    given == needed,
                    InvalidModel,
                    "{dtype}{shape:?} needs {needed} bytes, but it has {given}"
                );
                Encoding::Raw(raw.share())
            }
            _ => {
                TypedField::new(dtype, &shape).check_size(span)?;
                Encoding::Typed
            }
        };
        Ok(Stored { name: name.clone(), dtype, shape, message: span.share(), encoding })
    }

    /// A sparse tensor, under the name of its values.
    pub(super) fn sparse_tensor(&mut self, span: Span) -> Result<Initializer> {
        use schema::sparse_tensor::*;
        let (mut values, mut indices, mut dims) = (None, None, Vec::new());
        for field in span.fields() {
            let field = field?;
            match field.number {
                VALUES => {
                    let tensor = self.tensor_of_kind(MessageKind::SparseValues, field.contents()?)?;
                    set_once(&mut values, tensor, "the list of a sparse tensor's values")?;
                }
                INDICES => {
                    let tensor = self.tensor(field.contents()?)?.value;
                    set_once(&mut indices, tensor, "the list of a sparse tensor's indices")?;
                }
                DIMS => field.ints(|size| push(&mut dims, size))?,
                _ => {}
            }
        }
        let Initializer { name, value: values, extra, .. } =
            values.ok_or_else(|| error!(InvalidModel, "a sparse tensor has no values"))?;
        let blame = |error| Stored::blame(&name, error);
        let (dtype, shape) = (values.dtype(), shape(&dims).map_err(blame)?);
        let sparse =
            Sparse { name: name.clone(), shape: shape.clone(), message: span.share(), values, indices };
        sparse.check_shapes().map_err(blame)?;
        Ok(initializer(name, Constant::lazy(dtype, &shape, sparse), extra))
    }
}

fn initializer(name: Name, value: Constant, extra: Extra) -> Initializer {
    let mut initializer = Initializer::new(name, value);
    initializer.extra = extra;
    initializer
}

fn shape(dims: &[i64]) -> Result<Shape> {
    let size = |&size| usize::try_from(size).map_err(|_| error!(InvalidModel, "an axis has size {size}"));
    let shape = dims.iter().map(size).collect::<Result<Shape>>()?;
    element_count(&shape)
        .map_err(|error| sardonyx_ir::Error::from(error).with_kind(ErrorKind::InvalidModel))?;
    Ok(shape)
}

//! Type information: `OrtTypeInfo`, and the `OrtTensorTypeAndShapeInfo` within it.

use std::ffi::{CStr, CString, c_char};

use ort_sys::ONNXType::*;
use sardonyx::DType;
use sardonyx::model::{DeclaredDim, TensorType, Type, ValueInfo};

use crate::boundary::{Handle, Lent, New, Out, Outs, Released, Result, Unused, Void};
use crate::pairs::c_string;

/// The types that C's enumeration numbers otherwise than ONNX does, from [`FIRST_RENUMBERED`] on.
const RENUMBERED: [DType; 3] = [DType::U2, DType::I2, DType::F8E8M0];
const FIRST_RENUMBERED: usize = 24;

/// The `ONNXTensorElementDataType` of an element type; 0 for none.
pub fn element_code(dtype: impl Into<Option<DType>>) -> i32 {
    let renumbered =
        |dtype| RENUMBERED.iter().position(|&own| own == dtype).map(|index| FIRST_RENUMBERED + index);
    dtype.into().map_or(0, |dtype| renumbered(dtype).unwrap_or(dtype.code() as usize) as i32)
}

pub fn element_type(code: i32) -> Result<DType> {
    let dtype = DType::ALL.iter().copied().find(|&dtype| element_code(dtype) == code);
    dtype.ok_or_else(|| invalid!("{code} is not an element type"))
}

#[derive(Clone, Default)]
pub struct TensorInfo {
    pub dtype: Option<DType>,
    /// Each axis's size, which is negative if it is open, and name. `None` leaves the rank open.
    axes: Option<Vec<(i64, CString)>>,
}

impl TensorInfo {
    pub fn of(tensor: &TensorType) -> Self {
        let axis = |dim: &DeclaredDim| match dim {
            DeclaredDim::Size(size @ 0..) => (*size, CString::default()),
            DeclaredDim::Named(name) => (-1, c_string(name.as_str())),
            _ => (-1, CString::default()),
        };
        Self {
            dtype: tensor.dtype,
            axes: tensor.shape.as_ref().map(|shape| shape.iter().map(axis).collect()),
        }
    }

    pub fn to_type(&self) -> TensorType {
        let axis = |(size, name): &(i64, CString)| match size {
            0.. => DeclaredDim::Size(*size),
            _ if name.is_empty() => DeclaredDim::Unknown,
            _ => DeclaredDim::from(&*name.to_string_lossy()),
        };
        TensorType {
            dtype: self.dtype,
            shape: self.axes.as_ref().map(|axes| axes.iter().map(axis).collect()),
        }
    }

    fn axes(&self) -> &[(i64, CString)] {
        self.axes.as_deref().unwrap_or_default()
    }

    /// The axes, of which there are then `rank`.
    fn resized(&mut self, rank: usize) -> &mut [(i64, CString)] {
        let axes = self.axes.get_or_insert_default();
        axes.resize(rank, (-1, CString::default()));
        axes
    }
}

/// An `OrtTypeInfo`. It also stands for the information on a map, a sequence or an optional that it is cast to.
#[derive(Clone)]
pub struct TypeInfo {
    pub declared: Option<Type>,
    /// These two are as the caller gave them: unlike a file, it can give an axis both a size and a name.
    tensor: Option<Handle<TensorInfo>>,
    content: Option<Box<Self>>,
    denotation: CString,
}

objects!(TensorInfo = "OrtTensorTypeAndShapeInfo", TypeInfo = "OrtTypeInfo");

impl TypeInfo {
    pub fn new(declared: impl Into<Option<Type>>) -> Self {
        let declared = declared.into();
        let tensor = match &declared {
            Some(Type::Tensor(tensor) | Type::SparseTensor(tensor)) => {
                Some(Handle::new(TensorInfo::of(tensor)))
            }
            _ => None,
        };
        let content = match &declared {
            Some(Type::Sequence(content) | Type::Map(_, content) | Type::Optional(content)) => {
                Some(Box::new(Self::new(content.as_deref().cloned())))
            }
            _ => None,
        };
        Self { declared, tensor, content, denotation: CString::default() }
    }

    /// A tensor of the kind that `make` gives.
    pub fn of_tensor(tensor: &TensorInfo, make: impl FnOnce(TensorType) -> Type) -> Self {
        Self { tensor: Some(Handle::new(tensor.clone())), ..Self::new(make(tensor.to_type())) }
    }

    /// A container of the kind that `make` gives.
    pub fn containing(content: &Self, make: impl FnOnce(Option<Box<Type>>) -> Type) -> Self {
        Self {
            content: Some(Box::new(content.clone())),
            ..Self::new(make(content.declared.clone().map(Box::new)))
        }
    }

    pub fn of(value: &ValueInfo) -> Self {
        Self { denotation: c_string(sardonyx_onnx::denotation(value)), ..Self::new(value.r#type.clone()) }
    }

    pub fn kind(&self) -> ort_sys::ONNXType {
        match self.declared {
            Some(Type::Tensor(_)) => ONNX_TYPE_TENSOR,
            Some(Type::SparseTensor(_)) => ONNX_TYPE_SPARSETENSOR,
            Some(Type::Sequence(_)) => ONNX_TYPE_SEQUENCE,
            Some(Type::Map(..)) => ONNX_TYPE_MAP,
            Some(Type::Optional(_)) => ONNX_TYPE_OPTIONAL,
            Some(Type::Opaque { .. }) => ONNX_TYPE_OPAQUE,
            _ => ONNX_TYPE_UNKNOWN,
        }
    }

    /// The type of a container's values.
    fn content(&self) -> Result<Self> {
        self.content.as_deref().cloned().ok_or_else(|| invalid!("the type is no sequence, map or optional"))
    }
}

fn cast(info: &Handle<TypeInfo>, kind: ort_sys::ONNXType) -> Option<&Handle<TypeInfo>> {
    Some(info).filter(|info| info.kind() == kind)
}

entries! { OrtApi;
    fn CreateTensorTypeAndShapeInfo(out: New<TensorInfo>) {
        out.give(TensorInfo { dtype: Some(DType::F32), axes: None })
    }
    fn ReleaseTensorTypeAndShapeInfo(_info: Released<TensorInfo>) -> Void { Void }
    fn SetTensorElementType(info: &mut TensorInfo, code: i32) {
        info.dtype = (code != 0).then(|| element_type(code)).transpose()?
    }
    fn SetDimensions(info: &mut TensorInfo, sizes: &[i64] = rank, rank: usize) {
        info.resized(rank).iter_mut().zip(sizes).for_each(|(axis, &size)| axis.0 = size)
    }
    fn SetSymbolicDimensions(info: &mut TensorInfo, names: Vec<&CStr> = count, count: usize) {
        let rank = count.max(info.axes().len());
        info.resized(rank).iter_mut().zip(names).for_each(|(axis, name)| axis.1 = name.into())
    }
    fn GetTensorElementType(info: &TensorInfo, out: Out<i32>) { out.set(element_code(info.dtype)) }
    fn TensorTypeAndShape_HasShape(info: &TensorInfo) -> bool { info.axes.is_some() }
    fn GetDimensionsCount(info: &TensorInfo, out: Out<usize>) { out.set(info.axes().len()) }
    fn GetDimensions(info: &TensorInfo, out: Outs<i64> = count, count: usize) {
        out.fill(info.axes().iter().map(|axis| axis.0))
    }
    fn GetSymbolicDimensions(info: &TensorInfo, out: Outs<*const c_char> = count, count: usize) {
        out.fill(info.axes().iter().map(|axis| axis.1.as_ptr()))
    }
    fn GetTensorShapeElementCount(info: &TensorInfo, out: Out<isize>) {
        let times =
            |count: isize, axis: &(i64, _)| count.checked_mul(usize::try_from(axis.0).ok()?.try_into().ok()?);
        out.set(info.axes().iter().try_fold(1, times).unwrap_or(-1))
    }

    fn ReleaseTypeInfo(_info: Released<TypeInfo>) -> Void { Void }
    fn GetOnnxTypeFromTypeInfo(info: &TypeInfo, out: Out<i32>) { out.set(info.kind() as i32) }
    fn GetDenotationFromTypeInfo(info: &TypeInfo, text: Out<*const c_char>, len: Out<usize>) {
        text.set(info.denotation.as_ptr());
        len.set(info.denotation.count_bytes())
    }
    fn CastTypeInfoToTensorInfo(info: &TypeInfo, out: Lent<TensorInfo>) { out.lend(info.tensor.as_ref()) }
    fn CastTypeInfoToMapTypeInfo(info: &Handle<TypeInfo>, out: Lent<TypeInfo>) {
        out.lend(cast(info, ONNX_TYPE_MAP))
    }
    fn CastTypeInfoToSequenceTypeInfo(info: &Handle<TypeInfo>, out: Lent<TypeInfo>) {
        out.lend(cast(info, ONNX_TYPE_SEQUENCE))
    }
    fn CastTypeInfoToOptionalTypeInfo(info: &Handle<TypeInfo>, out: Lent<TypeInfo>) {
        out.lend(cast(info, ONNX_TYPE_OPTIONAL))
    }
    fn GetMapKeyType(info: &TypeInfo, out: Out<i32>) {
        let Some(Type::Map(key, _)) = info.declared else { return Err(invalid!("the type is no map")) };
        out.set(element_code(key))
    }
    fn GetMapValueType(info: &TypeInfo, out: New<TypeInfo>) { out.give(info.content()?) }
    fn GetSequenceElementType(info: &TypeInfo, out: New<TypeInfo>) { out.give(info.content()?) }
    fn GetOptionalContainedTypeInfo(info: &TypeInfo, out: New<TypeInfo>) { out.give(info.content()?) }
    // A cast only lends its result.
    fn ReleaseMapTypeInfo(_info: Unused) -> Void { Void }
    fn ReleaseSequenceTypeInfo(_info: Unused) -> Void { Void }
}

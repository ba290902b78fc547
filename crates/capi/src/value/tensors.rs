//! Making tensors, and reaching their numbers.

use ort_sys::ONNXType;
use sardonyx::DType;
use sardonyx::ort::Code;

use super::{Dense, Elements, Memory, Value, packed_len, shape_of};
use crate::allocator::Allocator;
use crate::boundary::{Lent, New, Out, Released, Result, Unused, Void};
use crate::environment::Environment;
use crate::memory_info::{CPU, MemoryInfo};
use crate::types::{TensorInfo, TypeInfo, element_code, element_type};

impl Dense {
    fn memory(&self) -> Result<&Memory> {
        match &self.elements {
            Elements::Numbers(memory) => Ok(memory),
            Elements::Strings(_) => {
                Err(invalid!("a tensor of strings has no plain data; use the functions for strings"))
            }
        }
    }
}

/// A tensor over the caller's memory.
///
/// # Safety
/// As for [`Memory::foreign`].
unsafe fn over(
    data: *mut u8,
    len: usize,
    dims: &[i64],
    code: i32,
    deleter: Option<Allocator>,
) -> Result<Value> {
    let (dtype, shape) = (element_type(code)?, shape_of(dims)?);
    require!(dtype != DType::String, "a tensor of strings cannot lie in the caller's memory");
    let needed = packed_len(dtype, &shape)?;
    require!(len >= needed, "{dtype}{dims:?} needs {needed} bytes, but {len} were given");
    require!(needed == 0 || !data.is_null(), "the data of a tensor of {dtype}{dims:?} is null");
    // SAFETY: by the caller's contract.
    Ok(Value::tensor(dtype, &shape, Elements::Numbers(unsafe { Memory::foreign(data, needed, deleter) })))
}

entries! { OrtApi;
    fn CreateTensorAsOrtValue(
        allocator: Allocator, dims: &[i64] = rank, rank: usize, code: i32, out: New<Value>,
    ) {
        let shape = shape_of(dims).map_err(|failure| failure.with_code(Code::Fail))?;
        out.give(Value::allocated(element_type(code)?, &shape, |len| Memory::allocated(allocator, len))?)
    }
    fn CreateTensorWithDataAsOrtValue(
        info: &MemoryInfo, data: *mut u8, len: usize, dims: &[i64] = rank, rank: usize, code: i32,
        out: New<Value>,
    ) {
        info.require_cpu()?;
        // SAFETY: the caller keeps the data valid while the value is in use.
        out.give(unsafe { over(data, len, dims, code, None) }?)
    }
    fn CreateTensorWithDataAndDeleterAsOrtValue(
        deleter: Allocator, data: *mut u8, len: usize, dims: &[i64] = rank, rank: usize, code: i32,
        out: New<Value>,
    ) {
        // SAFETY: the caller gives the data away.
        out.give(unsafe { over(data, len, dims, code, Some(deleter)) }?)
    }
    fn ReleaseValue(_value: Released<Value>) -> Void { Void }

    fn GetTensorMutableData(value: &Value, out: Out<*mut u8>) { out.set(value.dense()?.memory()?.start()) }
    fn GetTensorData(value: &Value, out: Out<*mut u8>) { out.set(value.dense()?.memory()?.start()) }
    fn GetTensorSizeInBytes(value: &Value, out: Out<usize>) { out.set(value.dense()?.memory()?.len()) }
    fn TensorAt(value: &Value, position: &[i64] = rank, rank: usize, out: Out<*mut u8>) {
        let (Dense { dtype, dims, .. }, memory) = (value.dense()?, value.dense()?.memory()?);
        require!(dtype.bits() >= 8, "an element of {dtype} has no address");
        let axes = || position.iter().zip(dims);
        let is_inside = rank == dims.len() && axes().all(|(index, &size)| (0..size).contains(index));
        require!(is_inside, "a tensor of shape {dims:?} has no position {position:?}");
        let index = axes().fold(0, |outer, (index, size)| outer * size + index);
        out.set(memory.start().wrapping_add(index as usize * dtype.size()))
    }
    fn CopyTensors(
        _environment: &Environment, sources: Vec<&Value> = count, targets: Vec<&Value> = count,
        _stream: Unused, count: usize,
    ) {
        sources
            .iter()
            .zip(targets)
            .try_for_each(|(source, target)| target.assign(source.to_owned_value()?))?
    }

    fn IsTensor(value: &Value, out: Out<i32>) { out.set(value.dense().is_ok().into()) }
    fn IsSparseTensor(_value: &Value, out: Out<i32>) { out.set(0) }
    fn HasValue(value: &Value, out: Out<i32>) { out.set(value.declared_type().is_some().into()) }
    fn GetValueType(value: &Value, out: Out<ONNXType>) {
        out.set(TypeInfo::new(value.declared_type()).kind())
    }
    fn GetTypeInfo(value: &Value, out: New<TypeInfo>) {
        match value.declared_type() {
            Some(declared) => out.give(TypeInfo::new(declared)),
            None => out.set(std::ptr::null_mut()),
        }
    }
    fn GetTensorTypeAndShape(value: &Value, out: New<TensorInfo>) {
        out.give(TensorInfo::of(&value.dense()?.declared_type()))
    }
    fn GetTensorElementTypeAndShapeDataReference(
        value: &Value, code: Out<i32>, dims: Out<*const i64>, rank: Out<usize>,
    ) {
        let dense = value.dense()?;
        code.set(element_code(dense.dtype));
        dims.set(dense.dims.first().map_or(std::ptr::null(), |_| dense.dims.as_ptr()));
        rank.set(dense.dims.len())
    }
    fn GetTensorMemoryInfo(value: &Value, out: Lent<MemoryInfo>) {
        value.dense()?;
        out.lend(&CPU)
    }
}

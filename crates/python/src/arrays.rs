//! NumPy arrays as tensors and back, without copying where that is possible.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{
    PyArray1, PyArrayDescr, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray,
    PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString};
use sardonyx::{DType, Tensor, TensorError, TensorView};
use sardonyx_tensor::{Buffer, Destination, Shape, byte_count, try_claim, try_with_capacity};

use crate::errors::{collect, invalid, raise};

/// An output up to this size is copied into an array of NumPy's own, which is quicker than lending it.
const COPIED_BYTES: usize = 1024;

pub fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("sardonyx._arrays").map(Bound::unbind))?.bind(py))
}

/// The element type of a NumPy type, unless that holds strings or is foreign.
pub fn element_type(descr: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    use DType::*;
    const FIRST_USER_TYPE: c_int = 256;
    if descr.num() >= FIRST_USER_TYPE {
        return DType::from_name(&descr.getattr("name").ok()?.extract::<std::string::String>().ok()?);
    }
    let family: &[DType] = match descr.kind() {
        b'f' => &[F32, F64, F16],
        b'i' => &[I64, I32, I16, I8],
        b'u' => &[U8, U16, U32, U64],
        b'c' => &[C64, C128],
        b'b' => &[Bool],
        _ => &[],
    };
    family.iter().copied().find(|dtype| dtype.size() == descr.itemsize())
}

fn data_of(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is that of a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The memory of an array that is dense, aligned and in native byte order, kept alive while it is lent.
pub struct LentArray<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
    shape: Shape,
}

impl<'py> LentArray<'py> {
    pub fn new(object: &Bound<'py, PyAny>) -> Option<Self> {
        let array = object.cast::<PyUntypedArray>().ok()?;
        let descr = array.dtype();
        let dtype = element_type(&descr).filter(|_| {
            array.is_c_contiguous() && array.is_aligned() && descr.is_native_byteorder() != Some(false)
        })?;
        Some(Self { array: array.clone(), dtype, shape: array.shape().into() })
    }

    pub fn view(&self) -> Result<TensorView<'_>, TensorError> {
        let bytes = match byte_count(self.dtype, &self.shape)? {
            0 => &[],
            // SAFETY: a dense array has exactly this many bytes, and NumPy refuses to resize one that is
            // referred to. As for any extension, the caller must not write to it during the call.
            len => unsafe { std::slice::from_raw_parts(data_of(&self.array), len) },
        };
        TensorView::from_bytes(self.dtype, &self.shape, bytes)
    }

    /// The array as the place for an output, unless it is read-only.
    pub fn destination(&self) -> Option<Destination<'_>> {
        // SAFETY: the array is live, and its memory is as for `view`, whose views a destination may overlap.
        unsafe {
            let is_writable =
                (*npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr())).flags & NPY_ARRAY_WRITEABLE != 0;
            Destination::new(self.dtype, &self.shape, data_of(&self.array)).ok().filter(|_| is_writable)
        }
    }
}

/// Owns the memory of an array that was an output.
#[pyclass(frozen, module = "sardonyx._native")]
struct Memory(#[allow(dead_code, reason = "it is only kept alive")] Buffer);

pub fn numpy_type(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static TYPES: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let look_up = || {
        PyResult::Ok(
            helpers(py)?.call_method1("numpy_type", (dtype.name(),))?.cast_into::<PyArrayDescr>()?.unbind(),
        )
    };
    Ok(TYPES[dtype.code() as usize - 1].get_or_try_init(py, look_up)?.bind(py).clone())
}

/// A writable array over `data`, or over memory of NumPy's own if that is null.
///
/// # Safety
/// `data` must be null, or hold the array's bytes for as long as the array lives.
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    data: *mut u8,
) -> PyResult<Bound<'py, PyAny>> {
    let descr = numpy_type(py, dtype)?.into_dtype_ptr();
    let (rank, dims) = (shape.len() as c_int, shape.as_ptr().cast::<npy_intp>().cast_mut());
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: NumPy only reads `dims`, each of which fits an `isize`, and takes over the reference `descr`.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descr,
            rank,
            dims,
            ptr::null_mut(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    }
}

/// [`new_array`], which keeps `owner` alive.
///
/// # Safety
/// `data` must hold the array's bytes for as long as `owner` lives.
unsafe fn owned_array<'py>(
    dtype: DType,
    shape: &[usize],
    data: *mut u8,
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    // SAFETY: the array is given a reference to the owner before anything else can see it.
    unsafe {
        let array = new_array(py, dtype, shape, data)?;
        let status = PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr());
        if status == 0 { Ok(array) } else { Err(PyErr::fetch(py)) }
    }
}

/// An array over the memory at `address`, which must stay valid while `owner` lives or the array is used.
#[pyfunction]
pub fn array_at<'py>(
    address: usize,
    code: i64,
    shape: Vec<usize>,
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let dtype = DType::from_code(code).filter(|dtype| dtype.bits() >= 8);
    let dtype = dtype.ok_or_else(|| invalid(format!("memory cannot be bound as elements of type {code}")))?;
    match (byte_count(dtype, &shape).map_err(raise)?, address) {
        // SAFETY: NumPy allocates an empty array itself.
        (0, _) => unsafe { new_array(owner.py(), dtype, &shape, ptr::null_mut()) },
        (_, 0) => Err(invalid(format!("the address of a tensor of {dtype}{shape:?} is 0"))),
        // SAFETY: as in ONNX Runtime, whoever binds an address answers for it.
        _ => unsafe { owned_array(dtype, &shape, ptr::with_exposed_provenance_mut(address), owner) },
    }
}

/// A writable array that shares nothing with any other.
pub fn to_array(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (dtype, shape) = (tensor.dtype(), Shape::from(tensor.shape()));
    if let Ok(strings) = tensor.as_slice::<String>() {
        let objects = collect(
            strings.iter().map(|text| Ok(PyString::from_bytes(py, text.as_bytes())?.into_any().unbind())),
        )?;
        return PyArray1::from_vec(py, objects).call_method1("reshape", (shape.as_slice(),));
    }
    let Some(bytes) = tensor.into_bytes() else { unreachable!("only strings have no bytes") };
    let shared = match if bytes.len() > COPIED_BYTES { bytes.into_buffer() } else { Err(bytes) } {
        Ok(mut buffer) => {
            let data = buffer.as_mut_bytes().as_mut_ptr();
            let owner = Bound::new(py, Memory(buffer))?;
            // SAFETY: moving the buffer does not move its bytes.
            return unsafe { owned_array(dtype, &shape, data, owner.into_any()) };
        }
        Err(shared) => shared,
    };
    // SAFETY: NumPy allocates as many bytes as the tensor has, and nothing else refers to them yet.
    unsafe {
        let array = new_array(py, dtype, &shape, ptr::null_mut())?;
        ptr::copy_nonoverlapping(shared.as_ptr(), data_of(array.cast()?), shared.len());
        Ok(array)
    }
}

fn copy_string(item: &Bound<'_, PyString>) -> PyResult<String> {
    let text = item.to_str()?;
    try_claim(text.len()).map_err(raise)?;
    Ok(text.to_owned())
}

/// A copy of a dense array that holds nothing but `str`. No Python code runs meanwhile, which could change it.
fn plain_strings(array: &Bound<'_, PyAny>) -> PyResult<Option<Tensor>> {
    let objects =
        array.cast_exact::<PyArrayDyn<Py<PyAny>>>().ok().filter(|objects| objects.is_c_contiguous());
    let Some(objects) = objects.and_then(|objects| objects.try_readonly().ok()) else { return Ok(None) };
    let Ok(items) = objects.as_slice() else { return Ok(None) };
    let mut strings = try_with_capacity(items.len()).map_err(raise)?;
    for item in items {
        let Ok(item) = item.bind(array.py()).cast_exact() else { return Ok(None) };
        strings.push(copy_string(item)?);
    }
    Tensor::new(objects.shape(), strings).map(Some).map_err(raise)
}

/// A copy of an array of strings. Where strings are `expected`, any other object is taken as its text.
pub fn string_tensor(array: &Bound<'_, PyAny>, expected: bool) -> PyResult<Tensor> {
    if let Some(tensor) = plain_strings(array)? {
        return Ok(tensor);
    }
    let (items, shape): (Bound<'_, PyList>, Vec<usize>) =
        helpers(array.py())?.call_method1("objects_of", (array,))?.extract()?;
    let strings = collect(items.iter().map(|item| {
        let item = match item.is_exact_instance_of::<PyString>() {
            true => item,
            false => helpers(array.py())?.call_method1("text_of", (item, expected))?,
        };
        copy_string(item.cast()?)
    }))?;
    Tensor::new(&shape, strings).map_err(raise)
}

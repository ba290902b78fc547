//! Reading an `OrtCustomOp`, and calling its functions.

use std::ffi::{CStr, c_char, c_void};

use ort_sys::OrtCustomOpInputOutputCharacteristic::{INPUT_OUTPUT_OPTIONAL, INPUT_OUTPUT_VARIADIC};
use ort_sys::{OrtApi, OrtCustomOp, OrtStatusPtr};
use sardonyx::DType;

use super::context::KernelContext;
use super::info::KernelInfo;
use super::shapes::ShapeContext;
use crate::boundary::{Failure, Handle, Result};
use crate::devices::is_cpu_provider;
use crate::tables;
use crate::types::element_type;

type Op = *const OrtCustomOp;
type Api = *const OrtApi;
type State = *mut c_void;
type Shapes = *const Handle<ShapeContext>;
type Info = *const Handle<KernelInfo>;
type Context = *const Handle<KernelContext>;

/// An input or output, as an operator declares it.
#[derive(Clone, Copy)]
pub struct Formal {
    /// `None` stands for any type.
    pub dtype: Option<DType>,
    pub is_optional: bool,
    pub is_variadic: bool,
}

/// The declaration for position `index`, which a variadic one has if it is beyond the last.
pub fn formal(formals: &[Formal], index: usize) -> Option<Formal> {
    formals.get(index).or(formals.last().filter(|last| last.is_variadic)).copied()
}

/// One operator for one set of types.
#[derive(Clone)]
pub struct Definition {
    op: Op,
    pub name: String,
    pub runs_on_cpu: bool,
    /// As in ONNX Runtime, it then holds until a namesake starts, whatever last opset it states.
    pub first_opset: i64,
    pub inputs: Vec<Formal>,
    pub outputs: Vec<Formal>,
}

// SAFETY: ONNX Runtime too calls an operator, and its kernels, from any thread.
unsafe impl Send for Definition {}
// SAFETY: as above.
unsafe impl Sync for Definition {}

/// A function of the operator at `$op`, if its version has the field. Its type is then given with integers for
/// enumerations, and our own types for opaque ones.
macro_rules! function {
    ($op:expr, $field:ident, since $version:literal, fn($($argument:ty),*) $(-> $result:ty)?) => {
        ((*$op).version >= $version).then(|| (*$op).$field).flatten().map(|own| {
            type Function = unsafe extern "system" fn($($argument),*) $(-> $result)?;
            std::mem::transmute::<*const (), Function>(own as *const ())
        })
    };
}

impl Definition {
    /// # Safety
    /// `op` must be null, or a valid operator for as long as the result or a clone is used.
    pub unsafe fn read(op: Op) -> Result<Self> {
        require!(!op.is_null(), "CustomOpDomain_Add: argument `operator` is null");
        // SAFETY: by the caller's contract, and only the fields of the operator's own version are read.
        unsafe {
            let text = |get: Option<unsafe extern "system" fn(Op) -> *const c_char>| {
                get.map(|get| get(op)).filter(|text| !text.is_null()).map(|text| CStr::from_ptr(text))
            };
            type ByIndex = Option<unsafe extern "system" fn(Op, usize) -> i32>;
            let formals =
                |count: Option<unsafe extern "system" fn(Op) -> usize>, dtype: ByIndex, kind: ByIndex| {
                    let formal = |index| {
                        let [code, kind] = [dtype, kind].map(|get| get.map_or(0, |get| get(op, index)));
                        let [is_optional, is_variadic] =
                            [INPUT_OUTPUT_OPTIONAL, INPUT_OUTPUT_VARIADIC].map(|own| own as i32 == kind);
                        Ok(Formal {
                            dtype: (code != 0).then(|| element_type(code)).transpose()?,
                            is_optional,
                            is_variadic,
                        })
                    };
                    (0..count.map_or(0, |count| count(op))).map(formal).collect::<Result<_>>()
                };
            let first = function!(op, GetStartVersion, since 17, fn(Op) -> i32).map_or(1, |get| get(op));
            Ok(Self {
                op,
                name: text((*op).GetName)
                    .ok_or_else(|| invalid!("a custom operator has no name"))?
                    .to_string_lossy()
                    .into(),
                runs_on_cpu: text((*op).GetExecutionProviderType).is_none_or(is_cpu_provider),
                first_opset: first.into(),
                inputs: formals(
                    (*op).GetInputTypeCount,
                    function!(op, GetInputType, since 1, fn(Op, usize) -> i32),
                    function!(op, GetInputCharacteristic, since 8, fn(Op, usize) -> i32),
                )?,
                outputs: formals(
                    (*op).GetOutputTypeCount,
                    function!(op, GetOutputType, since 1, fn(Op, usize) -> i32),
                    function!(op, GetOutputCharacteristic, since 8, fn(Op, usize) -> i32),
                )?,
            })
        }
    }

    /// Calls the operator's shape rule, if it has one.
    pub fn infer(&self, context: &Handle<ShapeContext>) -> Result<()> {
        // SAFETY: `read` was promised a valid operator, and the context outlives the call.
        unsafe {
            let infer = function!(self.op, InferOutputShapeFn, since 17, fn(Op, Shapes) -> OrtStatusPtr);
            infer.map_or(Ok(()), |infer| Failure::take(infer(self.op, context)))
        }
    }

    /// Makes the kernel for one node.
    pub fn kernel(&self, info: KernelInfo) -> Result<Kernel> {
        let (op, info, mut state) = (self.op, Box::new(Handle::new(info)), std::ptr::null_mut());
        // SAFETY: `read` was promised a valid operator, and the kernel keeps `info` where it is.
        unsafe {
            let fallible =
                function!(op, CreateKernelV2, since 16, fn(Op, Api, Info, *mut State) -> OrtStatusPtr);
            match (fallible, function!(op, CreateKernel, since 1, fn(Op, Api, Info) -> State)) {
                (Some(create), _) => Failure::take(create(op, tables::api(), &*info, &mut state))?,
                (None, Some(create)) => state = create(op, tables::api(), &*info),
                (None, None) => return Err(invalid!("the custom operator cannot create a kernel")),
            }
        }
        Ok(Kernel { op, state, info })
    }
}

/// What an operator keeps for one node.
pub struct Kernel {
    op: Op,
    state: State,
    /// Kernels may keep a pointer to this.
    pub info: Box<Handle<KernelInfo>>,
}

// SAFETY: ONNX Runtime too runs one kernel from several threads at once.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    pub fn compute(&self, context: &Handle<KernelContext>) -> Result<()> {
        // SAFETY: the operator is valid and made the state, and the context outlives the call.
        unsafe {
            let fallible = function!(self.op, KernelComputeV2, since 16, fn(State, Context) -> OrtStatusPtr);
            match (fallible, function!(self.op, KernelCompute, since 1, fn(State, Context))) {
                (Some(compute), _) => Failure::take(compute(self.state, context))?,
                (None, Some(compute)) => compute(self.state, context),
                (None, None) => return Err(invalid!("the custom operator cannot compute")),
            }
        }
        Ok(())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the operator is valid and made the state, which is not used again.
        unsafe { (*self.op).KernelDestroy.into_iter().for_each(|destroy| destroy(self.state)) }
    }
}

//! `OrtKernelContext`: what a custom kernel computes with.

use std::ffi::c_void;

use sardonyx::ops::Io;
use sardonyx::ort::Logger;
use sardonyx::{DType, Executor, ValueRef};
use sardonyx_cpu::Lock;
use sardonyx_ir::error;
use sardonyx_tensor::Buffer;

use super::info::KernelInfo;
use crate::allocator::Allocator;
use crate::boundary::{Given, Handle, Lent, Out, Result, Unused};
use crate::memory_info::MemoryInfo;
use crate::value::{Value, shape_of};

pub struct KernelContext {
    /// `None` for an input that is skipped.
    inputs: Vec<Option<Handle<Value>>>,
    /// The type of each output that is asked for.
    dtypes: Vec<Option<DType>>,
    /// The outputs that the kernel has made. The list never grows, so they stay where they are.
    outputs: Lock<Vec<Option<Handle<Value>>>>,
    pub executor: Executor,
    logger: Handle<Logger>,
}

objects!(KernelContext = "OrtKernelContext");

impl KernelContext {
    /// # Safety
    /// The result must be dropped before the call that `io` belongs to ends.
    pub unsafe fn new(io: &Io, dtypes: &[DType], info: &KernelInfo) -> Result<Self> {
        let input = |index| match io.value(index) {
            ValueRef::None => Ok(None),
            // SAFETY: kernels are given their inputs as constants, and the rest is the caller's contract.
            value => Ok(Some(Handle::new(unsafe { Value::borrowing(value) }?))),
        };
        Ok(Self {
            inputs: (0..io.input_count()).map(input).collect::<Result<_>>()?,
            dtypes: dtypes
                .iter()
                .enumerate()
                .map(|(index, &dtype)| io.wants(index).then_some(dtype))
                .collect(),
            outputs: Lock::new(dtypes.iter().map(|_| None).collect()),
            executor: io.executor().clone(),
            logger: info.logger.clone(),
        })
    }

    pub fn wants(&self, index: usize) -> bool {
        self.dtypes[index].is_some()
    }

    pub fn take_output(&self, index: usize) -> sardonyx::Result<sardonyx::Value> {
        let output = self.outputs.lock()[index].take();
        output
            .ok_or_else(|| error!(Internal, "the custom operator did not make output {index}"))?
            .to_owned_value()
    }
}

entries! { OrtApi;
    fn KernelContext_GetInputCount(context: &KernelContext, out: Out<usize>) { out.set(context.inputs.len()) }
    fn KernelContext_GetOutputCount(context: &KernelContext, out: Out<usize>) {
        out.set(context.dtypes.len())
    }
    fn KernelContext_GetInput(context: &KernelContext, index: usize, out: Lent<Value>) {
        out.lend(context.inputs.get(index).and_then(Option::as_ref))
    }
    fn KernelContext_GetOutput(
        context: &KernelContext, index: usize, dims: &[i64] = rank, rank: usize, out: Lent<Value>,
    ) {
        let mut outputs = context.outputs.lock();
        if let Some(&Some(dtype)) = context.dtypes.get(index)
            && outputs[index].is_none()
        {
            let value = Value::allocated(dtype, &shape_of(dims)?, |len| Ok(Buffer::zeroed(len)?.into()))?;
            outputs[index] = Some(Handle::new(value));
        }
        out.lend(outputs.get(index).and_then(Option::as_ref))
    }
    fn KernelContext_GetPreallocatedOutput(_context: &KernelContext, _index: usize, out: Lent<Value>) {
        out.lend(None)
    }
    fn KernelContext_GetLogger(context: &KernelContext, out: Lent<Logger>) { out.lend(&context.logger) }
    fn KernelContext_GetAllocator(_context: &KernelContext, info: &MemoryInfo, out: Out<Allocator>) {
        info.require_cpu()?;
        out.set(Allocator::heap())
    }
    fn KernelContext_GetScratchBuffer(
        _context: &KernelContext, info: &MemoryInfo, len: usize, out: Out<*mut u8>,
    ) {
        info.require_cpu()?;
        out.set(Allocator::heap().allocate(len)?)
    }
    fn KernelContext_ParallelFor(
        context: &KernelContext, task: Given<unsafe extern "C" fn(*mut c_void, usize)>, total: usize,
        batches: usize, parameter: *mut c_void,
    ) {
        let (grain, parameter) =
            (if batches == 0 { 1 } else { total.div_ceil(batches) }, parameter.expose_provenance());
        // A kernel relies on every task having run, so the caller's request to stop waits until it returns.
        let _uncancelled = sardonyx::Cancel::new().install();
        context.executor.parallel_for("custom operator", total, grain.max(1), |indices| {
            // SAFETY: the kernel asks for its task to be called from several threads.
            indices
                .for_each(|index| unsafe { task.0(std::ptr::with_exposed_provenance_mut(parameter), index) })
        })
    }

    // The CPU has no streams, nor any resource of theirs.
    fn KernelContext_GetGPUComputeStream(_context: &KernelContext, out: Out<Unused>) {
        out.set(std::ptr::null())
    }
    fn KernelContext_GetSyncStream(_context: &KernelContext, out: Out<Unused>) { out.set(std::ptr::null()) }
    fn KernelContext_GetResource(_context: &KernelContext, _version: i32, _id: i32, out: Out<Unused>) {
        out.set(std::ptr::null())
    }
}

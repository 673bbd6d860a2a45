"""The kernels that pass the arguments of a Numba task through the thread pool."""

import functools
import hashlib

from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fastmc._runtime.kernel import STATUS_OK, Kernel, call_address
from fastmc._runtime.native import Arguments, Lowering
from fastmc._runtime.signatures import KernelInts, get_argument_types, to_numba_type


@intrinsic
def _store_on_stack(_: Context, value: types.Type) -> Lowering:
    """Copy `value` to the stack, and return its address."""

    def codegen(_: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Arguments) -> ir.Value:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, args[0]), cgutils.intp_t)

    return types.int64(value), codegen


def _remove_meminfo(
    context: BaseContext, builder: ir.IRBuilder, numba_type: types.Type, value: ir.Value
) -> ir.Value:
    """Disable reference counting of the arrays in `value`: threads would contend at every slice."""
    if isinstance(numba_type, types.BaseTuple):
        pairs = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        items = [_remove_meminfo(context, builder, *pair) for pair in pairs]
        return context.make_tuple(builder, numba_type, items)
    if isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value


# A job is the task's address, the partition bounds, a status for each partition and the arguments.
_Job = tuple[int, KernelInts, KernelInts, tuple[object, ...]]


@functools.cache
def build_job_kernels(argument_types: types.BaseTuple) -> tuple[Kernel, Kernel]:
    """Return the kernels that submit a job and that run one partition, for `argument_types`."""
    array_type = to_numba_type(KernelInts)
    job_type = types.Tuple([types.int64, array_type, array_type, argument_types])

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Arguments
    ) -> ir.Value:
        pointer_type = context.get_value_type(job_type).as_pointer()
        job = builder.load(builder.inttoptr(args[0], pointer_type))
        job = _remove_meminfo(context, builder, job_type, job)
        return imputils.impl_ret_borrowed(context, builder, job_type, job)

    @intrinsic
    def load_job(_: Context, address: types.Type) -> Lowering:
        return job_type(address), codegen

    def run_partition(job_address: int, index: int) -> int:
        task, bounds, statuses, arguments = load_job(job_address)
        statuses[index] = call_address(task, (bounds[index], bounds[index + 1]) + arguments)  # noqa: RUF005
        return STATUS_OK

    def submit_job(run_job: int, pool: int, run_partition: int, job: _Job) -> int:
        statuses = job[2]
        return call_address(run_job, (pool, run_partition, _store_on_stack(job), statuses.size))

    label = hashlib.sha256(str(argument_types).encode()).hexdigest()[:16]
    signature = (*[types.int64] * 3, job_type)
    return (
        Kernel(submit_job, f"{__name__}.submit_job_{label}", signature, nogil=True),
        Kernel(run_partition, f"{__name__}.partition_{label}", get_argument_types(run_partition)),
    )

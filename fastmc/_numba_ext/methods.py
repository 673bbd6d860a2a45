"""Types and lowers the methods of `Generator` in compiled code, with their Python signatures."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import imputils, ir
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult, StateDict
from numba.core.errors import TypingError
from numba.core.rewrites import Rewrite, register_rewrite
from numba.core.typing import Signature
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    signature,
)
from numba.extending import lower_builtin

from fastmc._numba_ext.boxing import BIT_GENERATOR
from fastmc._numba_ext.call_plans import (
    Plan,
    PlanValue,
    get_numba_type,
    lower_plan_value,
    make_plan_value,
)
from fastmc._numba_ext.generator_type import GENERATOR, GeneratorType, get_generator_struct
from fastmc._numba_ext.overloads import algorithms, elementwise, integers, multivariate
from fastmc._runtime.signatures import BUFFER
from fastmc.random._generator import Generator

# Every other method that has `size` and `out` is planned by `plan_by_tracing`.
_PLANNERS: dict[str, Callable[..., Plan]] = {
    "categorical": multivariate.plan_categorical,
    "choice": multivariate.plan_choice,
    "dirichlet": multivariate.plan_dirichlet,
    "integers": integers.plan_integers,
    "multinomial": multivariate.plan_multinomial,
    "multivariate_normal": multivariate.plan_multivariate_normal,
    "permutation": multivariate.plan_permutation,
    "shuffle": multivariate.plan_shuffle,
    "standard_exponential": algorithms.plan_standard_exponential,
    "standard_normal": algorithms.plan_standard_normal,
}


def _get_planner(name: str) -> Callable[..., Plan] | None:
    """Return the planner of the method `name`, or None if compiled code does not support it."""
    if name in _PLANNERS:
        return _PLANNERS[name]
    method = getattr(Generator, name, None)
    if name.startswith("_") or not inspect.isfunction(method):
        return None
    is_elementwise = {"size", "out"} <= set(inspect.signature(method).parameters)
    return functools.partial(elementwise.plan_by_tracing, name) if is_elementwise else None


def _remove_literals(numba_type: types.Type) -> types.Type:
    """Generalize literal types other than strings, so that one compilation serves all values."""
    if isinstance(numba_type, types.Tuple):
        return types.Tuple([_remove_literals(item) for item in numba_type])
    if isinstance(numba_type, types.StringLiteral):
        return numba_type
    return types.unliteral(numba_type)


class _MethodTypes(NamedTuple):
    bound_template: type[AbstractTemplate]
    unbound_function: types.Function  # takes the generator as its first argument


@functools.cache
def _register_method(name: str) -> _MethodTypes | None:
    """Register the typing and lowering of a method on first use. Return None if unsupported."""
    if (planner := _get_planner(name)) is None:
        return None
    _, *parameters = inspect.signature(getattr(Generator, name)).parameters.values()
    declared = inspect.Signature(parameters)
    # Numba misorders keyword-only arguments. Binding to `declared` rejects positional ones first.
    positional = [p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters]

    @functools.cache
    def compile_plan(
        argument_types: tuple[types.Type, ...],
    ) -> tuple[CompileResult, list[PlanValue]]:
        arguments = {
            parameter.name: make_plan_value(parameter.name, i, numba_type)
            for i, (parameter, numba_type) in enumerate(
                zip(parameters, argument_types, strict=True)
            )
        }
        helper, *helper_arguments = planner(**arguments)
        helper_types = (BUFFER, *map(get_numba_type, helper_arguments))
        helper.compile(helper_types)
        return helper.overloads[helper_types], helper_arguments

    class BoundTemplate(AbstractTemplate):
        key = GeneratorType, name
        prefer_literal = True

        def generic(self, args: Sequence[types.Type], kws: Mapping[str, types.Type]) -> Signature:
            try:
                bound = declared.bind(*args, **kws).arguments
            except TypeError as error:
                raise TypingError(f"{name}: {error}") from None
            infer_type = self.context.resolve_value_type_prefer_literal
            argument_types = tuple(
                _remove_literals(bound[p.name] if p.name in bound else infer_type(p.default))
                for p in parameters
            )
            return_type = compile_plan(argument_types)[0].signature.return_type
            result = signature(return_type, *argument_types, recvr=GENERATOR)
            return result.replace(pysig=inspect.Signature(positional))

    class UnboundTemplate(BoundTemplate):
        def generic(self, args: Sequence[types.Type], kws: Mapping[str, types.Type]) -> Signature:
            receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
            result = super().generic(args[1:], kws).as_function()
            return result.replace(pysig=inspect.Signature([receiver, *positional]))

    @lower_builtin(BoundTemplate.key, GeneratorType, types.VarArg(types.Any))
    def lower_call(
        context: BaseContext, builder: IRBuilder, call: Signature, values: Sequence[Value]
    ) -> Value:
        helper, plan_values = compile_plan(call.args[1:])
        context.add_linking_libs([helper.library])
        arguments = [get_generator_struct(context, builder, values[0]).buffer]
        arguments += [lower_plan_value(context, builder, v, values[1:]) for v in plan_values]
        result = context.call_internal(builder, helper.fndesc, helper.signature, arguments)
        return imputils.impl_ret_new_ref(context, builder, call.return_type, result)

    return _MethodTypes(BoundTemplate, types.Function(UnboundTemplate))


@infer_getattr
class _GeneratorAttributes(AttributeTemplate):
    key = GeneratorType

    def generic_resolve(self, generator: GeneratorType, name: str) -> types.Type | None:
        if name == "bit_generator":
            return BIT_GENERATOR
        method = _register_method(name)
        return method and types.BoundFunction(method.bound_template, generator)


@register_rewrite("after-inference")
class _UnbindMethodCalls(Rewrite):
    """Rewrites ``rng.method(...)`` as ``method(rng, ...)``.

    A bound method holds a reference to `rng`, and Numba cannot remove its reference counting around
    a call that may raise. The two atomic operations would cost more than a draw.
    """

    def __init__(self, state: StateDict) -> None:
        self._state = state

    def match(
        self,
        function: ir.FunctionIR,
        block: ir.Block,
        typemap: Mapping[str, types.Type],
        calltypes: Mapping[ir.Expr, Signature],
    ) -> bool:
        """Find a bound method of a generator whose only use is one call in `block`."""
        for binding in block.find_insts(ir.Assign):
            method_type = typemap[binding.target.name]
            if getattr(method_type, "this", None) is not GENERATOR or not binding.target.is_temp:
                continue
            references = [line for line in block.body if binding.target in line.list_vars()]
            calls = [call for call in block.find_exprs("call") if call.func == binding.target]
            if getattr(binding.value, "op", None) == "getattr" and len(references) == 2 and calls:
                self._match = block, binding, calls[0]
                return True
        return False

    def apply(self) -> ir.Block:
        block, binding, call = self._match
        state = self._state
        generator = binding.value.value
        name = binding.value.attr
        method = _register_method(name)
        assert method is not None
        function_type = method.unbound_function
        binding.value = ir.Global(name, SimpleNamespace(_numba_type_=function_type), binding.loc)
        del state.typemap[binding.target.name]  # a typemap does not allow overwriting
        state.typemap[binding.target.name] = function_type
        bound_signature = state.calltypes.pop(call)
        call.args = [generator, *call.args]
        keywords = dict(zip(bound_signature.pysig.parameters, bound_signature.args, strict=True))
        state.calltypes[call] = function_type.get_call_type(state.typingctx, (GENERATOR,), keywords)
        return block

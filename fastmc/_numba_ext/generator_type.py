"""The Numba type of a generator, and the token that ties cached code to this version of fastmc."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.datamodel import DataModelManager, models
from numba.core.typeconv import Conversion
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, register_model

from fastmc._runtime.object_cache import source_digest
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.signatures import BUFFER

NUMPY_GENERATOR = types.NumPyRandomGeneratorType("generator")

# What an ``@intrinsic`` returns: the signature of the call, and the function that emits it.
IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value]]


class GeneratorType(types.Type):
    """The type of a generator that uses fastmc's bit generator.

    Its name contains the source digest, so no signature cached by another version matches it.
    """

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_generator_type_v1, (self.name,)

    def can_convert_to(self, context: TypingContext, other: types.Type) -> Conversion | None:
        """Allow calls of functions whose explicit signature has NumPy's generator type."""
        return Conversion.safe if other == NUMPY_GENERATOR else None


GENERATOR = GeneratorType(f"fastmc.Generator#{source_digest().hex()[:16]}")


@restore_function
def _restore_generator_type_v1(name: str) -> GeneratorType:
    return GeneratorType(name)


@register_model(GeneratorType)
class _GeneratorModel(models.StructModel):
    def __init__(self, manager: DataModelManager, numba_type: GeneratorType) -> None:
        members = [
            ("meminfo", types.MemInfoPointer(types.voidptr)),
            ("buffer", BUFFER),
            ("parent", types.pyobject),  # null for a generator created in compiled code
        ]
        super().__init__(manager, numba_type, members)


class _CacheToken:
    """Is pickled with a user's cached function. Unpickling it in another version raises."""

    def __call__(self) -> None:
        """Do nothing. Numba calls this after it loads the function."""

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_cache_token_v1, (GENERATOR.name,)


_SEAL = _CacheToken()


@restore_function
def _restore_cache_token_v1(name: str) -> _CacheToken:
    if name != GENERATOR.name:
        raise OSError("compiled with another version of fastmc")  # Numba treats it as a cache miss
    return _SEAL


def uses_generator(compiled: CompileResult) -> bool:
    """Return whether a compiled function, or any that it calls, creates or accesses a generator."""
    return _SEAL in (compiled.reload_init or ())


def get_generator_struct(
    context: BaseContext, builder: ir.IRBuilder, generator: ir.Value | None = None
) -> cgutils.Structure:
    """Return the fields of `generator`, or of a new one.

    This attaches the cache token to the function being compiled, and thereby to its callers.
    """
    context.active_code_library._reload_init.add(_SEAL)
    return context.make_helper(builder, GENERATOR, generator)


@intrinsic
def get_buffer(_: TypingContext, generator: types.Type) -> IntrinsicDefinition | None:
    """Return a pointer to the stream buffer. The caller must keep `generator` alive."""

    def emit_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return get_generator_struct(context, builder, values[0]).buffer

    return (BUFFER(generator), emit_call) if generator == GENERATOR else None

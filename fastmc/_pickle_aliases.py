"""The private paths that pickles of format version 1 name, and what each one is now."""

import sys
import types

import fastmc
from fastmc._bitgen.affine_map import Affine
from fastmc._compiler.api import Explanation
from fastmc._distributions.discrete import _restore_weights_v1
from fastmc._distributions.inversion.distribution import _restore_table_v1
from fastmc._distributions.quantile.distribution import QuantileDistribution
from fastmc._inference.smc.particles import Particles
from fastmc._numba_ext.distribution import DistributionType
from fastmc._numba_ext.generator_type import GeneratorType, _restore_cache_token_v1
from fastmc._variates.sampler_spec import _restore_sampler_v1

# By the old module's path below `fastmc`. A string is the name of an object that is public now.
_OLD_PATHS: dict[str, tuple[str | tuple[str, object], ...]] = {
    "_distributions.box_muller": ("box_muller",),
    "_distributions.family": (("_family_named", _restore_sampler_v1),),
    "_engines.affine": (("Affine", Affine),),
    "_engines.lcg": ("LCG",),
    "_functions.evaluation": ("explain", ("Explanation", Explanation)),
    "_runtime.checks": ("ReliabilityWarning",),
    "_runtime.parallel": ("get_num_threads", "set_num_threads"),
    "estimation._expectation": ("expectation",),
    "estimation._integration": ("integrate",),
    "laws._compiled": (("DistributionType", DistributionType),),
    "laws._from_data": ("from_histogram", "from_weights"),
    "laws._from_functions": ("from_cdf", "from_pdf"),
    "laws._indexed": (("WeightsLaw", _restore_weights_v1),),
    "laws._inversion.law": (("TableLaw", _restore_table_v1),),
    "laws._quantile": ("from_ppf", ("QuantileLaw", QuantileDistribution)),
    "laws._sample": ("sample",),
    "random._njit.type": (("GeneratorType", GeneratorType), ("_revived", _restore_cache_token_v1)),
    "sampling._importance": ("importance_sample",),
    "sampling._metropolis": ("metropolis",),
    "sampling._particles": (("Particles", Particles),),
    "sampling._rejection": ("rejection_sample",),
    "sampling._resampling": ("resample",),
    "sampling._smc": ("smc",),
}


def install_aliases() -> None:
    """Put a module for each old path, and for its parents, in `sys.modules`.

    An unpickler of our own would not do: users call `pickle.load`, and pickles are nested.
    """
    for path, members in _OLD_PATHS.items():
        name = "fastmc"
        for part in path.split("."):
            name += f".{part}"
            module = sys.modules.setdefault(name, types.ModuleType(name))
        for member in members:
            pair = (member, getattr(fastmc, member)) if isinstance(member, str) else member
            setattr(module, *pair)

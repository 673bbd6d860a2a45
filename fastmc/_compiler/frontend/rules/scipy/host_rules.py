"""Host calls for the elementwise functions of SciPy, NumPy and `math` that have no lowering.

The functions are listed by name, so that registering their rules does not import SciPy.
"""

__lazy_modules__ = ["scipy"]

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from fastmc._compiler.frontend.array_tracer import ELEMENTWISE_NAMES, as_array
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules.complex_numbers import COMPLEX_RULES
from fastmc._compiler.frontend.rules.registry import RULES, Rule
from fastmc._compiler.frontend.rules.scipy.host_functions import (
    SpecialFunction,
    call_elementwise,
    call_pointwise,
)
from fastmc._compiler.frontend.rules.scipy.special import LOWERINGS

_SPECIAL_UFUNC_NAMES = """
    agm airy airye bdtr bdtrc bdtri bdtrik bdtrin bei beip ber berp besselpoly beta betainc betaincc
    betainccinv betaincinv betaln binom boxcox boxcox1p btdtria btdtrib chdtr chdtrc chdtri chdtriv
    chndtr chndtridf chndtrinc chndtrix cosdg cosm1 cotdg dawsn ellipe ellipeinc ellipj ellipk
    ellipkinc ellipkm1 elliprc elliprd elliprf elliprg elliprj entr erf erfc erfcinv erfcx erfi
    erfinv eval_chebyc eval_chebys eval_chebyt eval_chebyu eval_gegenbauer eval_genlaguerre
    eval_hermite eval_hermitenorm eval_jacobi eval_laguerre eval_legendre eval_sh_chebyt
    eval_sh_chebyu eval_sh_jacobi eval_sh_legendre exp1 exp10 expi expit expn exprel fdtr fdtrc
    fdtri fdtridfd fresnel gamma gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn gdtr
    gdtrc gdtria gdtrib gdtrix hankel1 hankel1e hankel2 hankel2e huber hyp0f1 hyp1f1 hyp2f1 hyperu
    i0 i0e i1 i1e inv_boxcox inv_boxcox1p it2i0k0 it2j0y0 it2struve0 itairy iti0k0 itj0y0
    itmodstruve0 itstruve0 iv ive j0 j1 jv jve k0 k0e k1 k1e kei keip kelvin ker kerp kl_div kn
    kolmogi kolmogorov kv kve log_expit log_ndtr log_wright_bessel loggamma logit lpmv mathieu_a
    mathieu_b mathieu_cem mathieu_modcem1 mathieu_modcem2 mathieu_modsem1 mathieu_modsem2
    mathieu_sem modfresnelm modfresnelp modstruve nbdtr nbdtrc nbdtri nbdtrik nbdtrin ncfdtr ncfdtri
    ncfdtridfd ncfdtridfn ncfdtrinc nctdtr nctdtridf nctdtrinc nctdtrit ndtr ndtri ndtri_exp
    nrdtrimn nrdtrisd obl_ang1 obl_ang1_cv obl_cv obl_rad1 obl_rad1_cv obl_rad2 obl_rad2_cv owens_t
    pbdv pbvv pbwa pdtr pdtrc pdtri pdtrik poch powm1 pro_ang1 pro_ang1_cv pro_cv pro_rad1
    pro_rad1_cv pro_rad2 pro_rad2_cv pseudo_huber psi radian rel_entr rgamma shichi sici sindg
    smirnov smirnovi spence stdtr stdtridf stdtrit struve tandg tklmbda voigt_profile wofz
    wright_bessel wrightomega xlog1py xlogy y0 y1 yn yv yve zetac
"""
_MULTIPLE_OUTPUT_NAMES = """
    airy airye ellipj fresnel it2i0k0 it2j0y0 itairy iti0k0 itj0y0 kelvin mathieu_cem
    mathieu_modcem1 mathieu_modcem2 mathieu_modsem1 mathieu_modsem2 mathieu_sem modfresnelm
    modfresnelp obl_ang1 obl_ang1_cv obl_rad1 obl_rad1_cv obl_rad2 obl_rad2_cv pbdv pbvv pbwa
    pro_ang1 pro_ang1_cv pro_rad1 pro_rad1_cv pro_rad2 pro_rad2_cv shichi sici divmod frexp modf
"""
# By the number of leading parameters that broadcast. The others must be constants.
_SPECIAL_WRAPPER_NAMES = {
    1: "factorial factorial2 factorialk",
    2: """
        comb perm stirling2 diric lambertw polygamma zeta jvp yvp ivp kvp h1vp h2vp spherical_jn
        spherical_yn spherical_in spherical_kn
    """,
    3: "assoc_laguerre",
}
_LEGENDRE_NAMES = ("legendre_p", "assoc_legendre_p", "sph_legendre_p")
_NUMPY_UFUNC_NAMES = """
    bitwise_count divmod frexp gcd lcm ldexp left_shift logaddexp2 modf nextafter right_shift
    signbit spacing
"""
_MATH_NAMES = """
    comb fma fmax fmin frexp gcd isclose isnormal isqrt issubnormal lcm ldexp modf nextafter perm
    remainder signbit ulp
"""


def _call_special_ufunc(name: str, /, *args: object) -> object:
    return call_elementwise(getattr(special, name), args)


def _call_special_wrapper(name: str, count: int, /, *args: object, **kwargs: object) -> object:
    function = getattr(special, name)
    signature = inspect.signature(function)
    arguments = signature.bind(*args, **kwargs).arguments
    operands = {
        parameter: value
        for parameter in list(signature.parameters)[:count]
        if (value := arguments.pop(parameter, None)) is not None
    }
    if arguments.get("out") is not None:
        abort_trace(f"{name} with an output argument is not compiled")
    if arguments.get("exact"):
        return call_pointwise(function, *operands.values(), **arguments)
    options = {parameter: specialize(value) for parameter, value in arguments.items()}
    return call_elementwise(function, (), operands, options)


def _call_legendre(name: str, /, *args: object, **options: Any) -> object:
    """These functions return a leading axis, over the orders of the derivatives."""
    if options.get("diff_n"):
        abort_trace(f"{name} with diff_n is not compiled")
    result = call_elementwise(SpecialFunction(name), args, options=options)
    return as_array(result)[None]


def _apply_lowering_or_host(
    lowering: Callable[..., Any], host_rule: Callable[..., object], /, *args: Any, **kwargs: Any
) -> object:
    result = None if kwargs else lowering(*args)
    return host_rule(*args, **kwargs) if result is None else result


_SPECIAL_RULES: dict[str, Rule] = {
    **{name: functools.partial(_call_special_ufunc, name) for name in _SPECIAL_UFUNC_NAMES.split()},
    **{
        name: functools.partial(_call_special_wrapper, name, count)
        for count, names in _SPECIAL_WRAPPER_NAMES.items()
        for name in names.split()
    },
    "sph_harm_y": lambda *args: call_elementwise(SpecialFunction("sph_harm_y"), args),
}
for _name, _rule in _SPECIAL_RULES.items():
    COMPLEX_RULES.setdefault(_name, _rule)
    if _name in LOWERINGS:
        RULES[_name] = functools.partial(_apply_lowering_or_host, LOWERINGS[_name], _rule)
    RULES.setdefault(_name, _rule)
for _name in _LEGENDRE_NAMES:
    RULES[_name] = functools.partial(_call_legendre, _name)
for _name in _NUMPY_UFUNC_NAMES.split():
    RULES.setdefault(_name, lambda *args, name=_name: call_elementwise(getattr(np, name), args))
for _name in _MATH_NAMES.split():
    if hasattr(math, _name):  # some are new in Python 3.13 or 3.15
        RULES.setdefault(f"math.{_name}", functools.partial(call_pointwise, getattr(math, _name)))
ELEMENTWISE_NAMES.update(
    {*_SPECIAL_UFUNC_NAMES.split(), *_NUMPY_UFUNC_NAMES.split()} - {*_MULTIPLE_OUTPUT_NAMES.split()}
)

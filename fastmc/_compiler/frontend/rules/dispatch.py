"""NumPy, as the rules that call it on tracers import it.

Such a call dispatches to `RULES` and returns a tracer, but NumPy's type stubs declare an array.
"""

from typing import Any

import numpy

np: Any = numpy

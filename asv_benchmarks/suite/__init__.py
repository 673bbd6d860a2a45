"""asv's benchmark directory, which exposes only `asv_benchmarks.benchmarks`.

asv imports every module of its directory, and runs each function whose name starts with ``time_``.
The studies need peer libraries and have such functions, so they must be outside it.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))  # last, so that the installed fastmc is timed

from asv_benchmarks.benchmarks import *  # noqa: F403

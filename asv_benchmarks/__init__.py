"""Benchmarks: tracked by asv, and compared with other libraries by ``python -m asv_benchmarks``."""

import sys
from pathlib import Path

# Some models are in `tests`, which asv does not install. Last on the path, the source tree does not
# hide the build of fastmc that asv measures.
sys.path.append(str(Path(__file__).parents[1]))

"""`Case`: a call of a generator method, with its reference distribution."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Case:
    """An elementwise method with fixed parameters, and the distribution of its draws."""

    method: str
    parameters: tuple
    distribution: Any  # has `cdf`, and optionally `ppf` and `support`
    keywords: dict = dataclasses.field(default_factory=dict)

    def draw(self, rng, size=None, parameters=None, **keywords):
        parameters = self.parameters if parameters is None else parameters
        return getattr(rng, self.method)(*parameters, size=size, **self.keywords, **keywords)

    def __str__(self):
        arguments = [
            *self.parameters,
            *(f"{name}={value}" for name, value in self.keywords.items()),
        ]
        return f"{self.method}({', '.join(map(str, arguments))})"

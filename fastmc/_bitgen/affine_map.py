"""The affine map ``x -> (a x + c) mod m``: its powers and its period."""

import functools
import itertools
import math
from typing import NamedTuple

_MILLER_RABIN_BASES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)  # sufficient below 2^64
_MAX_PREPERIOD = 64  # the maximum multiplicity of a prime factor of m


class Affine(NamedTuple):
    """The map ``x -> (a x + c) mod m``. The methods that analyze the period need ``m <= 2**64``."""

    a: int
    c: int
    m: int

    def __call__(self, x: int) -> int:
        return (self.a * x + self.c) % self.m

    def power(self, exponent: int) -> "Affine":
        """Return the composition of `exponent` copies of this map."""
        a, c, m = self
        if a <= 1:
            return Affine(a**exponent, c * (exponent if a else min(exponent, 1)) % m, m)
        a_power = pow(a, exponent, m * (a - 1))  # the larger modulus keeps the division exact
        return Affine(a_power % m, (a_power - 1) // (a - 1) * c % m, m)

    @property
    def has_full_period(self) -> bool:
        """Whether the period is `m`, by the conditions of Hull and Dobell (1962)."""
        a, c, m = self
        every_prime_divides = pow(a - 1, _MAX_PREPERIOD, m) == 0
        return math.gcd(c, m) == 1 and every_prime_divides and (m % 4 != 0 or a % 4 == 1)

    def count_distinct_values(self, seed: int) -> int:
        """Return the preperiod plus the period of the sequence that follows `seed`."""
        if self.has_full_period:
            return self.m
        on_cycle = self.power(_MAX_PREPERIOD)(seed)
        primes = _find_prime_factors(self.m)
        period = self.m * math.prod(p - 1 for p in primes)  # a multiple of every cycle's length
        for prime in primes.union(*(_find_prime_factors(p - 1) for p in primes)):
            while period % prime == 0 and self.power(period // prime)(on_cycle) == on_cycle:
                period //= prime
        period_map, x, preperiod = self.power(period), self(seed), 0
        while period_map(x) != x:
            x = self(x)
            preperiod += 1
        return preperiod + period


get_cached_power = functools.lru_cache(maxsize=256)(Affine.power)  # draws often repeat a size


def _is_prime(n: int) -> bool:
    """Apply the Miller-Rabin test to an `n` that none of the bases divides."""
    exponent = ((n - 1) & (1 - n)).bit_length() - 1
    odd_part = (n - 1) >> exponent
    return all(
        pow(base, odd_part, n) == 1
        or any(pow(base, odd_part << i, n) == n - 1 for i in range(exponent))
        for base in _MILLER_RABIN_BASES
    )


def _find_factor(n: int) -> int:
    """Return a proper factor of a composite `n`, by Pollard's rho method."""
    for shift in itertools.count(1):
        slow, fast, factor = 2, 2, 1
        while factor == 1:
            slow = (slow * slow + shift) % n
            fast = ((fast * fast + shift) ** 2 + shift) % n
            factor = math.gcd(slow - fast, n)
        if factor != n:
            break
    return factor


@functools.lru_cache(maxsize=256)
def _find_prime_factors(n: int) -> frozenset[int]:
    if n == 1:
        return frozenset()
    if small_prime := next((p for p in _MILLER_RABIN_BASES if n % p == 0), None):
        return _find_prime_factors(n // small_prime) | {small_prime}
    if _is_prime(n):
        return frozenset({n})
    factor = _find_factor(n)
    return _find_prime_factors(factor) | _find_prime_factors(n // factor)

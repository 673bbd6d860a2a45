"""`Manifold` and its subclasses: supports that are parameterized by intrinsic coordinates."""

import abc
import math

import numpy as np

from fastmc._distributions.elliptical import (
    MAX_JOINT_DIMENSION,
    EllipticalDistribution,
    get_cholesky_factor,
)
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import ROW_ALIGNMENT, TileFunction
from fastmc._math import expit, log_expit
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    fma,
    for_range,
    get_vector_width,
    rint,
    select_max,
    select_min,
    sqrt,
    to_vector,
)
from fastmc._tiles.combinators import (
    add_functions,
    fill_row,
    make_function_list,
    map_rows,
    sum_parts,
)

_SMALLEST_NORMAL = 2.0**-1022


class Manifold(abc.ABC):
    """A subset of `dimension` coordinates, parameterized by `intrinsic_dimension` others."""

    dimension: int
    intrinsic_dimension: int
    description: str

    @abc.abstractmethod
    def build_embedding(self) -> TileFunction:
        """Return the function from intrinsic coordinates to points, which works in place."""

    @abc.abstractmethod
    def build_log_volume(self) -> TileFunction:
        """Return the log volume element, whose addition converts a log density to intrinsic form.

        Densities on the manifold are relative to the measure that SciPy's `pdf` uses.
        """

    @abc.abstractmethod
    def project(self, points: FloatArray) -> FloatArray:
        """Return intrinsic coordinates for points of shape (n, dimension) on the manifold."""


@tile_function(int)
def _break_stick(call: CallSequence, _: Pointer, out: Tile, break_count: Vector) -> None:
    """Map logits to a point of the simplex by stick breaking, in place."""
    width = get_vector_width(2)
    for i in for_range(0, out.count, width):
        remainder = Variable(to_vector(1.0).broadcast(width))
        for j in for_range(0, break_count):
            logit = out.row(j).load(i, width)
            # A component never underflows to 0, where its logarithm is not finite.
            out.row(j).store(i, select_max(remainder.value * expit(logit), _SMALLEST_NORMAL))
            remainder.value = remainder.value * expit(-logit)
        out.row(break_count).store(i, select_max(remainder.value, _SMALLEST_NORMAL))


@tile_function(float, float, float)
def compute_logit_beta_log_density(
    call: CallSequence, logits: Pointer, out: Tile, a: Vector, b: Vector, log_constant: Vector
) -> None:
    """Output the log density of the logit of a beta(a, b) variate, given its log normalizer."""

    def compute_log_density(logit: Vector) -> Vector:
        linear_term = select_max(logit * -a, logit * b)
        return fma(log_expit(abs(logit)), a + b, log_constant - linear_term)

    map_rows(out.count, compute_log_density, out.rows, logits)


class Simplex(Manifold):
    """Stick breaking: coordinate `j` is the log ratio of component `j` to the sum of later ones."""

    description = "the simplex"

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension
        self.intrinsic_dimension = dimension - 1

    def build_embedding(self) -> TileFunction:
        return _break_stick(self.intrinsic_dimension)

    def build_log_volume(self) -> TileFunction:
        # The Jacobian is the product of all components.
        terms = [
            compute_logit_beta_log_density(1, remaining, 0)
            for remaining in range(self.intrinsic_dimension, 0, -1)
        ]
        return sum_parts(make_function_list(terms, [1] * len(terms)))

    def project(self, points: FloatArray) -> FloatArray:
        remaining_sums = np.cumsum(points[:, :0:-1], axis=1)[:, ::-1]
        return np.log(points[:, :-1]) - np.log(remaining_sums)


@tile_function(int)
def _normalize_points(call: CallSequence, _: Pointer, out: Tile, dimension: Vector) -> None:
    """Divide each point by its Euclidean norm, in place."""
    width = get_vector_width(4)
    for i in for_range(0, out.count, width):
        squared_norm = Variable(to_vector(_SMALLEST_NORMAL).broadcast(width))
        for j in for_range(0, dimension):
            x = out.row(j).load(i, width)
            squared_norm.value = fma(x, x, squared_norm.value)
        norm = sqrt(squared_norm.value)
        for j in for_range(0, dimension):
            out.row(j).store(i, out.row(j).load(i, width) / norm)


class Sphere(Manifold):
    """A direction times an auxiliary chi-distributed radius. Unlike angles, it is continuous."""

    description = "the unit sphere"

    def __init__(self, dimension: int) -> None:
        self.dimension = self.intrinsic_dimension = dimension

    def build_uniform_distribution(self) -> EllipticalDistribution:
        """Return the distribution of the intrinsic coordinates of a uniform direction."""
        dimension = self.dimension
        return EllipticalDistribution(
            np.zeros(dimension), np.eye(dimension), math.inf, (dimension,)
        )

    def build_embedding(self) -> TileFunction:
        return _normalize_points(self.dimension)

    def build_log_volume(self) -> TileFunction:
        half = self.dimension / 2
        log_area = math.log(2) + half * math.log(math.pi) - math.lgamma(half)
        return add_functions(
            self.build_uniform_distribution().build_log_density(), fill_row(log_area)
        )

    def project(self, points: FloatArray) -> FloatArray:
        return points * (math.sqrt(self.dimension) / np.hypot.reduce(abs(points), axis=1)[:, None])


@tile_function(np.float64, np.float64, int, int)
def _apply_affine_map(
    call: CallSequence,
    _: Pointer,
    out: Tile,
    matrix: Pointer,
    offset: Pointer,
    rank: Vector,
    dimension: Vector,
) -> None:
    """Replace each point `x` of `rank` coordinates by ``offset + matrix @ x``."""
    width = get_vector_width(4)
    inputs = allocate_stack(MAX_JOINT_DIMENSION * ROW_ALIGNMENT, np.float64)
    for first in for_range(0, out.count, width):
        for j in for_range(0, rank):
            inputs.store(j * width, out.row(j).load(first, width))
        for i in for_range(0, dimension):
            total = Variable(offset[i].broadcast(width))
            for j in for_range(0, rank):
                total.value = fma(inputs.load(j * width, width), matrix[i * rank + j], total.value)
            out.row(i).store(first, total.value)


class AffineSubspace(Manifold):
    """The points ``offset + matrix @ x[pivots]``: the `pivots` determine all other coordinates."""

    def __init__(self, matrix: FloatArray, offset: FloatArray, pivots: list[int]) -> None:
        self.matrix = np.ascontiguousarray(matrix)
        self.offset = offset
        self.pivots = pivots
        self.dimension, self.intrinsic_dimension = matrix.shape
        self.description = f"an affine subspace of dimension {len(pivots)}"

    def build_embedding(self) -> TileFunction:
        return _apply_affine_map(self.matrix, self.offset, self.intrinsic_dimension, self.dimension)

    def build_log_volume(self) -> TileFunction:
        gram_factor = get_cholesky_factor(np.einsum("ij,ik->jk", self.matrix, self.matrix))
        return fill_row(math.fsum(map(math.log, gram_factor.diagonal().tolist())))

    def project(self, points: FloatArray) -> FloatArray:
        return points[:, self.pivots]


@tile_function(float, float)
def _wrap_angle(call: CallSequence, _: Pointer, out: Tile, loc: Vector, scale: Vector) -> None:
    def wrap(deviation: Vector) -> Vector:
        angle = fma(deviation, scale, loc)
        wrapped = fma(rint(angle * (1 / math.tau)), -math.tau, angle)
        return select_min(select_max(wrapped, -math.pi), math.pi)

    map_rows(out.count, wrap, out.rows, out.rows)


class Circle(Manifold):
    """The angle ``loc + scale * u``, wrapped to [-pi, pi]. A mode at `loc` is at ``u = 0``."""

    dimension = intrinsic_dimension = 1
    description = "the circle"

    def __init__(self, loc: float, scale: float) -> None:
        self.loc = loc
        self.scale = scale

    def build_embedding(self) -> TileFunction:
        return _wrap_angle(self.loc, self.scale)

    def build_log_volume(self) -> TileFunction:
        return fill_row(math.log(self.scale))

    def project(self, points: FloatArray) -> FloatArray:
        return (np.mod(points - self.loc + math.pi, math.tau) - math.pi) / self.scale

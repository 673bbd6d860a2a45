"""`RandomState`: parity with NumPy, seeding and state."""

import copy
import inspect
import json
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.utils import check_random_state

from fastmc import random
from tests.random.calls import ELEMENTWISE_PARAMETERS, METHOD_ARGUMENTS
from tests.support import fit

METHODS = [name for name in dir(np.random.RandomState) if not name.startswith("_")]
LEGACY_ARGUMENTS = {
    **{name: arguments for name, arguments in METHOD_ARGUMENTS.items() if name in METHODS},
    "dirichlet": ([1, 2], 3),
    "rand": (2, 3),
    "randn": (3,),
    "randint": (3, 1000, 5),
    "random_sample": (5,),
    "tomaxint": (5,),
}


class NamedRandomState(random.RandomState):
    def __init__(self, name, seed):
        super().__init__(seed)
        self.name = name


def get_outcome(state, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = eval(f"state.{call}", {"state": state, "np": np})
        except Exception as error:
            return type(error)
    return type(result), np.shape(result), np.asarray(result).dtype, [w.category for w in caught]


@pytest.mark.parametrize("name", METHODS)
def test_signatures_match_numpy(name):
    actual, expected = (
        [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]
        for method in (getattr(random.RandomState, name), getattr(np.random.RandomState, name))
    )
    assert actual == expected


@pytest.mark.parametrize("name", sorted(ELEMENTWISE_PARAMETERS.keys() & METHODS))
def test_elementwise_methods_match_generator(name):
    legacy, rng = random.RandomState(random.PhiloxXoshiro(1)), random.default_rng(1)
    for size in (None, 100):
        actual, expected = (
            getattr(x, name)(*ELEMENTWISE_PARAMETERS[name], size=size) for x in (legacy, rng)
        )
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "call",
    [
        "rand()",
        "rand(2,3)",
        "rand(0)",
        "rand((2,3))",
        "rand(2.0)",
        "randn()",
        "randn(2,3)",
        "randn(-1)",
        "tomaxint()",
        "tomaxint(2)",
        "randint(5)",
        "randint(2.5)",
        "randint(0)",
        "randint(5,dtype='l')",
        "randint(2,dtype=bool)",
        "randint([5,6])",
        "randint(5,size=())",
        "randint(5,dtype='>i4')",
        "randint(5,dtype=float)",
        "bytes(3)",
        "random_integers(4)",
        "random_integers(1,2,3)",
        "uniform(3,1)",
        "uniform([3,0],1)",
        "uniform(0,np.inf)",
        "choice(5)",
        "choice(5,())",
        "choice(['a','b'])",
        "choice((1,2),3)",
        "choice([[1,2]])",
        "choice(3.0)",
        "choice(0)",
        "choice([],0)",
        "choice(2,3,False)",
        "choice(2,p=[.5,.6])",
        "choice(2,p=[.5,.5])",
        "choice([None])",
        "choice(np.array(3))",
        "choice(np.ma.array([1,2]),2)",
        "choice(range(4),2,False)",
        "permutation(3)",
        "permutation(2.0)",
        "permutation('abc')",
        "permutation([[1,2],[3,4]])",
        "shuffle([1,2])",
        "shuffle(3)",
        "dirichlet([0,1])",
        "dirichlet([1,1],2)",
        "multinomial(3.5,[.5,.5])",
        "multinomial([3],[.5,.5])",
        "multinomial(3,[[.5,.5]])",
        "multinomial(3,1)",
        "multinomial(3,[],2)",
        "multinomial(-1,[1])",
        "multivariate_normal([0],[[1]],2)",
        "multivariate_normal([0],[[-1]])",
        "hypergeometric(3,3,0)",
        "hypergeometric(3*10**9,10**10,5)",
        "seed(-1)",
        "seed(2**32)",
        "seed(1.5)",
        "seed([])",
        "seed([[1,2]])",
        "seed([1,2**32])",
        "seed('1')",
        "seed(np.random.SeedSequence(1))",
        "seed(np.uint8(3))",
        "seed(range(3))",
        "seed(np.array([[3]]))",
        "set_state(3)",
        "set_state(('MT19937',))",
        "set_state({})",
        "set_state(np.random.PCG64(1).state)",
        "set_state(('x',np.ones(624),0))",
        "set_state(('x',*state.get_state()[1:]))",
        "set_state(np.array(state.get_state(),object))",
    ],
)
def test_types_and_errors_match_numpy(call):
    state = random.RandomState(1)
    actual = get_outcome(state, call)
    assert actual == get_outcome(np.random.RandomState(1), call)
    if isinstance(actual, type):
        assert state.rand() == random.RandomState(1).rand()


def test_warnings_point_at_the_caller():
    state = random.RandomState(1)
    for call in (
        lambda: state.shuffle({0: 0, 1: 1}),
        lambda: state.multivariate_normal([0], [[-1]]),
        lambda: state.random_integers(3),
    ):
        with pytest.warns((UserWarning, RuntimeWarning, DeprecationWarning)) as caught:
            call()
        assert caught[0].filename == __file__


def test_legacy_methods_follow_their_distributions():
    state = random.RandomState(1)
    fit.assert_follows(state.uniform(5, -3, 10**5), stats.uniform(-3, 8))
    fit.assert_follows(state.randn(100, 1000).ravel(), stats.norm())
    fit.assert_follows(state.randint(-3, 9, 10**5), stats.randint(-3, 9))
    fit.assert_follows(state.tomaxint(10**5) / np.iinfo(np.long).max, stats.uniform())


def test_distinct_seeds_give_distinct_streams():
    first_draws = [random.RandomState(seed).rand() for seed in (0, 1, [1, 0], [0, 1], None, None)]
    assert len({*first_draws, random.default_rng(1).random()}) == 7
    state = random.RandomState()
    bit_generator = state._bit_generator
    state.seed(np.int16(1))
    assert random.Generator(bit_generator).random() == first_draws[1]


@pytest.mark.parametrize("source", ["PCG64", "MT19937", "saved tuple", "saved dict"])
def test_numpy_backend_reproduces_legacy_values(source):
    if source.startswith("saved"):
        fastmc_rng, numpy_rng = random.RandomState(5), np.random.RandomState(1)
        numpy_rng.randn()  # leaves a cached normal
        fastmc_rng.set_state(numpy_rng.get_state(legacy=source == "saved tuple"))
    else:
        bit_generator_type = getattr(np.random, source)
        fastmc_rng, numpy_rng = (
            random.RandomState(bit_generator_type(1)),
            np.random.RandomState(bit_generator_type(1)),
        )
    assert fastmc_rng.randn() == numpy_rng.randn()
    fastmc_rng = pickle.loads(pickle.dumps(fastmc_rng))
    assert set(METHODS) - set(LEGACY_ARGUMENTS) == {
        *("get_state", "set_state", "seed", "random_integers", "shuffle")
    }
    for name, arguments in LEGACY_ARGUMENTS.items():
        assert_array_equal(
            getattr(fastmc_rng, name)(*arguments), getattr(numpy_rng, name)(*arguments), name
        )
    assert_equal(fastmc_rng.get_state(legacy=False), numpy_rng.get_state(legacy=False))


def test_seed_keeps_a_chosen_bit_generator_but_not_a_restored_one():
    chosen, restored = random.RandomState(np.random.MT19937()), random.RandomState()
    restored.set_state(np.random.RandomState(1).get_state())
    for state, module in ((chosen, np.random), (restored, random)):
        state = copy.deepcopy(state)
        state.seed(2)
        assert state.rand() == module.RandomState(2).rand()


def test_state_round_trips_through_every_representation():
    state, other = random.RandomState(1), random.RandomState(np.random.MT19937(1))
    random.default_rng(state).standard_normal(1001, method="box_muller")
    _, key, *rest = saved = state.get_state()
    assert (key.shape, key.dtype) == ((624,), np.uint32)
    stored = json.loads(json.dumps(["MT19937", key.tolist(), *rest]))
    for representation in (
        saved,
        stored,
        state.get_state(legacy=False),
        state._bit_generator.state,
    ):
        other.set_state(representation)
        assert other._bit_generator.state == state._bit_generator.state
        other.rand()
    numpy_state = np.random.RandomState()
    numpy_state.set_state(saved)
    fit.assert_follows(numpy_state.rand(10**4), stats.uniform())


@pytest.mark.parametrize("seed", [lambda: 1, lambda: np.random.MT19937(1)])
def test_copies_of_a_subclass_keep_type_attributes_and_state(seed):
    state = NamedRandomState("a", seed())
    state.randn(1001)
    copies = [copy.deepcopy(state), pickle.loads(pickle.dumps(state))]
    expected = state.randn(3).tolist()
    assert [(type(c), c.name, c.randn(3).tolist()) for c in copies] == [
        (NamedRandomState, "a", expected)
    ] * 2


def test_scikit_learn_accepts_and_clones_random_state():
    state, x = random.RandomState(1), np.arange(20.0)[:, None]
    assert check_random_state(state) is state
    forest = RandomForestRegressor(3, random_state=state)
    first, second = (clone(forest).fit(x, x[:, 0] ** 2).predict(x) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize("seed", [0, 1, 0x9E3779B9, 2**32 - 1])
def test_reseeding_with_a_python_integer_equals_the_general_path(seed):
    state = random.RandomState(5)
    state.rand(3)
    state.seed(seed)
    expected = random.RandomState(np.int64(seed))
    assert state._bit_generator.state == expected._bit_generator.state
    assert state.rand() == expected.rand()

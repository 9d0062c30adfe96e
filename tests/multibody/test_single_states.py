"""One state takes a shorter way through joint space than a batch does, with the same results and the same checks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import discmech as dm

from support import robots

STATES = np.random.default_rng(0).uniform(-1, 1, (3, 50, 6))


@pytest.fixture(scope="module")
def tree():
    tree = robots.load("ur5_robot.urdf").joint_space()
    tree.forward_dynamics(*STATES)
    return tree


def test_one_state_has_the_bits_of_its_row_in_a_batch(tree):
    for function, arguments in [
        (tree.inverse_dynamics, STATES),
        (tree.forward_dynamics, STATES),
        (tree.mass_matrix, STATES[:1]),
    ]:
        batch = function(*arguments)
        assert np.array_equal([function(*state) for state in arguments.swapaxes(0, 1)], batch)


@pytest.mark.parametrize(
    "v",
    [
        0,
        0.0,
        2,
        [1, 2, 3, 4, 5, 6],
        np.arange(6),
        np.arange(12.0)[::-2],
        np.ones(6, "f4"),
        np.arange(6.0).astype(">f8"),
    ],
    ids=repr,
)
def test_any_numbers_will_do(tree, v):
    q, _, tau = STATES[:, 0]
    expected = tree.forward_dynamics(q[None], np.broadcast_to(np.array(v, dtype=float), (1, 6)), tau)
    assert np.array_equal(tree.forward_dynamics(q, v, tau), expected[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"v": np.array([0, 0, np.nan, 0, 0, 0])}, r"v must be finite, but v\[2\] is nan"),
        ({"tau": np.full(6, -np.inf)}, "tau must be finite"),
        ({"q": np.zeros(5), "v": np.zeros(7)}, "last axis of q must have an entry for each of the 6"),
        ({"q": np.zeros(6, complex)}, "q must hold real numbers"),
        ({"t": np.inf}, "t must be finite"),
        ({"v": None}, "v must hold real numbers"),
    ],
)
def test_bad_input_is_still_refused(tree, changes, message):
    with pytest.raises(dm.ModelError, match=message):
        tree.forward_dynamics(**dict(zip(("q", "v", "tau"), STATES[:, 0], strict=True)) | changes)


def test_threads_do_not_disturb_each_other(tree):
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(tree.forward_dynamics, *np.tile(STATES, (1, 20, 1))))
    assert np.array_equal(found, np.tile(tree.forward_dynamics(*STATES), (20, 1)))

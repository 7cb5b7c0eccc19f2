"""The helpers that the filters are written in."""

import numpy as np
import pytest

from lmsnet_node.filters.algebra import solve


def test_a_singular_matrix_in_one_lane_spoils_no_other_lane():
    matrices = np.array([2 * np.eye(2), np.ones((2, 2)), 4 * np.eye(2)])
    solved = solve(matrices, np.ones((3, 2)))
    assert np.isnan(solved[1]).all()
    assert solved[[0, 2]] == pytest.approx(np.array([[0.5, 0.5], [0.25, 0.25]]))

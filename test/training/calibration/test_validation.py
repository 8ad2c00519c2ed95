from dataclasses import replace

import numpy as np
import pytest

from pan_ros.datasets.base import Boxes, Dataset, Sample
from pan_ros.task_type import TaskType
from pan_ros.training.calibration.validation import compare_errors, compute_scope_weights, is_improvement

BEFORE = np.ones(20)
BETTER, WORSE, NOISY = 0.5 * BEFORE, 1.1 * BEFORE, np.tile([0.2, 1.7], 10)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([BETTER], True),
        ([BEFORE], False),
        ([NOISY], False),
        ([BETTER, NOISY], True),
        ([BETTER, WORSE], False),
    ],
    ids=["better", "equal", "within noise", "better on one source", "worse on one source"],
)
def test_a_set_is_accepted_only_with_a_significant_gain_and_no_significant_loss(errors, expected):
    assert is_improvement([compare_errors(BEFORE, after, "mild") for after in errors]) == expected


@pytest.mark.parametrize(
    ("counts", "is_self_labeled", "expected"),
    [
        ((40, 15, 14), False, {"frequent classes": [0, 1, 0], "all classes": [0, 1, 1]}),
        ((40, 3, 2), False, {"frequent classes": [0, 1, 0], "all classes": [0, 1, 1]}),
        ((1, 20, 15), False, {"": [0, 1, 1]}),
        ((9, 50, 49), True, {"classes weighted by box count": [0, 50, 49], "frequent classes": [0, 1, 0]}),
    ],
    ids=["a rare class", "only rare classes", "no rare class", "the model's own labels"],
)
def test_rare_classes_do_not_decide_unless_all_shared_ones_are_rare(counts, is_self_labeled, expected):
    rows = [[0, 0, 9, 9, class_id, False] for class_id in np.repeat(range(3), counts)]
    samples = [Sample("", None, Boxes.from_rows(rows))]
    dataset = Dataset("street", TaskType.DETECTOR, "abc", samples, is_self_labeled=is_self_labeled)
    scopes = compute_scope_weights(dataset, np.array([False, True, True]))
    assert [(name, weights.tolist()) for name, weights in scopes.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("main", "guard", "expected"), [(BETTER, NOISY, True), (BETTER, WORSE, False), (NOISY, BETTER, False)]
)
def test_a_guard_can_reject_a_set_but_not_accept_one(main, guard, expected):
    comparisons = [
        compare_errors(BEFORE, main, ""),
        replace(compare_errors(BEFORE, guard, ""), is_guard=True),
    ]
    assert is_improvement(comparisons) == expected

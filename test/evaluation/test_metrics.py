import numpy as np
import pytest

from pan_ros.datasets.base import Boxes, Sample
from pan_ros.errors import ConfigurationError, FileFormatError
from pan_ros.evaluation.metrics import Accuracy, MeanAveragePrecision, MeanIoU, compute_mean_corruption_error
from pan_ros.results import Classification, Detections, Result


@pytest.fixture
def metric():
    return MeanIoU(["road", "pavement", "unicorn"], ["sidewalk", "road", "train"])


def test_reports_class_mapping_and_unscored_classes(metric):
    assert (metric.class_mapping, metric.unscored_classes) == (
        {"road": "road", "pavement": "sidewalk"},
        ["train"],
    )


def test_iou_scores_only_shared_classes(metric):
    truth, actual = np.array([[0, 0, 1, 1, 1, 2, 255]], np.uint8), np.array([[1, 0, 0, 0, 2, 0, 1]], np.uint8)
    sample = Sample("", None, read_mask=lambda: truth)
    records = [metric.create_record(result, sample, truth) for result in (Result(None, mask=actual), None)]
    np.testing.assert_allclose(
        metric.score_per_class(records, np.eye(2)), [[1 / 2, 2 / 4, np.nan], [0, 0, np.nan]]
    )


def test_iou_rejects_class_id_out_of_range(metric):
    mask = np.full((1, 7), 9, np.uint8)
    with pytest.raises(FileFormatError, match="holds 9"):
        metric.create_record(None, Sample("", None, read_mask=lambda: mask), mask)


@pytest.mark.parametrize(
    ("model", "dataset_names", "predicted"),
    [
        ([str(n) + "x" for n in range(1000)], ["n01440764", "n01443537"], 1),
        (["cat", "Dog"], ["ant", "dog"], 1),
        ("ab", "01", 1),
    ],
)
def test_classes_match_by_synset_name_or_index(model, dataset_names, predicted):
    metric, result = (
        Accuracy(model, dataset_names),
        Result(None, classification=Classification([1], [predicted], model)),
    )
    records = [
        metric.create_record(prediction, Sample("", None, label=1), None) for prediction in (result, None)
    ]
    assert metric.compute_score(records, np.ones((1, 2))) == 50


def test_a_score_can_weight_its_classes():
    metric = MeanAveragePrecision("abc", "abc")
    sample = Sample("", None, Boxes.from_rows([[0, 0, 9, 9, 0, False], [20, 20, 29, 29, 1, False]]))
    detections = Detections(np.array([[0.0, 0, 9, 9]]), np.ones(1), np.zeros(1, int), "abc")
    records = [metric.create_record(Result(None, detections=detections), sample, np.zeros((32, 32, 3)))]
    # Class c has no box, so its weight does not count.
    assert metric.compute_score(records, np.ones((1, 1)), np.array([3, 1, 5])) == pytest.approx([75])


def test_no_shared_class_is_an_error():
    with pytest.raises(ConfigurationError, match="no class in common"):
        Accuracy(["cat"], ["dog"])


def test_mce_is_normalized_by_alexnet_error():
    accuracy = {"fog-1": 100 - 71.9, "fog-5": 100 - 91.9, "snow-3": 100 - 86.7 / 2, "original": 0}
    assert compute_mean_corruption_error(accuracy) == pytest.approx(75)


def test_exact_names_take_precedence_over_synonyms():
    assert Accuracy(["pedestrian", "people"], ["People", "pedestrian"]).dataset_class_ids.tolist() == [1, 0]


def test_mce_is_the_mean_error_outside_imagenet():
    assert Accuracy(list(map(str, range(1000))), ["1"]).is_imagenet
    normalize = Accuracy("ab", "01").is_imagenet
    accuracy = {"fog-1": 90, "fog-5": 70, "snow-3": 60, "spatter-3": 0}
    assert compute_mean_corruption_error(accuracy, normalize) == pytest.approx(30)


def test_rejects_classes_numbered_from_one():
    with pytest.raises(ConfigurationError, match="from 1 to 2"):
        Accuracy("ab", "12")


def test_unicode_normalization_does_not_affect_class_matching():
    assert Accuracy(["caf\u00e9"], ["bus", "cafe\u0301"]).dataset_class_ids.tolist() == [1]

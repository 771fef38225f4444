"""Roles for tasks that declare none, and for manifests that state none."""

import pytest

from tokenbeam.dataset.features import Feature, Role, fill_missing_roles, get_default_roles


def infer_roles(feature_names, task_type, task_config, **config):
    features = fill_missing_roles(dict.fromkeys(feature_names, Feature()), task_type, {"task": task_config, **config})
    return [feature.role for feature in features.values()]


@pytest.mark.parametrize(
    ("feature_names", "is_causal", "expected"),
    [
        (["input_ids", "segment_ids", "label_ids", "x"], False, ["tokens", "token_types", "label", "other"]),
        (["input_ids", "segment_ids", "positions"], False, ["tokens", "document_ids", "positions"]),
        (["input_ids", "segment_ids", "loss_mask"], True, ["causal_tokens", "document_ids", "loss_mask"]),
    ],
)
def test_default_roles_follow_conventional_names(feature_names, is_causal, expected):
    assert list(get_default_roles(feature_names, is_causal=is_causal).values()) == expected


@pytest.mark.parametrize(
    ("name", "task_type", "task_config", "config", "expected"),
    [
        ("weight", "classification", {"weight": "w"}, {}, Role.SAMPLE_WEIGHT),
        ("weight", "classification", {"weight": None, "carry": {"weight": "float32"}}, {}, Role.OTHER),
        ("weight", "classification", {"weight": None, "carry": ["kg"]}, {"preprocessing_fn": "a:b"}, Role.OTHER),
        ("weight", "regression", {"weight": "w", "carry": ["weight"]}, {"preprocessing_fn": "a:b"}, Role.SAMPLE_WEIGHT),
        ("label_ids", "encode", {"carry": ["stars"]}, {"preprocessing_fn": "a:b"}, Role.OTHER),
        ("positions", "causal_lm", {"packing": "none"}, {"preprocessing_fn": "a:b"}, Role.OTHER),
        ("label_ids", "my_task:Custom", {}, {}, Role.LABEL),
        ("label_ids", "my_task:Custom", {"carry": ["label_ids"]}, {}, Role.OTHER),
        ("input_ids", "my_task:Custom", {}, {}, Role.TOKENS),
        ("input_ids", "my_task:CausalSubclass", {"packing": "concat", "pad": True}, {}, Role.CAUSAL_TOKENS),
    ],
)
def test_missing_role_is_inferred_from_task_and_config(name, task_type, task_config, config, expected):
    assert infer_roles([name], task_type, task_config, **config) == [expected]


def test_stated_role_is_kept():
    features = {"label_ids": Feature(role=Role.OTHER), "target": Feature(role=Role.LABEL)}
    assert fill_missing_roles(features, "classification", {}) == features

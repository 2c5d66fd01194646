import numpy as np

from .case import case, floats, integers, random

ML = "ai.onnx.ml."
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def numbers(count, scale=1.0):
    return floats(count, scale=scale).tolist()


def rows():
    """Whole numbers, so that many meet a threshold exactly, and a few NaN."""
    return np.where(random.rand(12, 4) < 0.1, np.nan, integers(-2, 3, 12, 4)).astype(np.float32)


def forest(prefix, targets, weights=numbers, trees=11):
    """Full trees of seven nodes, with every kind of test."""
    ids, tree_ids = np.tile(np.arange(7), trees), np.repeat(np.arange(trees), 7)
    leaf = ids >= 3
    columns = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(leaf, "LEAF", random.choice(TESTS, ids.size)),
        "nodes_featureids": integers(0, 4, ids.size),
        "nodes_values": integers(-1, 2, ids.size, dtype=np.float32),
        "nodes_truenodeids": np.where(leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * ids + 2),
        "nodes_missing_value_tracks_true": integers(0, 2, ids.size),
        f"{prefix}_treeids": tree_ids[leaf],
        f"{prefix}_nodeids": ids[leaf],
        f"{prefix}_ids": integers(0, targets, leaf.sum()),
    }
    return {key: column.tolist() for key, column in columns.items()} | {f"{prefix}_weights": weights(leaf.sum())}


def shares(count):
    return (random.rand(count) / 11).tolist()


for aggregate in ["SUM", "AVERAGE", "MIN", "MAX"]:
    settings = {"n_targets": 3, "aggregate_function": aggregate, "base_values": numbers(3)}
    case(f"TreeRegressor_{aggregate}", ML + "TreeEnsembleRegressor", [rows()], **settings, **forest("target", 3))
settings = {"n_targets": 1, "post_transform": "PROBIT", **forest("target", 1, shares)}
case("TreeRegressor_probit", ML + "TreeEnsembleRegressor", [rows()], atol=3e-3, **settings)  # the peer approximates it

for transform in ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]:
    settings = {"classlabels_strings": ["x", "y", "z"], "post_transform": transform, **forest("class", 3)}
    case(f"TreeClassifier_{transform}", ML + "TreeEnsembleClassifier", [rows()], 2, **settings)
for name, settings in {
    "margin": forest("class", 1),
    "boosted": forest("class", 1) | {"post_transform": "LOGISTIC", "base_values": [0.3]},
}.items():
    case(
        f"TreeClassifier_binary_{name}",
        ML + "TreeEnsembleClassifier",
        [rows()],
        2,
        classlabels_int64s=[4, 7],
        **settings,
    )

settings = {"coefficients": numbers(12), "intercepts": numbers(3), "post_transform": "SOFTMAX"}
case("LinearClassifier", ML + "LinearClassifier", [floats(6, 4)], 2, classlabels_ints=[5, 6, 9], **settings)
case(
    "LinearRegressor", ML + "LinearRegressor", [floats(6, 4)], targets=2, coefficients=numbers(8), intercepts=[1.0, 2.0]
)


def machine(kernel):
    return {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": numbers(32)}


for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
    settings = {"n_supports": 8, "coefficients": numbers(8), "rho": [0.2], **machine(kernel)}
    case(f"SVMRegressor_{kernel}", ML + "SVMRegressor", [floats(6, 4)], **settings)
settings = {"coefficients": numbers(4), "rho": [0.2], "kernel_params": [0.0, 0.0, 0.0]}
case("SVMRegressor_one_class", ML + "SVMRegressor", [floats(6, 4)], one_class=1, **settings)

for counts in [[5, 3], [2, 1, 3, 2]]:
    classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
    settings = {"vectors_per_class": counts, "classlabels_strings": list("abcd")[:classes], **machine("RBF")}
    settings |= {"coefficients": numbers(8 * (classes - 1), 3), "rho": numbers(pairs, 0.2)}
    case(f"SVMClassifier_{classes}", ML + "SVMClassifier", [floats(9, 4)], 2, **settings)
    settings |= {"prob_a": numbers(pairs), "prob_b": numbers(pairs)}
    case(f"SVMClassifier_{classes}_probabilities", ML + "SVMClassifier", [floats(9, 4)], 2, **settings)

for norm in ["MAX", "L1", "L2"]:
    case(f"Normalizer_{norm}", ML + "Normalizer", [floats(3, 4) * np.float32([[1], [0], [1]])], norm=norm)
case("Scaler", ML + "Scaler", [integers(0, 9, 3, 4)], offset=numbers(4), scale=numbers(4))
case("Imputer_nan", ML + "Imputer", [rows()], imputed_value_floats=numbers(4), replaced_value_float=np.nan)
case("Imputer_integers", ML + "Imputer", [integers(0, 3, 3, 4)], imputed_value_int64s=[9], replaced_value_int64=1)
case("FeatureVectorizer", ML + "FeatureVectorizer", [floats(2, 3), floats(2, 2)], inputdimensions=[2, 4])

WORDS = np.array([["b", "?"], ["a", "b"]], object)
case("OneHotEncoder_strings", ML + "OneHotEncoder", [WORDS], cats_strings=["a", "b"])
case("OneHotEncoder_floats", ML + "OneHotEncoder", [np.float32([3, 1, 2])], cats_int64s=[1, 3])
case("CategoryMapper_to_integers", ML + "CategoryMapper", [WORDS], cats_strings=["a", "b"], cats_int64s=[7, 8])
case(
    "CategoryMapper_to_strings", ML + "CategoryMapper", [np.int64([8, 0])], cats_strings=["a", "b"], cats_int64s=[7, 8]
)
case("LabelEncoder_floats", ML + "LabelEncoder", [np.float32([2, 0.5, 3])], keys_floats=[0.5, 2], values_int64s=[4, 5])

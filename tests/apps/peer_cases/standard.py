import itertools

import numpy as np

from .case import Weight, case, floats, integers, random, weight


def recurrence(name, operator, direction="bidirectional", peepholes=False, lengths=(5, 2, 4), **attributes):
    gates, ways = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator], 2 if direction == "bidirectional" else 1
    inputs = [floats(5, 3, 6), weight(ways, gates * 4, 6), weight(ways, gates * 4, 4), weight(ways, gates * 8)]
    inputs += [lengths and np.int32(lengths), floats(ways, 3, 4)]
    if operator == "LSTM":
        inputs += [floats(ways, 3, 4), weight(ways, 12) if peepholes else None]
    case(name, operator, inputs, 3 if operator == "LSTM" else 2, hidden_size=4, direction=direction, **attributes)


for operator in ["RNN", "GRU", "LSTM"]:
    recurrence(f"{operator}_ragged_both_ways", operator)
    recurrence(f"{operator}_reverse", operator, "reverse", lengths=None)
    recurrence(f"{operator}_clipped", operator, "forward", clip=0.4)
recurrence("GRU_linear_before_reset", "GRU", linear_before_reset=1)
recurrence("LSTM_peepholes", "LSTM", peepholes=True)
recurrence("LSTM_input_forget", "LSTM", input_forget=1)
recurrence(
    "LSTM_activations_take_their_own_parameters",
    "LSTM",
    activations=["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Affine"],
    activation_alpha=[0.3, 0.1, 0.9, 0.7],
    activation_beta=[0.4, 1.2, 0.1],
)

for mode, padding, corners in itertools.product(["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1]):
    settings = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    inputs = [floats(2, 2, 4, 5), floats(2, 3, 4, 2, scale=2)]
    case(f"GridSample_{mode}_{padding}_{corners}", "GridSample", inputs, **settings)
for padding in ["zeros", "reflection"]:
    inputs = [floats(1, 2, 4, 5), floats(1, 3, 4, 2, scale=2)]
    case(f"GridSample_cubic_{padding}", "GridSample", inputs, mode="cubic", padding_mode=padding)

REGIONS = np.float32([[0, 0, 9, 7], [-4, 3, 5, 20], [2.5, 2.5, 2.7, 2.6], [6, 1, 14, 13]])
for mode, opset in [("avg", 10), ("avg", 16), ("max", 16)]:
    inputs = [floats(2, 2, 6, 7), REGIONS, np.int64([1, 0, 0, 1])]
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": int(mode == "max")}
    case(f"RoiAlign_{mode}_{opset}", "RoiAlign", inputs, version=opset, mode=mode, **settings)
inputs = [floats(2, 2, 6, 7), np.c_[np.float32([1, 0, 0, 1]), REGIONS]]
case("MaxRoiPool", "MaxRoiPool", inputs, pooled_shape=[2, 3], spatial_scale=0.5)

inputs = [floats(2, 4, 6, 5), weight(6, 2, 2, 3), floats(2, 24, 3, 4), weight(6), floats(2, 12, 3, 4)]
window = {"strides": [2, 1], "dilations": [2, 1], "pads": [1, 0, 0, 1]}
case("DeformConv_groups", "DeformConv", inputs, group=2, offset_group=2, **window)
case("Col2Im_overlaps", "Col2Im", [floats(2, 12, 12), np.int64([6, 5]), np.int64([2, 3])], **window)

inputs = [
    floats(2, 40, 4),
    random.rand(2, 3, 40).astype(np.float32),
    np.int64([6]),
    np.float32([0.2]),
    np.float32([0.3]),
]
case("NonMaxSuppression_batches", "NonMaxSuppression", inputs)
for dtype in [np.int8, np.uint8]:
    inputs = [integers(0, 256, 1, 9, 5, 6, dtype=dtype)]
    case(f"MaxPool_{dtype.__name__}", "MaxPool", inputs, 2, kernel_shape=[2, 3], pads=[1, 1, 0, 2], strides=[2, 1])
case("NonZero_rank_3", "NonZero", [integers(0, 3, 3, 4, 5) // 2])
case("NonZero_none", "NonZero", [np.zeros((2, 3), np.float32)])
case("Unique_strings", "Unique", [np.array(["b", "é", "", "b", "a", ""], object)], 4, sorted=0)
case("Unique_slices", "Unique", [integers(0, 2, 2, 9, 1)], 4, axis=1)
case(
    "Compress_strings", "Compress", [np.array([["a", "b", "c"], ["d", "e", "f"]], object), [True, False, True]], axis=1
)

case("STFT_window", "STFT", [floats(2, 40, 1), np.int64(6), floats(16)], atol=1e-4)
inputs = [Weight(np.int64(10)), Weight(np.int64(128)), np.int64(8000), np.float32(60), np.float32(3800)]
case("MelWeightMatrix", "MelWeightMatrix", inputs)
case("Det_batch", "Det", [floats(3, 2, 5, 5)], atol=1e-4)

TOKENS = np.array([["a", "b", "a", "c", "b", "x"], ["c", "a", "x", "b", "c", "a"]], object)
for mode in ["TF", "IDF", "TFIDF"]:
    ngrams = {"pool_strings": list("abcabcaabc"), "ngram_counts": [0, 3, 7], "ngram_indexes": [4, 0, 2, 1, 5, 3]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    case(f"TfIdf_{mode}", "TfIdfVectorizer", [TOKENS], mode=mode, weights=floats(6).tolist(), **ngrams, **lengths)
case("StringSplit_limit", "StringSplit", [np.array([" a  b c d", "", "x"], object)], 2, maxsplit=2)
case("Cast_from_text", "Cast", [np.array(["1e-3", "+INF", "-inf", "NaN", "12", "-0.5"], object)], to=1)
case("Cast_to_text", "Cast", [np.float32([0.5, -3, np.inf, -np.inf, np.nan])], to=8)

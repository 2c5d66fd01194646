import numpy as np
from onnx import TensorProto, helper

from .case import Weight, case, floats, integers, random, weight

MS = "com.microsoft."
FLAGS = np.int32([[1, 1, 0], [1, 0, 1]])


def ms(name, *arguments, **attributes):
    """The operator is `name` up to its first underscore."""
    case("ms_" + name, MS + name.split("_")[0], *arguments, **attributes)


def quantized(*shape, dtype=np.uint8):
    """Seven bits, so that the peer's 16-bit sums cannot saturate on any CPU."""
    return integers(-64, 64, *shape, dtype=dtype) if dtype == np.int8 else integers(0, 128, *shape, dtype=dtype)


def scales(*shape):
    return Weight(np.asarray(0.01 + 0.02 * random.rand(*shape), np.float32))


def with_parameters(*shape):
    return [quantized(*shape), scales(), Weight(quantized())]


ms("Gelu", [floats(2, 5)])
ms("BiasGelu", [floats(2, 5), weight(5)])
ms("FastGelu", [floats(2, 5), weight(5)])
ms("QuickGelu", [floats(2, 5)], alpha=1.5)
ms("SkipLayerNormalization", [floats(2, 3, 8), floats(1, 3, 8), weight(8), weight(8), weight(8)], [0, 3], epsilon=1e-3)
ms("SkipSimplifiedLayerNormalization", [floats(2, 3, 8), floats(2, 3, 8), weight(8), weight(8)], [0, 3])
case("ms_SimplifiedLayerNormalization", "SimplifiedLayerNormalization", [floats(2, 3, 8), weight(8)], epsilon=1e-3)
ms("FusedMatMul", [floats(3, 2, 4), floats(2, 5, 4)], transBatchA=1, transB=1, alpha=0.5)
ms("FusedGemm", [floats(3, 4), weight(5, 4), weight(5)], transB=1, activation="LeakyRelu", activation_alpha=0.2)
inputs = [floats(1, 2, 4, 4), weight(3, 2, 3, 3), weight(3), floats(1, 3, 4, 4)]
ms("FusedConv", inputs, pads=[1, 1, 1, 1], activation="Clip", activation_params=[-0.5, 1.0])

ids = [integers(0, 9, 2, 3, dtype=np.int32), integers(0, 2, 2, 3, dtype=np.int32)]
ms("EmbedLayerNormalization", [*ids, weight(9, 8), weight(5, 8), weight(2, 8), weight(8), weight(8), FLAGS], 3)
tables = [Weight(quantized(*shape)) for shape in [(9, 8), (5, 8), (2, 8), (8,), (8,)]]
parameters = [scales() for _ in tables] + [Weight(quantized()) for _ in tables]
ms("QEmbedLayerNormalization", [*ids, *tables, FLAGS, *parameters], 2)

inputs = [floats(2, 3, 8), Weight(quantized(8, 5, dtype=np.int8)), scales(5), Weight(np.zeros(5, np.int8)), weight(5)]
ms("DynamicQuantizeMatMul", inputs)
ms(
    "MatMulIntegerToFloat",
    [quantized(3, 8), Weight(quantized(8, 5)), scales(), scales(5), quantized(), Weight(quantized(5))],
)
inputs = [floats(3, 1, 6), Weight(quantized(2, 6, 16, dtype=np.int8)), Weight(quantized(2, 4, 16, dtype=np.int8))]
inputs += [weight(2, 32), None, None, None, None, *[scales(2), Weight(np.zeros(2, np.int8))] * 2]
ms("DynamicQuantizeLSTM", inputs, 3, hidden_size=4, direction="bidirectional")

inputs = [*with_parameters(3, 8), Weight(quantized(5, 8)), scales(5), Weight(quantized(5))]
inputs.append(Weight(integers(-99, 99, 5, dtype=np.int32)))
ms("QGemm_to_float", inputs, transB=1, alpha=0.5)
ms("QGemm", [*inputs, np.float32(0.05), np.uint8(128)], transB=1)

RESULT = [Weight(np.float32(0.0213)), Weight(np.uint8(100))]
ms("QLinearAdd", [*with_parameters(3, 4), *with_parameters(4), *RESULT])
ms("QLinearMul", [*with_parameters(3, 4), *with_parameters(3, 1), *RESULT])
ms("QLinearSigmoid", [*with_parameters(3, 4), *RESULT])
ms("QLinearLeakyRelu", [*with_parameters(3, 4), *RESULT], alpha=0.3)
ms("QLinearAveragePool", [*with_parameters(1, 4, 4, 2), *RESULT], kernel_shape=[2, 2], channels_last=1)
ms("QLinearGlobalAveragePool", [*with_parameters(1, 2, 4, 4), *RESULT])
ms("QLinearSoftmax", [*with_parameters(2, 3, 2), Weight(np.float32(1 / 256)), Weight(np.uint8(0))], axis=1, opset=11)
ms("QLinearConcat", [*RESULT, *with_parameters(2, 3), *with_parameters(2, 1)], axis=1)
ms("QLinearWhere", [FLAGS > 0, *with_parameters(2, 3), *with_parameters(3), *RESULT])

for bits, zero_points in [(4, None), (4, Weight(integers(0, 256, 10, dtype=np.uint8))), (4, weight(15)), (8, None)]:
    inputs = [floats(2, 40), Weight(integers(0, 256, 5, 3, 2 * bits, dtype=np.uint8)), scales(15), zero_points]
    name = f"MatMulNBits_{bits}_{zero_points.array.dtype if zero_points else 'symmetric'}"
    ms(name, [*inputs, None, weight(5)], K=40, N=5, bits=bits, block_size=16)

inputs = [Weight(integers(0, 256, 6, 16, dtype=np.uint8)), np.int64([[5, 0, -2]]), scales(6, 2)]
ms("GatherBlockQuantized_bytes", inputs, block_size=16)
nibbles = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
inputs = [Weight(integers(-8, 8, 6, 32).astype(nibbles)), np.int64([5, 1]), scales(6, 2)]
ms("GatherBlockQuantized_int4", [*inputs, Weight(integers(-8, 8, 6, 2).astype(nibbles))], block_size=16)
inputs = [Weight(integers(0, 256, 6, 32, dtype=np.uint8)), np.int64([5, 0]), scales(6, 2)]
inputs.append(Weight(integers(0, 256, 6, 2, dtype=np.uint8)))
ms("GatherBlockQuantized_8_bits", inputs, block_size=16, bits=8, gather_axis=0, quantize_axis=1)

inputs = [floats(2, 48), Weight(integers(0, 256, 5, 3, 8, dtype=np.uint8)), scales(5, 3)]
# With g_idx, ONNX Runtime takes 8 for every packed zero point. test_blocked_weights.py has other values.
inputs.append(Weight(np.full((5, 2), 0x88, np.uint8)))
SIZES = {"K": 48, "N": 5, "bits": 4, "block_size": 16}
for name, groups in [("even", random.permutation(48) // 16), ("uneven", random.choice([0, 2, 2], 48))]:
    ms(f"MatMulNBits_{name}_groups", [*inputs, Weight(np.int32(groups))], **SIZES, accuracy_level=4, weight_prepacked=0)
ms("MatMulNBits_left_out", [floats(2, 48), np.zeros((0, 3, 8), np.uint8), floats(0), None, None, weight(5)], **SIZES)
for quant_type in (0, 1):
    inputs = [floats(2, 21), Weight(integers(0, 256, 53, dtype=np.uint8)), weight(7)]
    ms(f"MatMulBnb4_{quant_type}", inputs, K=21, N=5, block_size=16, quant_type=quant_type)
ms("MatMulBnb4_training", inputs, K=21, N=5, block_size=16, quant_type=1, transB=1, training_mode=1)

for metric in ("euclidean", "sqeuclidean"):
    ms(f"CDist_{metric}", [floats(3, 4), weight(5, 4)], metric=metric)
ms("CDist_double", [np.float64(floats(3, 4)), Weight(np.float64(floats(5, 4)))], metric="euclidean")
TEXTS = np.array([["Ab, abc;; a é\nxx", ""], ["  ,", "naïve  café, x"]], object)
ms("MurmurHash3_text", [TEXTS], seed=42)
ms("MurmurHash3_signed", [integers(-9, 9, 2, 3, dtype=np.int32)], positive=0, seed=-1)
ms("MurmurHash3_wide", [np.float64(floats(3))])
for name, settings in {
    "words": {"tokenexp": r"\b\w\w+\b", "mark": 1},
    "longest": {"tokenexp": "a|ab|abc|[a-zé]*"},
    "long_enough": {"tokenexp": "ab|b.*;|[ïé]", "mincharnum": 3},
    "characters": {"tokenexp": ".", "mark": 1},
    "no_separator": {"separators": [""]},
    "separators": {"separators": [",", ";;|;", r"\s"], "mincharnum": 2},
    "nothing_left": {"separators": ["x*"], "mark": 1},
}.items():
    ms(f"Tokenizer_{name}", [TEXTS], **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | settings)
ms("Tokenizer_empty", [TEXTS[:, :0]], mark=1, mincharnum=1, pad_value="#", tokenexp="a")

inputs = [floats(3, 1, 6), Weight(quantized(1, 6, 16, dtype=np.int8)), Weight(quantized(1, 4, 16, dtype=np.int8))]
inputs += [None, np.int32([3]), floats(1, 1, 4), floats(1, 1, 4), weight(1, 12)]
inputs += [scales(1), Weight(np.zeros(1, np.int8))] * 2
functions = {"activations": ["HardSigmoid", "Tanh", "Tanh"], "activation_alpha": [0.3], "activation_beta": [0.4]}
ms("DynamicQuantizeLSTM_states", inputs, 3, hidden_size=4, clip=2.0, input_forget=0, **functions)
inputs = [ids[0], None, weight(9, 8), weight(5, 8), None, weight(8), weight(8), FLAGS, np.int32([[4, 0, 2]])]
ms("EmbedLayerNormalization_positions", inputs, 2, epsilon=0.1, mask_index_type=1)
ms("QEmbedLayerNormalization_epsilon", [*ids, *tables, FLAGS, *parameters], 2, epsilon=0.1)
window = {"kernel_shape": [2, 2], "strides": [2, 1], "auto_pad": "NOTSET"}
ms("FusedConv_groups", [floats(1, 4, 5, 5), weight(2, 2, 2, 2)], activation="Relu", group=2, dilations=[1, 2], **window)
settings = {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 0.5}
ms("FusedGemm_scaled", [floats(4, 3), weight(4, 5), weight(5)], transA=1, alpha=0.5, beta=2.0, **settings)
settings = {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.3}
ms("FusedGemm_two_parameters", [floats(3, 4), weight(4, 5)], **settings)
ms("FusedMatMul_other_sides", [floats(2, 4, 3), floats(4, 2, 5)], transA=1, transBatchB=1)
inputs = [quantized(3, 8), Weight(quantized(8, 5)), scales(), scales(), None, None, weight(5)]
ms("MatMulIntegerToFloat_bias", inputs)
ms("QGemm_transposed", [*with_parameters(8, 3), Weight(quantized(8, 5)), scales(), Weight(quantized())], transA=1)
inputs = [*with_parameters(1, 2, 5, 5), *RESULT]
ms("QLinearAveragePool_padded", inputs, pads=[1, 1, 0, 0], ceil_mode=1, count_include_pad=1, **window)
ms("QLinearGlobalAveragePool_channels_last", [*with_parameters(1, 4, 4, 2), *RESULT], channels_last=1)
ms("QuantizeLinear", [floats(2, 3), scales(2), Weight(integers(-9, 9, 2, dtype=np.int16))], axis=0)
ms("DequantizeLinear", [quantized(2, 3), scales(2), Weight(quantized(2))], axis=0)
ms("SkipLayerNormalization_statistics", [floats(2, 3, 8), floats(2, 3, 8), weight(8)], 4)
ms("SkipSimplifiedLayerNormalization_statistics", [floats(2, 3, 8), floats(2, 3, 8), weight(8)], 4, epsilon=0.1)

inputs = [*with_parameters(1, 5, 5, 4), Weight(quantized(2, 2, 2, 2)), scales(), Weight(quantized()), *RESULT]
inputs.append(Weight(integers(-99, 99, 2, dtype=np.int32)))
ms("QLinearConv", inputs, channels_last=1, group=2, dilations=[1, 2], pads=[1, 0, 0, 1], **window)
ms("NhwcMaxPool", [quantized(1, 5, 5, 4)], ceil_mode=1, dilations=[1, 2], pads=[1, 0, 0, 1], **window)
ms("MatMulInteger16", [integers(-9999, 9999, 2, 4, dtype=np.int16), integers(-9999, 9999, 4, 3, dtype=np.int16)])

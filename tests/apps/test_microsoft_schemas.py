"""Every part of ONNX Runtime's com.microsoft operators is either used by a peer case or listed here with a reason.

A part is an attribute, an input or an output. Jumar refuses a node with a part that its lowering does not read, and
test_irregular_operators.py compares each case with ONNX Runtime, so a part that a case uses is handled.
"""

import json

import onnx
import pytest
from peer_cases import CASES, SCHEMAS

OPERATORS = json.loads(SCHEMAS.read_text())["operators"]

# The operators that ONNX Runtime runs on the CPU and that no case uses, by reason.
UNCOMPARED_OPERATORS = {
    "It holds a whole decoding loop. Export the decoder alone, and let the caller run the loop.": (
        "BeamSearch GreedySearch Sampling WhisperBeamSearch DecoderMaskedMultiHeadAttention NGramRepeatBlock "
        "BifurcationDetector"
    ),
    "onnxruntime-genai's builder writes it only for packed batches on CUDA.": "GatedDeltaNet VarlenCausalConvWithState",
    "Not implemented: onnxruntime-genai 0.18's builder does not write it.": (
        "BranchwiseRMSNorm EngramGate GatherPacked HyperConnectionPostMix HyperConnectionPreMix MoEGroupRouter "
        "NGramHashMapping VarlenNGramHashMapping"
    ),
    "Not implemented: a standard operator does its work.": "ConvTransposeWithDynamicPads Pad Unique",
    "Not implemented: it serves a few models that are built by hand.": (
        "AttnLSTM CropAndResize DynamicTimeWarping Inverse MaxpoolWithMask SampleOp SparseToDenseMatMul UnfoldTensor "
        "WordConvEmbedding"
    ),
    "Not implemented: its weights are in a layout of ONNX Runtime's own kernels.": "MatMulFpQ4",
    "Handled. ONNX Runtime runs it only with bound buffers, so test_attention.py judges it.": "SparseAttention",
}

NOT_ON_CPU = "Refused. ONNX Runtime has it only on GPUs."
BY_FORMULA = "Handled. ONNX Runtime has it only on GPUs, so test_attention.py or test_experts.py judges it."
THIRD_LAYER = "fc3_experts_weights fc3_experts_bias swiglu_limit_after_activation"

# The parts that no case uses, or that Jumar takes only with their default value, by operator and reason.
UNCOMPARED_PARTS = {
    "Attention": {NOT_ON_CPU: "do_rotary rotary_embedding_dim past_present_share_buffer past_sequence_length"},
    "QAttention": {NOT_ON_CPU: "do_rotary past_present_share_buffer"},
    "CausalConvWithState": {
        NOT_ON_CPU: "input_channel_offset input_channels ndim state_channels_last state_length state_update "
        "state_update_capacity state_window"
    },
    "LinearAttention": {NOT_ON_CPU: "state_window"},
    "GatedAdd": {BY_FORMULA: "gate_weight"},
    "GroupQueryAttention": {BY_FORMULA: "q_norm_weight k_norm_weight q_norm_epsilon k_norm_epsilon"},
    "MatMulNBits": {NOT_ON_CPU: "weight_prepacked"},
    "MoE": {BY_FORMULA: THIRD_LAYER, NOT_ON_CPU: "use_sparse_mixer"},
    "QMoE": {
        BY_FORMULA: f"{THIRD_LAYER} fc3_scales fc3_zero_points",
        NOT_ON_CPU: "use_sparse_mixer",
        "Refused. It is for weights in 4-bit or 8-bit floats, or in a layout of ONNX Runtime's own kernels.": (
            "quant_type weights_prepacked fc1_global_scale fc2_global_scale fc1_act_scale fc2_act_scale "
            "fc1_act_block_scale fc2_act_block_scale"
        ),
    },
}


def names_in(by_reason):
    return {name for names in by_reason.values() for name in names.split()}


def parts_of(operator):
    schema = OPERATORS[operator]
    return {*schema["attributes"], *schema["inputs"], *schema["outputs"]}


def parts_in_cases():
    used = {}
    for case in CASES.values():
        (node,) = onnx.load_from_string(case.model).graph.node
        if node.domain == "com.microsoft":
            schema = OPERATORS[node.op_type]
            parts = used.setdefault(node.op_type, set())
            parts |= {attribute.name for attribute in node.attribute}
            parts |= {name for name, value in zip(schema["inputs"], node.input, strict=False) if value}
            parts |= {name for name, value in zip(schema["outputs"], node.output, strict=False) if value}
    return used


USED = parts_in_cases()


def test_every_operator_with_a_cpu_kernel_is_compared_or_listed():
    on_cpu = {name for name, schema in OPERATORS.items() if schema["cpu"]}
    assert on_cpu - USED.keys() == names_in(UNCOMPARED_OPERATORS)


@pytest.mark.parametrize("operator", sorted(USED.keys() | UNCOMPARED_PARTS.keys()))
def test_every_part_is_compared_or_listed(operator):
    assert parts_of(operator) == USED[operator] | names_in(UNCOMPARED_PARTS.get(operator, {}))


def test_the_handled_operators_without_a_cpu_kernel_have_no_other_parts():
    """test_irregular_operators.py compares these with the standard operators that they stand for."""
    handled = {
        "BiasAdd": "X bias skip Y",
        "BiasSplitGelu": "X bias Y",
        "GemmFastGelu": "X W bias Y",
        "GroupNorm": "activation channels_last epsilon groups X gamma beta Y",
        "SkipGroupNorm": "activation channels_last epsilon groups X gamma beta skip bias Y S",
        "NhwcConv": "auto_pad dilations group kernel_shape pads strides X W B Y",
    }
    assert {name: parts_of(name) for name in handled} == {name: set(parts.split()) for name, parts in handled.items()}

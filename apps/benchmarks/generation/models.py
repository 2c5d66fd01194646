"""The models, each with 4-bit weights in blocks of 32: a folder for Jumar and onnxruntime-genai, and a GGUF file."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from locations import DEPS

BLOCK = 32
CONTEXT = 8192
HEAD_SIZE = 64


@dataclass(frozen=True)
class Llama:
    """A decoder whose embeddings are also its last matrix."""

    name: str
    layers: int
    width: int
    hidden: int
    key_heads: int
    vocabulary: int
    repository: str | None = None  # without one, the weights are random

    @property
    def heads(self) -> int:
        return self.width // HEAD_SIZE

    @property
    def folder(self) -> Path:
        return DEPS / "language-models" / self.name

    @property
    def gguf(self) -> Path:
        return self.folder / "model.gguf"

    def prepare(self) -> None:
        if not (self.folder / "genai_config.json").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            if self.repository:
                export(self.repository, self.folder)
            else:
                write_random_onnx(self)
        if not self.gguf.exists():
            write_random_gguf(self)


MODELS = {
    model.name: model
    for model in [
        Llama("smollm2", 30, 576, 1536, 3, 49152, "HuggingFaceTB/SmolLM2-135M-Instruct"),
        Llama("random-1b", 16, 2048, 8192, 8, 32000),
    ]
}


def export(repository: str, folder: Path) -> None:
    options = ["-m", repository, "-o", folder, "-p", "int4", "-e", "cpu", "-c", folder.parent / "downloads"]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    subprocess.run([*builder, *map(str, options), "--extra_options", "hf_token=false"], check=True)


def random_levels(random: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Bytes of two levels from 1 to 15, which are centred on the zero point of 8."""
    return random.integers(1, 16, shape, np.uint8) << 4 | random.integers(1, 16, shape, np.uint8)


def scale_for(depth: int) -> float:
    """Keeps a product about as large as its input."""
    return float(0.25 / np.sqrt(depth))


class RandomGraph:
    """The nodes that onnxruntime-genai's builder writes for a Llama. The builder itself would need minutes."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, array: Any) -> str:
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"value{len(self.nodes)}"]
        domain, _, op_type = op.rpartition(".")
        self.nodes.append(helper.make_node(op_type, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def matrix(self, depth: int, columns: int) -> tuple[str, str]:
        levels = random_levels(self.random, (columns, depth // BLOCK, BLOCK // 2))
        return self.constant(levels), self.constant(np.full(levels.shape[:2], scale_for(depth), np.float32))

    def product(self, x: str, depth: int, columns: int, matrix: tuple[str, str] | None = None, **more: Any) -> str:
        sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        return self.add("com.microsoft.MatMulNBits", x, *matrix or self.matrix(depth, columns), **sizes, **more)

    def add_and_normalize(self, x: str, addend: str, width: int) -> tuple[str, str]:
        names = [f"normal{len(self.nodes)}", "", "", f"sum{len(self.nodes)}"]
        scale = self.constant(np.ones(width, np.float32))
        self.add("com.microsoft.SkipSimplifiedLayerNormalization", x, addend, scale, outputs=names, epsilon=1e-5)
        return names[0], names[3]


def write_random_onnx(model: Llama) -> None:
    graph, width = RandomGraph(), model.width
    one = graph.constant(np.array([1]))
    lengths = graph.add("ReduceSum", "attention_mask", one, keepdims=0)
    last = graph.add("Cast", graph.add("Sub", lengths, one), to=onnx.TensorProto.INT32)
    total = graph.add("Gather", graph.add("Shape", "attention_mask"), graph.constant(np.array(1)))
    total = graph.add("Cast", total, to=onnx.TensorProto.INT32)
    angles = np.arange(CONTEXT)[:, None] * 1e4 ** -np.linspace(0, 1, HEAD_SIZE // 2, endpoint=False)
    tables = [graph.constant(function(angles).astype(np.float32)) for function in (np.cos, np.sin)]

    levels, scales = embeddings = graph.matrix(width, model.vocabulary)
    rows = graph.add("Reshape", levels, graph.constant(np.array([model.vocabulary, width // 2])))
    x = graph.add("com.microsoft.GatherBlockQuantized", rows, "input_ids", scales, bits=4, block_size=BLOCK)
    normal = graph.add("SimplifiedLayerNormalization", x, graph.constant(np.ones(width, np.float32)), epsilon=1e-5)
    for layer in range(model.layers):
        packed = graph.product(normal, width, width + 2 * model.key_heads * HEAD_SIZE)
        attended = graph.add(
            "com.microsoft.GroupQueryAttention",
            *[packed, "", "", f"past_key_values.{layer}.key", f"past_key_values.{layer}.value", last, total, *tables],
            outputs=[f"attended{layer}", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=model.heads,
            kv_num_heads=model.key_heads,
            do_rotary=1,
        )
        normal, x = graph.add_and_normalize(x, graph.product(attended, width, width), width)
        gate, up = (graph.product(normal, width, model.hidden) for _ in range(2))
        hidden = graph.add("Mul", graph.add("Mul", gate, graph.add("Sigmoid", gate)), up)
        normal, x = graph.add_and_normalize(x, graph.product(hidden, model.hidden, width), width)
    graph.product(normal, width, model.vocabulary, embeddings, outputs=["logits"])

    def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        names = [f"{prefix}.{layer}.{part}" for layer in range(model.layers) for part in ("key", "value")]
        shape: list[str | int] = ["batch", model.key_heads, length, HEAD_SIZE]
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in names]

    inputs = [
        helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["batch", "sequence"]),
        helper.make_tensor_value_info("attention_mask", onnx.TensorProto.INT64, ["batch", "total"]),
        *caches("past_key_values", "past"),
    ]
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", "sequence", model.vocabulary])
    proto = helper.make_model(
        helper.make_graph(graph.nodes, model.name, inputs, [logits, *caches("present", "total")], graph.weights),
        opset_imports=[helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    onnx.save(proto, model.folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")

    decoder = {"filename": "model.onnx", "head_size": HEAD_SIZE, "hidden_size": width}
    decoder |= {"num_attention_heads": model.heads, "num_key_value_heads": model.key_heads}
    decoder |= {"num_hidden_layers": model.layers, "session_options": {"provider_options": []}}
    settings = {"type": "llama", "context_length": CONTEXT, "vocab_size": model.vocabulary, "decoder": decoder}
    settings |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = {"model": settings, "search": {"max_length": CONTEXT, "past_present_share_buffer": True}}
    (model.folder / "genai_config.json").write_text(json.dumps(config))


def write_random_gguf(model: Llama) -> None:
    """All Q4_0. llama.cpp's time does not depend on the weights' values, so only their shapes are the model's."""
    import gguf

    writer = gguf.GGUFWriter(model.gguf, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(model.vocabulary)
    writer.add_tokenizer_model("none")
    random = np.random.default_rng(0)

    def add_matrix(name: str, depth: int, columns: int) -> None:
        blocks = random_levels(random, (columns, depth // BLOCK, 2 + BLOCK // 2))
        blocks[..., :2] = np.array([scale_for(depth)], np.float16).view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(columns, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    width, keys = model.width, model.key_heads * HEAD_SIZE
    add_matrix("token_embd", width, model.vocabulary)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for layer in range(model.layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
        columns = {"attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
        for name, count in (columns | {"ffn_gate": model.hidden, "ffn_up": model.hidden}).items():
            add_matrix(f"blk.{layer}.{name}", width, count)
        add_matrix(f"blk.{layer}.ffn_down", model.hidden, width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

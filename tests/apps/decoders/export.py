"""Tiny language models with random weights, written by onnxruntime-genai's builder."""

import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers
from onnxruntime_genai.models import builder

from . import VOCABULARY

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOWED = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA = {**WINDOWED, "query_pre_attn_scalar": 16}
GPT_OSS = {**WINDOWED, "num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN_EXPERTS = {
    **QWEN_HYBRID,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}
TINY_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 64}

# Name: the class in transformers, its settings, and the builder's precision.
MODELS = {
    "llama": ("LlamaForCausalLM", {}, "fp32"),
    "llama-int4": ("LlamaForCausalLM", {}, "int4"),
    "gemma2": ("Gemma2ForCausalLM", GEMMA, "fp32"),
    "gemma3-int4": ("Gemma3ForCausalLM", GEMMA, "int4"),
    "qwen2-int4": ("Qwen2ForCausalLM", {}, "int4"),
    "qwen3": ("Qwen3ForCausalLM", {}, "fp32"),
    "gpt-oss": ("GptOssForCausalLM", GPT_OSS, "fp32"),
    "qwen3.5": ("Qwen3_5ForConditionalGeneration", QWEN_HYBRID, "fp32"),
    "qwen3.5-moe-int4": ("Qwen3_5MoeForConditionalGeneration", QWEN_EXPERTS, "int4"),
    "lfm2": ("Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}, "fp32"),
}


def save_checkpoint(class_name, settings, folder):
    model_class = getattr(transformers, class_name)
    if class_name.endswith("ForConditionalGeneration"):
        config = model_class.config_class(text_config=SIZES | settings, vision_config=TINY_VISION)
    else:
        config = model_class.config_class(**SIZES, **settings)
    model = model_class(config)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            # Weights of a few distinct values compress well.
            steps = torch.randint(-2, 3, parameter.shape) / 8
            parameter.copy_(steps if parameter.ndim > 1 else parameter.round() + steps)
    model.save_pretrained(folder)

    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "w0", "bos_token": "w1", "eos_token": "w2"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)


def export(name, folder):
    class_name, settings, precision = MODELS[name]
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        save_checkpoint(class_name, settings, checkpoint)
        arguments = (None, str(checkpoint), str(folder), precision, "cpu", str(Path(scratch, "cache")))
        options = builder.parse_extra_options(*arguments, ["hf_token=false", "exclude_embeds=false"])
        config = options["hf_details"]["hf_config"]
        if class_name == "Gemma3ForCausalLM":
            # The builder expects these settings as transformers 4 spelt them.
            config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
            config.rope_parameters = config.rope_parameters["full_attention"]
        builder.create_model(*arguments, **options)

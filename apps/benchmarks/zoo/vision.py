"""Image models."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from onnxruntime import quantization
from PIL import Image
from sklearn.datasets import load_sample_images

from case_files import Arrays, Tolerance
from zoo.recipe import Recipe
from zoo.sources import Adapter, Exporter, dynamo, torchscript

Size = tuple[int, int, int]  # batch, height, width


def photos(batch: int, height: int, width: int) -> Arrays:
    """scikit-learn's two sample photographs and their mirror images, normalised as for ImageNet."""
    originals = load_sample_images().images
    images = [*originals, *(image[:, ::-1] for image in originals)][:batch]
    pixels = np.stack([np.asarray(Image.fromarray(image).resize((width, height))) for image in images]) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def image_model(load: Callable[[], Adapter], outputs: list[str], export: Exporter, sizes: list[Size]) -> Recipe:
    any_size = len({size[1:] for size in sizes}) > 1
    axes = {name: {0: "batch"} for name in outputs}
    axes["pixel_values"] = {0: "batch", 2: "height", 3: "width"} if any_size else {0: "batch"}

    def save(path: Path) -> None:
        export(load(), photos(2, *sizes[0][1:]), outputs, axes, path)

    return Recipe(save, lambda _: (photos(*size) for size in sizes))


def untrained(name: str, create: Callable[[str], Any] = timm.create_model) -> Any:
    """Seeded random weights, with batch statistics from the photographs, so that values keep their scale."""
    torch.manual_seed(0)
    model = create(name)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            torch.nn.init.uniform_(norm.weight, 0.2, 0.6)
    with torch.no_grad():
        model(torch.from_numpy(photos(4, 224, 224)["pixel_values"]))
    return model


def from_timm(name: str, export: Exporter, side: int = 224, trained: bool = True) -> Recipe:
    def load() -> Adapter:
        model = timm.create_model(name, pretrained=True) if trained else untrained(name)
        return Adapter(model, lambda model, pixels: model(pixels))

    return image_model(load, ["logits"], export, [(1, side, side), (4, side, side)])


def from_torchvision(name: str) -> Recipe:
    def load() -> Adapter:
        return Adapter(untrained(name, torchvision.models.get_model), lambda model, pixels: model(pixels))

    return image_model(load, ["logits"], torchscript, [(1, 224, 224), (4, 224, 224)])


def segmenter(name: str, side: int) -> Recipe:
    def create(name: str) -> Any:
        return torchvision.models.get_model(name, weights_backbone=None)

    def load() -> Adapter:
        return Adapter(untrained(name, create), lambda model, pixels: model(pixels)["out"])

    return image_model(load, ["scores"], torchscript, [(1, side, side)])


def from_transformers(kind: str, name: str, outputs: list[str], export: Exporter, sizes: list[Size]) -> Recipe:
    def call(model: Any, pixels: Any) -> tuple[Any, ...]:
        result = model(pixel_values=pixels)
        return tuple(result[output] for output in outputs)

    return image_model(lambda: Adapter(getattr(transformers, kind).from_pretrained(name), call), outputs, export, sizes)


def classifier(name: str, export: Exporter) -> Recipe:
    sizes = [(1, 224, 224), (4, 224, 224)]
    return from_transformers("AutoModelForImageClassification", name, ["logits"], export, sizes)


def quantized(source: Recipe, form: str) -> Recipe:
    """Statically, to unsigned activations and signed weights with a scale for each channel."""

    def save(path: Path) -> None:
        batches = iter([photos(4, 224, 224)])
        with TemporaryDirectory() as folder:
            source.save(Path(folder) / "float.onnx")
            quantization.quantize_static(
                Path(folder) / "float.onnx",
                path,
                SimpleNamespace(get_next=lambda: next(batches, None)),
                quant_format=quantization.QuantFormat[form],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
            )

    # A last-bit difference moves a value to the next of 256 levels, and later layers spread that to a few levels.
    return Recipe(save, source.inputs, Tolerance(min_cosine=0.999))


RECIPES = {
    "resnet50": classifier("microsoft/resnet-50", torchscript),
    "resnet18": from_timm("resnet18.a1_in1k", dynamo),
    "resnet50-quantized": quantized(classifier("microsoft/resnet-50", torchscript), "QDQ"),
    "mobilenetv2-quantized": quantized(from_timm("mobilenetv2_100", torchscript, trained=False), "QOperator"),
    "resnet18-quantized": quantized(from_torchvision("resnet18"), "QDQ"),
    "shufflenet-quantized": quantized(from_torchvision("shufflenet_v2_x1_0"), "QDQ"),
    "shufflenet": from_torchvision("shufflenet_v2_x1_0"),
    "mobilenetv2": from_torchvision("mobilenet_v2"),
    "mobilenetv3": from_timm("mobilenetv3_small_100.lamb_in1k", dynamo),
    "efficientnet-b0": from_timm("efficientnet_b0.ra_in1k", torchscript),
    "convnext-tiny": from_timm("convnext_tiny.fb_in1k", dynamo),
    "inception-v3": from_timm("inception_v3.tv_in1k", torchscript, side=299),
    "inception-v4": from_timm("inception_v4.tf_in1k", torchscript, side=299),
    "hrnet": from_timm("hrnet_w18_small", torchscript, trained=False),
    "densenet121": from_timm("densenet121.ra_in1k", torchscript),
    "regnety": from_timm("regnety_008", dynamo, trained=False),
    "swin-tiny": from_timm("swin_tiny_patch4_window7_224.ms_in1k", torchscript),
    "xception": from_timm("xception41", torchscript, trained=False),
    "ghostnet": from_timm("ghostnet_100", torchscript, trained=False),
    "mixer": from_timm("mixer_s16_224", torchscript, trained=False),
    "poolformer": from_timm("poolformer_s12", torchscript, trained=False),
    "pvt": from_timm("pvt_v2_b0", torchscript, trained=False),
    "resnest": from_timm("resnest14d", torchscript, trained=False),
    "xcit": from_timm("xcit_tiny_12_p16_224", torchscript, trained=False),
    "tiny-vit": from_timm("tiny_vit_5m_224", torchscript, trained=False),
    "dpn": from_timm("dpn68", torchscript, trained=False),
    "hgnet": from_timm("hgnetv2_b0", torchscript, trained=False),
    "mobilevit": from_timm("mobilevit_xs", dynamo, side=256, trained=False),
    "levit": from_timm("levit_128s", torchscript, trained=False),
    "edgenext": from_timm("edgenext_x_small", torchscript, side=256, trained=False),
    "repvit": from_timm("repvit_m0_9", dynamo, trained=False),
    "efficientformer": from_timm("efficientformerv2_s0", torchscript, trained=False),
    "lraspp": segmenter("lraspp_mobilenet_v3_large", 520),
    "mnasnet-quantized": quantized(from_torchvision("mnasnet1_0"), "QDQ"),
    "vit": classifier("google/vit-base-patch16-224", dynamo),
    "dinov2": from_transformers(
        "AutoModel", "facebook/dinov2-small", ["last_hidden_state"], torchscript, [(1, 224, 224), (2, 140, 182)]
    ),
    "detr": from_transformers(
        "AutoModelForObjectDetection",
        "facebook/detr-resnet-50",
        ["logits", "pred_boxes"],
        torchscript,
        [(1, 320, 480), (2, 256, 224)],
    ),
}

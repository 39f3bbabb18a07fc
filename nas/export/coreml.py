"""A Core ML package. Where the model allows, it takes an image and gives a class label, as Vision expects."""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from nas.common.errors import import_extra, require
from nas.export.source import Reloaded, Source, converting
from nas.tasks import CLASSIFICATION, REGRESSION


def with_probabilities(source: Source) -> nn.Module:
    """What a package computes."""
    return nn.Sequential(source.model, nn.Softmax(1)).eval() if source.task == CLASSIFICATION else source.model


def write_coreml(source: Source, path: Path) -> Reloaded | None:
    """Core ML runs only on macOS. Elsewhere the package is read back and its interface is checked."""
    shape, notes, has_classes = (1, *source.spec.input.shape), source.metadata(), source.task == CLASSIFICATION
    is_image, classes = not source.pixel_format.full_depth and shape[1] in (1, 3), json.loads(notes["classes"])
    with converting(source, "Core ML"):
        ct = import_extra("coremltools", "coreml")
        image = ct.ImageType("image", shape, 1 / 255, color_layout=ct.colorlayout("RGB" if shape[1] == 3 else "G"))
        package = ct.convert(
            torch.export.export(with_probabilities(source), (torch.zeros(shape),)).run_decompositions({}),
            inputs=[image if is_image else ct.TensorType("image", shape)],
            outputs=None if has_classes else [ct.TensorType("logits")],
            classifier_config=ct.ClassifierConfig(classes, "label") if has_classes else None,
            # The Neural Engine needs half precision, whose range measurements and numeric targets can exceed.
            compute_precision=ct.precision.FLOAT16 if is_image and source.task != REGRESSION else ct.precision.FLOAT32,
            skip_model_load=True,
        )
        package.user_defined_metadata.update(notes)
        package.save(str(path))
        loaded = ct.models.MLModel(str(path), skip_model_load=sys.platform != "darwin")
    taken = loaded.get_spec().description.input[0].type
    sides = [taken.imageType.height, taken.imageType.width] if is_image else taken.multiArrayType.shape[2:]
    is_whole = tuple(sides) == shape[2:] and loaded.user_defined_metadata["classes"] == notes["classes"]
    require(is_whole, "the Core ML package does not have its source's input or classes, so it was not written")

    def run(image: Tensor) -> Tensor:
        pixels = (255 * image).round().byte().permute(1, 2, 0).squeeze(2).numpy()
        found = loaded.predict({"image": Image.fromarray(pixels) if is_image else image[None].numpy()})
        return torch.tensor([found["label_probs"][name] for name in classes] if has_classes else found["logits"][0])

    return (lambda images: torch.stack(list(map(run, images)))) if sys.platform == "darwin" else None

"""The user's own model, given as --donor: a file of a fine-tuned timm model's weights, or one of our model folders."""

import shutil
from dataclasses import replace
from pathlib import Path

from nas.architecture.input import PixelFormat
from nas.architecture.specs import TimmModel, is_weights_file, with_input
from nas.architecture.value import Architecture
from nas.common.errors import UserError, require
from nas.data.catalog import Catalog
from nas.fitting.baseline.earlier_fit import keep_marks
from nas.fitting.config import FitOptions
from nas.models.build import Classifier, licence_of
from nas.runs.fits.baseline import BASELINE, EARLIER, Baseline
from nas.runs.fits.result import model_in
from nas.runs.model_record import ModelRecord
from nas.tasks import CLASSIFICATION
from nas.training.trained import ModelFolder
from nas.transfer.donor import Donor
from nas.transfer.from_timm import from_timm
from nas.transfer.weights_file import read_weights_file


def is_model_folder(donor: object) -> bool:
    return ModelRecord.is_in(model_in(donor))


def own_baseline(options: FitOptions, catalog: Catalog) -> Baseline | None:
    """None if --donor was not trained on these classes, and so is only a source of weights."""
    source = str(options.donor)
    if is_model_folder(options.donor):
        trained = ModelFolder.open(Path(model_in(source)))
        require(options.resolution is None, f"{source} has its own resolution. Leave out --resolution")
        require(trained.record.data.task == catalog.task, f"{source} is a model for {trained.record.data.task}")
        own = {
            "classes": trained.record.classes,
            "pixels": trained.record.data.pixels,
            "framing": trained.shape.framing,
        }
        return Baseline(source=source, name=BASELINE, network=_from_folder(trained).architecture, **own)  # type: ignore[arg-type]
    if not is_weights_file(options.donor) or catalog.task != CLASSIFICATION:
        return None
    file, classes = read_weights_file(Path(source)), set(catalog.labels)
    if file.stated_classes:
        is_for_these = file.is_fine_tuned and not classes.isdisjoint(file.stated_classes)
    else:
        is_for_these = file.is_fine_tuned and file.model.num_classes == len(classes)
    if not is_for_these:
        return None
    network = replace(from_timm(file.model, source)[0], resolution=file.resolution(options.resolution))
    return Baseline(
        source=source, name=BASELINE, network=network, classes=file.classes(classes), pixels=PixelFormat(), is_file=True
    )


def refuse_other_classes(baseline: Baseline, classes: list[str]) -> None:
    odd = sorted(set(baseline.classes) ^ set(classes))
    require(
        not odd,
        f"{baseline.source} and these pictures differ in their classes, such as {', '.join(odd[:5])}. To add classes "
        "to a fit, pass it as --init. For another task, run `nas train ARCH DATA --donor MODEL`",
    )


def keep_what_it_has_seen(baseline: Baseline, folder: Path) -> None:
    shutil.rmtree(folder / EARLIER, ignore_errors=True)
    if not baseline.is_file:
        keep_marks([ModelFolder.open(Path(model_in(baseline.source)))], folder / EARLIER)


def load_own_model(baseline: Baseline) -> Donor:
    """With its own classifier."""
    if not baseline.is_file:
        return _from_folder(ModelFolder.open(Path(model_in(baseline.source))))
    model = read_weights_file(Path(baseline.source)).model
    return Donor(baseline.source, model.pretrained_cfg["license"], *from_timm(model, baseline.source, True))


def _from_folder(trained: ModelFolder) -> Donor:
    spec, name = trained.record.spec, str(trained.folder)
    if isinstance(spec, Architecture):
        origin = trained.record.inheritance
        return replace(trained.as_donor(), name=origin.donor if origin else name)
    if not isinstance(spec, TimmModel):
        raise UserError(f"{spec.name} is not made of stepnas's stages, so it cannot be pruned")
    module = trained.module(calibrated=False)
    network, rebuilt = from_timm(module.network, name, keeps_classifier=True)
    model = Classifier(rebuilt.network, *module.normalisation).eval()
    model.output_offset = module.output_offset
    return Donor(spec.name, licence_of(spec.name), with_input(network, spec.input), model)

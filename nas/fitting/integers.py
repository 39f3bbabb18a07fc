"""Under --quantize int8, each model is quantised, and scored as the LiteRT file that will ship."""

import numpy as np

from nas.common.files import replacing
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.examples import Examples
from nas.export.formats import remember_seen
from nas.export.int8 import most_pictures
from nas.export.litert.writer import integer_file
from nas.export.quantizing.quantizer import Quantizer
from nas.export.quantizing.stored import save_quantized
from nas.export.source import source_of
from nas.fitting.context import FitContext
from nas.inference.exported import LiteRTModel, as_floats
from nas.runs.fits.record import LITERT_FILE, FitRecord
from nas.runs.model_record import INTEGERS
from nas.training.scoring import Scores
from nas.training.trained import ModelFolder

_CALIBRATED_ON = 512  # pictures, if there is no time to train
_AT_ONCE = 128


def scored_as_integers(
    fit: FitContext, record: FitRecord, model: ModelFolder, seconds: float
) -> tuple[Scores, Scores | None]:
    """On the validation split, and on the test split if there is one. It may train the integers for so many seconds."""
    source, training = source_of(model), fit.images.examples(TRAIN, model.shape)
    count = min(len(training), most_pictures(model.input), len(training) if seconds else _CALIBRATED_ON)
    quantized = Quantizer(source, as_floats(training.read(np.arange(count)))).all_integer(seconds)
    save_quantized(quantized, model.folder / INTEGERS)
    with replacing(model.folder / LITERT_FILE) as draft:
        draft.write_bytes(content := integer_file(source, quantized))
    remember_seen(source, content)
    file = LiteRTModel(content)

    def scores(split: str) -> Scores:
        return file_scores(file, fit.images.examples(split, model.shape, record.most_held_out))

    return scores(VALIDATION), scores(TEST) if len(fit.images.unleaked(TEST)) else None


def file_scores(file: LiteRTModel, examples: Examples) -> Scores:
    batches = np.array_split(np.arange(len(examples)), -(-len(examples) // _AT_ONCE))
    outputs = np.concatenate([file.run(as_floats(examples.read(rows))).outputs for rows in batches])
    return Scores(examples.labels, outputs, examples.task, examples.units)

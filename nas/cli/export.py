"""Write an architecture, trial or trained model in a form that needs no stepnas."""

from dataclasses import replace

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common import units
from nas.common.options import Option
from nas.costs.serving_limits import ServingLimits
from nas.costs.timed import with_margin

EXAMPLE = "nas export model --out model.onnx --preprocess"


ARGUMENTS = {
    "arch": replace(flags.ARCH, metavar="ARCH|MODEL"),
    "format": Option(
        "python, onnx, litert, coreml, executorch, pt2, safetensors or timm (default: by --out's suffix, else python)"
    ),
    "out": Option("the file to write (default: model.py, model.onnx and so on)", metavar="FILE"),
    "classes": flags.CLASSES,
    "resolution": flags.RESOLUTION,
    "force": flags.FORCE,
    "quantize": Option(
        "store and run an ONNX or LiteRT file in 8 bits; needs --data, unless a fit made it so",
        choices=("int8", "none"),
    ),
    "data": Option("the pictures to calibrate int8 on, and to measure its accuracy on"),
    "novelty_output": Option(
        "give an ONNX or LiteRT file a second output, which is over 1 for an unknown picture", units.boolean
    ),
    "preprocess": Option("resize inside the graph, so it takes pictures of any size", units.boolean, group="for ONNX"),
    "opset": Option("from 13 to 21; lower suits older runtimes (default 18)", units.whole_number, "N", "for ONNX"),
    "provider": Option("what will run an int8 file; tensorrt gets zero points of 0", metavar="NAME", group="for ONNX"),
    "input": Option(
        "what an integer file takes and gives; MediaPipe needs uint8", choices=("int8", "uint8"), group="for LiteRT"
    ),
    **{
        name: replace(each, group="for LiteRT")
        for name, each in ServingLimits.declared("max_ram_kb", "max_flash_kb").items()
    },
    **flags.READING,
}


def execute(values: flags.Values) -> Output:
    done = api.export(**flags.with_reading(values))
    text = f"Wrote {', '.join(map(str, done.files))}."
    if done.difference is None:
        checked = "Its input and classes were read back, but it was not run, since Core ML runs only on macOS."
        return Output(done.as_json(), f"{text} {checked}")
    if done.ram_kb:
        text += f" It takes {values.get('input', 'int8')}, and every layer is in int8."
        text += f" TFLite Micro needs an arena of at most {done.ram_kb:,.0f} kB."
    if done.ram_kb and done.quantization is None:
        return Output(done.as_json(), f"{text} These are the integers that the fit scored.")
    if (int8 := done.quantization) is None:
        return Output(done.as_json(), f"{text} Loaded back, it matches its source to {done.difference:.1g}.")
    before = with_margin(int8.latency_ms_before, int8.intervals["latency_ms_before"], 2)
    after = with_margin(int8.latency_ms_after, int8.intervals["latency_ms_after"], 2)
    rows = [
        ("float", f"{int8.accuracy_before:.1%}", f"{int8.bytes_before / 1e6:.2f}", before),
        ("int8", f"{int8.accuracy_after:.1%}", f"{int8.bytes_after / 1e6:.2f}", after),
    ]
    notes = f"Accuracy is on {int8.pictures:,} held-out pictures, and latency is for one picture on one CPU thread."
    if int8.float_layers:
        notes += f" {len(int8.float_layers)} of {int8.layers} layers were kept in float, since they quantise badly."
    return Output(done.as_json(), paragraphs(text, table(("", "accuracy", "MB", "latency ms"), rows), notes))

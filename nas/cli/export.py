"""Write an architecture, trial or trained model in a form that needs no stepnas."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.data.options import DataOptions

EXAMPLE = "nas export model --out model.onnx --preprocess"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH|MODEL", help=flags.ARCH_HELP)
    formats = ("python", "onnx", "pt2", "safetensors", "timm")
    parser.add_argument(
        "--format", type=str.lower, choices=formats, help="the kind of file (default: by --out's suffix, else python)"
    )
    parser.add_argument("--out", metavar="FILE", help="the file to write (default: model.py, model.onnx and so on)")
    parser.add_argument("--classes", type=int, metavar="N", help="the number of classes (default: its own, else 1000)")
    parser.add_argument("--resolution", metavar="PX", help="the picture size, such as 96 or 64x256 (default: its own)")
    flags.add_force(parser)
    onnx = parser.add_argument_group("for ONNX")
    onnx.add_argument("--quantize", type=str.lower, choices=("int8",), help="store and run it in 8 bits; needs --data")
    onnx.add_argument("--data", help="the pictures to calibrate int8 on, and to measure its accuracy on")
    onnx.add_argument(
        "--preprocess", action="store_true", help="resize inside the graph, so it takes pictures of any size"
    )
    onnx.add_argument("--opset", type=int, metavar="N", help="from 13 to 21; lower suits older runtimes (default 18)")
    flags.add_options(parser, DataOptions)


def execute(arguments: argparse.Namespace) -> Output:
    names = ("format", "out", "classes", "resolution", "quantize", "data", "preprocess", "opset", "force")
    done = api.export(arguments.arch, reading=DataOptions.merged(vars(arguments)), **flags.given(arguments, *names))
    text = f"Wrote {', '.join(map(str, done.files))}."
    if (int8 := done.quantization) is None:
        return Output(done.as_json(), f"{text} Loaded back, it matches its source to {done.difference:.1g}.")
    rows = [
        ("float", f"{int8.accuracy_before:.1%}", f"{int8.bytes_before / 1e6:.2f}", f"{int8.latency_ms_before:.2f}"),
        ("int8", f"{int8.accuracy_after:.1%}", f"{int8.bytes_after / 1e6:.2f}", f"{int8.latency_ms_after:.2f}"),
    ]
    notes = (
        f"Accuracy is on {int8.pictures:,} held-out pictures, and latency is for one picture on one CPU thread. "
        f"{len(int8.float_layers)} of {int8.layers} layers were kept in float, since they quantise badly."
    )
    return Output(done.as_json(), paragraphs(text, table(("", "accuracy", "MB", "latency ms"), rows), notes))

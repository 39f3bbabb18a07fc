"""Write an architecture, trial or trained model in a form that needs no stepnas."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.files import to_plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH|MODEL", help=flags.ARCH_HELP)
    formats = ("python", "onnx", "pt2", "safetensors", "timm")
    parser.add_argument("--format", type=str.lower, choices=formats, help="default: by --out's suffix, else python")
    parser.add_argument("--out", metavar="FILE", help="default: model.py, model.onnx and so on")
    parser.add_argument("--classes", type=int, metavar="N", help="default: the run's or model's, else 1000")
    parser.add_argument("--resolution", type=int, metavar="PX", help="default: its own")


def execute(arguments: argparse.Namespace) -> Output:
    done = api.export(arguments.arch, **flags.given(arguments, "format", "out", "classes", "resolution"))
    text = f"Wrote {' and '.join(map(str, done.files))}. Loaded back, it matches its source to {done.difference:.1g}"
    return Output(to_plain(done), text)

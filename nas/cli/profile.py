"""Time a space's blocks on this device, so that other machines can search for it."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, kit_output
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option
from nas.common.shell import command

EXAMPLE = "nas profile --space small --resolution 96 --kit kit"


ARGUMENTS = {
    "space": Option("the space: tiny (the default), small, efficientnetv2, wide, a YAML file or a run"),
    "out": Option("the file to write (default: profile.json)", metavar="FILE"),
    "batch_size": Option("the batch size of a training step (default 64)", units.count, "N"),
    "resolution": Option("the picture size (default: the space's)", metavar="PX"),
    "classes": Option("the number of classes (default 10)", units.count, "N"),
    "family": Option("also time the blocks of M and L, which takes about ten times as long", units.boolean),
    "max_resolution": Option("the largest picture size of that family", units.count, "PX"),
    "held_out": Option("how many networks to check the profile on (default 30)", units.count, "N"),
    "donor": Option("profile the space that a search makes from this donor", metavar="timm:NAME"),
    "kit": Option(
        "write a folder that measures latency on a machine without torch, and time nothing here", metavar="DIR"
    ),
    "force": flags.FORCE,
    **flags.RUNTIME,
    **flags.DEVICE,
}
_FOR_A_KIT = ("space", "resolution", "classes", "donor", "runtime", "provider", "threads")


def execute(values: flags.Values) -> Output:
    chosen = ("--donor", values["donor"]) if "donor" in values else ("--space", values.get("space", "tiny"))
    out = values.setdefault("out", "profile.json")
    if "kit" in values:
        folder = api.profile_kit(values["kit"], **{name: values[name] for name in _FOR_A_KIT if name in values})
        return kit_output(folder, values, command("search", "DATA", *chosen, "--profile", "profile.json"))
    made = api.profile(**values)
    tables = ("blocks", "weights", "ends", "networks", "pruned", "ms")
    facts = {key: value for key, value in to_plain(made).items() if key not in tables}
    ranking = "" if made.spearman is None else f", Spearman {made.spearman:.3f}"
    text = (
        f"Wrote {out}: {made._headline()}{ranking}, on {made.held_out} networks that it was not fitted to.\n"
        f"Use it anywhere: {command('search', 'DATA', *chosen, '--profile', out)}"
    )
    device = facts.get("conditions", {}).get("device", "cpu")
    errors = {"error": made.error, "spearman": made.spearman, "pruned_error": getattr(made, "pruned_error", None)}
    return Output({"path": out, "device": device, **facts, **errors}, text)

"""Check on your pictures that a search's short trainings rank networks as longer training does."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option
from nas.search.config import SearchOptions

EXAMPLE = "nas check-proxy photos/ --networks 12"

ARGUMENTS = {
    "networks": Option("how many networks to compare (default 12)", units.count, "N"),
    "budgets": Option("the multiples of the usual length to try (default 1,2)", metavar="A,B"),
    **SearchOptions.declared("space", "donor", "seed", "resolution", "fit", "subset", "balanced", "flip"),
    **SearchOptions.declared("proxy_steps", "proxy_epochs", "proxy_resolution"),
    **flags.DEVICE,
    **flags.DATA,
}


def execute(values: flags.Values) -> Output:
    check = api.check_proxy(**values)
    taus = {f"a proxy of {proxy.steps} steps": proxy.tau for proxy in check.proxies}
    taus |= {"the parameter count": check.params_tau, "another long run (the ceiling)": check.ceiling}
    rows = [(name, f"{tau.value:.2f}", f"{tau.low:.2f} to {tau.high:.2f}") for name, tau in taus.items()]
    text = paragraphs(
        f"Agreement with {check.long_steps} steps, over {len(check.networks)} networks, on {check.conditions}",
        table(("ranked by", "Kendall's tau", "95% interval"), rows),
        f"{check.advice}. Search with --proxy-steps {check.recommended_steps}",
    )
    return Output({"device": check.conditions.device, "tau": check.proxies[0].tau.value, **to_plain(check)}, text)

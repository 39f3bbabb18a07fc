"""Whether a short proxy ranks networks as longer training does, on the user's own pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.common.errors import require
from nas.common.progress import log
from nas.common.seeds import derive_seed
from nas.costs.counts import count
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import choose_runtime
from nas.runs.conditions import Conditions
from nas.search.config import SearchOptions
from nas.search.plan import is_probe_only, load_for_proxy, proxy_shape, resolve_proxy, resolve_space, with_input_of
from nas.statistics.intervals import Interval
from nas.statistics.ranking import kendall_tau, share_of_ceiling
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.transfer.donor import load_donor

LONG = 4  # a long run has this many times the proxy's steps
ENOUGH = 0.75  # a proxy is good enough at this share of the tau between two long runs


@dataclass(frozen=True)
class ProxyAgreement:
    steps: int
    tau: Interval
    share_of_ceiling: Interval


@dataclass(frozen=True)
class CheckedNetwork:
    id: str
    params: int
    short: list[float]  # accuracy at each budget
    long: list[float]  # on two other seeds


@dataclass(frozen=True, kw_only=True, repr=False)
class ProxyCheck(Tabular):
    """Each tau is against the long runs, averaged over the two. The ceiling is the tau between those two."""

    proxies: list[ProxyAgreement]
    params_tau: Interval
    ceiling: Interval
    long_steps: int
    recommended_steps: int
    advice: str
    networks: list[CheckedNetwork]
    conditions: Conditions

    def _headline(self) -> str:
        return f"{self.advice}; {self.recommended_steps} steps are recommended"

    def _rows(self) -> list[dict[str, Any]]:
        return [vars(network) for network in self.networks]


def run_check(
    data: DataSource, data_options: DataOptions, options: SearchOptions, networks: int, budgets: Sequence[float]
) -> ProxyCheck:
    runtime, catalog = choose_runtime(options.device, options.precision, options.mode), discover(data, data_options)
    donor = load_donor(options.donor)
    space = resolve_space(options, catalog.survey, runtime.on_gpu, None, donor)
    sample = space.sample(networks, options.seed or 0)
    require(len(sample) >= 4, "a ranking needs at least 4 networks: raise --networks, or use a larger space")
    shape = proxy_shape(options, space, catalog.survey, runtime.on_gpu, bool(donor))
    images = load_for_proxy(catalog, data_options, options, shape)
    announce(summarise(images, shape))
    sample = [replace(network, input=with_input_of(images, space).input) for network in sample]
    proxy = resolve_proxy(options, images, shape, runtime.on_gpu)
    trainer = ProxyTrainer(ProxyData.of(images, proxy, bool(donor)), proxy, runtime, donor)
    long_steps = LONG * proxy.steps
    short_steps = sorted({max(1, round(multiple * proxy.steps)) for multiple in budgets})
    if is_probe_only(options):  # the probe is checked against an ordinary proxy's length, as a finalist has
        short_steps, long_steps = [0], proxy.steps
    log.info(
        "Training %d networks for %s steps and twice for %d, on %s",
        len(sample),
        short_steps,
        long_steps,
        runtime.conditions(),
    )

    def accuracy(network: Architecture, steps: int, repeat: int) -> float:
        Pack(trainer).train(job := TrainingJob(network, steps, derive_seed(options.seed or 0, repeat)))
        require(not job.out_of_memory, f"a network does not fit in memory. Lower --proxy-resolution ({job.failure})")
        return 0.0 if job.failure else job.curve[-1].accuracy

    checked = []
    for place, network in enumerate(sample, 1):
        short = [accuracy(network, steps, 0) for steps in short_steps]
        long = [accuracy(network, long_steps, n) for n in (1, 2)]
        checked.append(CheckedNetwork(network.id, count(network, len(images.classes)).params, short, long))
        log.info("%3d/%d  %s  %s", place, len(sample), network.id, "  ".join(f"{a:.1%}" for a in short + long))
        runtime.release_memory()
    return _compare(checked, short_steps, long_steps, runtime.conditions())


def _compare(
    checked: list[CheckedNetwork], short_steps: list[int], long_steps: int, conditions: Conditions
) -> ProxyCheck:
    first, second = ([network.long[repeat] for network in checked] for repeat in (0, 1))
    shorts = ([network.short[place] for network in checked] for place in range(len(short_steps)))
    proxies = [
        ProxyAgreement(steps, kendall_tau(short, first, second), share_of_ceiling(short, first, second))
        for steps, short in zip(short_steps, shorts, strict=True)
    ]
    ceiling = kendall_tau(first, second)
    enough = [proxy.steps for proxy in proxies if proxy.tau.value >= ENOUGH * ceiling.value]
    if ceiling.low <= 0:
        steps = long_steps
        advice = "Even two long runs do not clearly agree, so check more --networks, or use more validation pictures"
    elif enough:
        steps, advice = enough[0], f"{enough[0]} steps rank at least {ENOUGH:.0%} as well as another long run would"
    else:
        steps, advice = long_steps, f"No shorter budget reaches {ENOUGH:.0%} of the ceiling"
    return ProxyCheck(
        proxies=proxies,
        params_tau=kendall_tau([network.params for network in checked], first, second),
        ceiling=ceiling,
        long_steps=long_steps,
        recommended_steps=steps,
        advice=advice,
        networks=checked,
        conditions=conditions,
    )

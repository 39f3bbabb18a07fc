"""EfficientNet-B4 with and without Fused-MBConv in stages 1 to 3.

`ratio` is the speed-up. The paper has 1.39 on a V100.
"""

from dataclasses import replace

import common

from nas import api

parser = common.parser(__doc__)
parser.add_argument("--device", default="auto")
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--resolution", type=int, default=380)
arguments = parser.parse_args()

b4 = api.resolve("efficientnet-b4")
early = tuple(replace(stage, block="fused_mbconv", se=0) for stage in b4.stages[:3])
fused = replace(b4, name="efficientnet-b4, fused 1-3", stages=early + b4.stages[3:])
bench = api.bench(
    b4, fused, device=arguments.device, batch_size=arguments.batch_size, resolution=arguments.resolution, max_seconds=5
)
if any(result.step_ms is None for result in bench.results):
    raise SystemExit("B4 does not fit in memory. Lower --batch-size")
ratio = bench.results[0].step_ms / bench.results[1].step_ms
common.finish(
    arguments,
    {"ratio": ratio, **bench.as_json()},
    f"Fusing the early stages: {ratio:.2f}x the speed on {bench.conditions}",
)

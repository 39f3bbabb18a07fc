"""Every block that a space's networks, and their scaled families, can contain."""

from dataclasses import replace

from nas.blocks.block import Block, strided
from nas.scaling.rule import WIDTH_STEPS, scale_resolution, scale_width
from nas.space.space import SearchSpace


def blocks_of(space: SearchSpace, deepened: bool = False) -> set[Block]:
    """`deepened` also includes the repeated block of one-layer stages, since scaling may add layers to them."""
    blocks: set[Block] = set()
    sizes = [space.input.resized(resolution).shape[1:] for resolution in space.resolutions]
    inputs = {(space.stem.channels, *(strided(side, space.stem.reduction) for side in sides)) for sides in sizes}
    for choices in space.stages:
        outputs = set(inputs) if 0 in choices.layers else set()
        layers = 2 if deepened else min(2, max(choices.layers))  # later blocks repeat the second
        layers = max(layers, len(choices.ceilings))  # unless the space describes each one
        for channels in {shape[0] for shape in inputs}:
            for stage in replace(choices, layers=layers).stages(channels):
                for shape in (shape for shape in inputs if shape[0] == channels):
                    blocks.update(own := stage.blocks(*shape))
                    outputs.add(own[-1].output_shape)
        inputs = outputs
    return blocks


def widened_spaces(space: SearchSpace, max_resolution: int | None) -> list[SearchSpace]:
    """A copy of the space for each width step of scaling, at both the base and the scaled resolution."""
    return [
        replace(
            space,
            resolution=resolution,
            stem=replace(space.stem, channels=scale_width(space.stem.channels, growth)),
            stages=[replace(s, channels=[scale_width(width, growth) for width in s.channels]) for s in space.stages],
            baseline=(),
        )
        for growth in WIDTH_STEPS
        for resolution in sorted({space.resolution, scale_resolution(space.resolution, growth, max_resolution)})
    ]

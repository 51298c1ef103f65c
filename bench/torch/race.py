"""Times launches on the GPU side by side: graph replays, interleaved in alternating order, medians."""

import statistics
from collections.abc import Callable, Mapping

import torch

ROTATION_BYTES = 300_000_000
"""Inputs take turns over this much memory, so that none is in the cache when its turn comes again."""

Launch = Callable[[int], object]
"""Enqueues the launch with this number on PyTorch's current stream."""


def stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


def race(contestants: Mapping[str, Launch], launches: int, samples: int = 9) -> dict[str, float]:
    """The median microseconds of one launch of each."""
    graphs = {}
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for name, launch in contestants.items():
            launch(0)
            # torch.cuda.graph would also collect garbage, which takes longer than a whole sample.
            graph = graphs[name] = torch.cuda.CUDAGraph()
            graph.capture_begin()
            for number in range(launches):
                launch(number)
            graph.capture_end()
            graph.replay()
        times: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in graphs}
        for sample in range(samples):
            for name in list(graphs)[:: -1 if sample % 2 else 1]:
                start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                start.record()
                graphs[name].replay()
                end.record()
                times[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) * 1e3 / launches
        for name, pairs in times.items()
    }

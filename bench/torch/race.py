"""Times launches side by side: interleaved in alternating order, medians. A GPU replays graphs."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

ROTATION_BYTES = 300_000_000
"""Inputs take turns over this much memory, so that none is in the cache when its turn comes again."""

HOST_SAMPLE_SECONDS = 0.05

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


def wait_until_workers_sleep() -> None:
    """Workers spin after a call, which would slow whoever runs next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def race_on_host(contestants: Mapping[str, Launch], samples: int = 9) -> dict[str, float]:
    """The same for calls that are done when they return. Each sample follows a call that warms the cache."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for sample in range(samples):
        for name in list(contestants)[:: -1 if sample % 2 else 1]:
            wait_until_workers_sleep()
            contestants[name](0)
            calls, start = 0, time.perf_counter()
            while (seconds := time.perf_counter() - start) < HOST_SAMPLE_SECONDS:
                contestants[name](0)
                calls += 1
            times[name].append(seconds / calls * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}

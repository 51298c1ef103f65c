"""The benchmarks that the page reports."""

from dataclasses import dataclass

from . import cells
from .machine import Need


@dataclass(frozen=True)
class Run:
    name: str
    commands: tuple[str, ...]
    """Run in turn from the checkout, each followed by `json_option` and a file. `Machine.resolve` fills in `build/`,
    `python3` and `vulkan:N`."""
    kind: type[cells.Cell]
    needs: tuple[Need, ...]
    timeout: float
    """Seconds for each command. They allow for a host with few cores to compile on."""
    json_option: str = "--json"
    missed_target: int | None = None
    """The exit status for figures that are sound but miss a target. They are stored, or the page would hide them."""
    store: str = ""
    """Runs that name the same store share their compiled kernels. Any other starts with an empty one of its own, since
    an earlier run's winners would take the place of its default schedules."""


CUDA = (Need.CUDA,)
TORCH = (*CUDA, Need.TORCH, Need.TORCH_CUDA)


def matmul(name: str, options: str) -> Run:
    return Run(name, (f"build/bench/gpu_bench {options}",), cells.Matmul, CUDA, 900, store="matmul")


def script(name: str, options: str = "") -> tuple[str]:
    return (f"python3 bench/torch/{name}.py build/bench/torch/libpeer_{name}.so {options}".strip(),)


def cpu_matmul(name: str, kind: type[cells.Cell]) -> Run:
    return Run(name, (f"build/bench/cpu_bench --tables {kind.table}",), kind, (), 1800)


VULKAN = "build/bench/gpu_bench --device vulkan:N --budget 1"
TUNE = "build/samebit tune llama-3-8b --device cuda:0 --effort highest --budget 90s"

RUNS = (
    matmul("matmul", "--budget 1.5"),
    matmul("matmul-constant", "--constant-weights --budget 0.6"),
    matmul("matmul-models", "--cells models --budget 0"),
    matmul("matmul-unseen", "--cells models --seed 2 --budget 0.5"),
    matmul("matmul-training", "--cells training --budget 1"),
    matmul("matmul-pieces", "--weights 4096x14336 --k-pieces 8 --budget 1"),
    matmul("matmul-f32", "--dtype f32 --weights 4096x4096 --m 1,64,256,4096 --budget 1"),
    matmul("matmul-tf32", "--dtype tf32 --weights 4096x4096 --m 1,64,256,4096 --budget 1"),
    Run("packed", script("packed", "--budget 0"), cells.Packed, TORCH, 900),
    Run("packed-norm", script("packed", "--norm --formats q4_0 --m 1 4 --budget 0"), cells.Packed, TORCH, 300),
    Run("rows", script("rows"), cells.RowOp, TORCH, 600),
    Run("attention", script("attention"), cells.Attention, TORCH, 600),
    Run("attention-error", script("attention", "--accuracy"), cells.AttentionError, TORCH, 300),
    Run("conv-bf16", script("conv", "--cases bf16-nhwc,bf16-nchw --k-pieces 0.5,2"), cells.Conv, TORCH, 1200),
    Run("conv-f32", script("conv", "--cases f32-nhwc,f32-nchw --k-pieces 0.5,2"), cells.Conv, TORCH, 1200),
    Run(
        "vulkan",
        (
            f"{VULKAN} --dtype f16 --weights 4096x4096 --m 4096",
            f"{VULKAN} --dtype f32 --weights 4096x4096 --m 4096",
            f"{VULKAN} --weights 28672x4096,4096x14336 --m 1",
        ),
        cells.Matmul,
        (*CUDA, Need.VULKAN),
        600,
    ),
    Run(
        "model",
        ("python3 bench/torch/model.py llama-3-8b",),
        cells.ModelFigure,
        (*TORCH, Need.MODULE, Need.TRANSFORMERS),
        900,
    ),
    Run("host", ("python3 bench/torch/host.py",), cells.HostCall, (*TORCH, Need.MODULE), 300, missed_target=3),
    Run("overhead", ("build/bench/overhead_bench",), cells.Overhead, CUDA, 300, missed_target=1),
    Run("tuner", ("build/bench/tuner_bench --m 1,64,1024",), cells.Search, CUDA, 1200, store="matmul"),
    Run("tune-model", (TUNE, TUNE), cells.Tuning, CUDA, 300, json_option="--report"),
    cpu_matmul("cpu-matmul", cells.CpuMatmul),
    cpu_matmul("cpu-small", cells.CpuSmallMatmul),
    cpu_matmul("cpu-emulated", cells.CpuEmulation),
    Run("cpu-weights", ("build/bench/cpu_weights_bench",), cells.CpuWeights, (), 900),
    Run("cpu-attention", ("build/bench/cpu_attention_bench",), cells.CpuAttention, (), 600),
    Run(
        "cpu-conv",
        script("conv", "--device cpu --directions forward,grad_input,grad_weight --samples 5"),
        cells.Conv,
        (Need.TORCH,),
        2400,
    ),
)

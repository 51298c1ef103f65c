"""RoPE's frequencies from a config. They are computed in decimal, since pow and log differ between machines."""

import decimal
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import samebit

TURN = Decimal("6.283185307179586476925286766559005768394")


class Rotation(NamedTuple):
    frequencies: list[float]
    amplitude: float
    """The factor of both cos and sin."""


def rotation_of(config: Any, head_size: int) -> Rotation:
    settings = config.rope_parameters
    kind = settings.get("rope_type", "default")
    if kind not in ("default", "linear", "llama3", "yarn"):
        raise samebit.Unsupported(
            f"patch: RoPE of type {kind!r} is not supported; 'default', 'linear', 'llama3' and 'yarn' are, "
            "since their frequencies do not depend on the length of the batch"
        )
    if settings.get("partial_rotary_factor", 1) != 1:
        raise samebit.Unsupported("patch: partial_rotary_factor must be 1, since these models rotate whole heads")

    # A context of our own, whatever precision and rounding the program has chosen.
    with decimal.localcontext(decimal.Context(prec=40, rounding=decimal.ROUND_HALF_EVEN, traps=[])):
        log_base = Decimal(settings["rope_theta"]).ln()
        frequencies = [(-log_base * channel / head_size).exp() for channel in range(0, head_size, 2)]
        if kind == "default":
            return Rotation([float(frequency) for frequency in frequencies], 1.0)

        amplitude = Decimal(1)
        if kind == "linear":
            factor, kept = Decimal(settings["factor"]), [Decimal(0)] * len(frequencies)
        elif kind == "llama3":
            factor, kept = Decimal(settings["factor"]), llama3_kept(settings, frequencies)
        else:
            trained = settings["original_max_position_embeddings"]
            factor = Decimal(settings.get("factor") or config.max_position_embeddings / trained)
            kept, amplitude = yarn_kept(settings, log_base, head_size), yarn_amplitude(settings, factor)
        scaled = [plain * (share + (1 - share) / factor) for plain, share in zip(frequencies, kept, strict=True)]
        return Rotation([float(frequency) for frequency in scaled], float(amplitude))


def ramp(value: Decimal, low: Decimal, high: Decimal) -> Decimal:
    if value <= low:
        return Decimal(0)
    return Decimal(1) if value >= high else (value - low) / (high - low)


def llama3_kept(settings: Mapping[str, Any], frequencies: list[Decimal]) -> list[Decimal]:
    """The share of each frequency that is not divided by the factor."""
    trained = Decimal(settings["original_max_position_embeddings"])
    low, high = Decimal(settings["low_freq_factor"]), Decimal(settings["high_freq_factor"])
    return [ramp(trained * frequency / TURN, low, high) for frequency in frequencies]


def yarn_kept(settings: Mapping[str, Any], log_base: Decimal, head_size: int) -> list[Decimal]:
    """The share of each frequency that is not divided by the factor."""

    def pair_that_makes(turns: float) -> Decimal:
        trained = Decimal(settings["original_max_position_embeddings"])
        return head_size * (trained / (Decimal(turns) * TURN)).ln() / (2 * log_base)

    low, high = pair_that_makes(settings.get("beta_fast") or 32), pair_that_makes(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        low, high = Decimal(math.floor(low)), Decimal(math.ceil(high))
    low, high = max(low, Decimal(0)), min(high, Decimal(head_size - 1))
    return [1 - ramp(Decimal(pair), low, high) for pair in range(head_size // 2)]


def yarn_amplitude(settings: Mapping[str, Any], factor: Decimal) -> Decimal:
    def growth(rate: float) -> Decimal:
        return Decimal(rate) * factor.ln() / 10 + 1 if factor > 1 else Decimal(1)

    if settings.get("attention_factor") is not None:
        return Decimal(settings["attention_factor"])
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return growth(settings["mscale"]) / growth(settings["mscale_all_dim"])
    return growth(1)

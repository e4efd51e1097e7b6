"""The settings that change how fast a run goes, and nothing else but its rounding."""

from typing import Any

from kerasrl.config.setting import Need, group
from kerasrl.config.settings import Settings
from kerasrl.machine import available_cores

speed = group("Speed", may_change=True)


def _has_whole_blocks(settings: Any) -> bool:
    return (
        settings.obs_type == "pixels"
        and settings.screen_size % 4 == 0
        and settings.torso in ("nature", "slim", "nips")
        and settings.input_scaling in ("unit", "centered", "motion")
        and getattr(settings, "shared_torso", True)
        and not settings.normalize_observations
        and not (settings.network or settings.mixed_precision)
    )


BUILT_IN = Need("a built-in network, not network=", lambda s: not s.network)
WHOLE_BLOCKS = Need(
    "Atari pixels of a size that 4 divides, --torso nature, slim or nips, --input-scaling unit, "
    "centered or motion, and no --mixed-precision",
    _has_whole_blocks,
)


class DeviceSettings(Settings):
    device: str = speed(
        "auto",
        "Where to compute. auto takes a GPU if TensorFlow can use one, unless the network is tiny.",
        choices=("auto", "cpu", "gpu"),
    )
    xla: bool = speed(True, "Compile with XLA where that is faster. Turn it off if XLA fails.")
    threads: int = speed(
        lambda s: available_cores(),
        "Threads for TensorFlow, and for the emulator. Default: the cores available.",
        minimum=1,
        maximum=1024,
    )


class SpeedSettings(DeviceSettings):
    # Small ops gain more from running beside each other than from being split.
    threads_per_op: int = speed(
        lambda s: max(1, s.threads // 2) if s.torso in ("small", "compact", "mlp") else s.threads,
        "Threads that one op is split over. Default: --threads, or half of them with --torso "
        "small, compact or mlp. More than --threads counts as --threads.",
        minimum=1,
        maximum=1024,
        fit=lambda s, threads: min(threads, s.threads),
    )
    reuse_patches: bool | None = speed(
        None,
        "Convolve each different patch of a batch only once. Default: on without a GPU.",
        needs=WHOLE_BLOCKS,
        otherwise=False,
    )
    mixed_precision: bool = speed(
        False,
        "Train the convolutions and hidden layers in bfloat16, which is for GPUs that have it. "
        "Weights, heads, losses and the saved model stay float32.",
        needs=BUILT_IN,
        otherwise=False,
    )

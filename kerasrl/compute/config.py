"""The settings that change how fast a run goes, and nothing else but its rounding."""

import dataclasses
from typing import Any

from kerasrl.machine import available_cores
from kerasrl.settings.fields import Need, group

speed = group("Speed")


def _has_whole_blocks(config: Any) -> bool:
    return (
        config.obs_type == "pixels"
        and config.screen_size % 4 == 0
        and config.torso in ("nature", "slim", "nips")
        and config.input_scaling == "unit"
        and not (config.own_network or config.mixed_precision)
    )


BUILT_IN = Need("a built-in network, not network=", lambda config: not config.own_network)
WHOLE_BLOCKS = Need(
    "Atari pixels of a size that 4 divides, --torso nature, slim or nips, --input-scaling unit "
    "and no --mixed-precision",
    _has_whole_blocks,
)


@dataclasses.dataclass(kw_only=True)
class DeviceConfig:
    device: str = speed(
        "auto",
        "Where to compute. auto takes a GPU if TensorFlow can use one.",
        choices=("auto", "cpu", "gpu"),
        may_change=True,
    )
    xla: bool = speed(
        True, "Compile with XLA where that is faster. Turn it off if XLA fails.", may_change=True
    )


@dataclasses.dataclass(kw_only=True)
class SpeedConfig(DeviceConfig):
    threads: int | None = speed(
        None,
        "Threads for TensorFlow, and for the emulator. Default: the cores available.",
        minimum=1,
        maximum=1024,
        may_change=True,
    )
    threads_per_op: int | None = speed(
        None,
        "Threads that one op is split over. Default: --threads, or half of them with --torso small "
        "or mlp. More than --threads counts as --threads.",
        minimum=1,
        maximum=1024,
        may_change=True,
    )
    reuse_patches: bool | None = speed(
        None,
        "Convolve each different patch of a batch only once. Default: on without a GPU.",
        needs=WHOLE_BLOCKS,
        may_change=True,
    )
    mixed_precision: bool = speed(
        False,
        "Train the convolutions and hidden layers in bfloat16, which is for GPUs that have it. "
        "Weights, heads, losses and the saved model stay float32.",
        needs=BUILT_IN,
        may_change=True,
    )

    def choose_threads(self, *, small_ops: bool) -> None:
        """Small ops gain more from running beside each other than from being split."""
        self.threads = self.threads or available_cores()
        self.threads_per_op = min(
            self.threads_per_op or (max(1, self.threads // 2) if small_ops else self.threads),
            self.threads,
        )

    def fit_to_device(self, device: str) -> None:
        """The rules use no timing, so that a seed gives the same run every time."""
        wanted = device == "CPU" if self.reuse_patches is None else self.reuse_patches
        self.reuse_patches = wanted and WHOLE_BLOCKS.is_met(self)

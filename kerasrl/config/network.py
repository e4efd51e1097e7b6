"""The settings of a network up to its head, and those that change only how fast it runs."""

import itertools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from kerasrl.config.setting import Need, group
from kerasrl.config.settings import Settings
from kerasrl.core.errors import InputError
from kerasrl.core.machine import available_cores
from kerasrl.core.specs import EnvSpec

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
        "Train the convolutions and hidden layers in bfloat16, which is faster on a GPU or a "
        "processor that has it. Weights, heads, losses and the saved model stay float32. Without "
        "a preset, DQN turns it on for Atari's pixels on such a processor.",
        needs=BUILT_IN,
        otherwise=False,
    )


Initialization = Literal["glorot", "orthogonal", "fan_in", "variance_scaling"]


class Convolution(NamedTuple):
    filters: int
    size: int
    stride: int


class Torso(NamedTuple):
    convolutions: list[Convolution]
    hidden: tuple[int, ...]
    residual_stages: tuple[int, ...] = ()  # the channels of each


TORSOS = {
    "nature": Torso([Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)], (512,)),
    "slim": Torso([Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(32, 3, 1)], (512,)),
    "nips": Torso([Convolution(16, 8, 4), Convolution(32, 4, 2)], (256,)),
    "small": Torso([Convolution(16, 3, 3), Convolution(32, 4, 2)], (256,)),
    "compact": Torso([Convolution(16, 4, 2), Convolution(32, 4, 2), Convolution(64, 3, 2)], (256,)),
    "grid": Torso([Convolution(16, 3, 1)], (128,)),
    "board": Torso([Convolution(128, 4, 1), Convolution(32, 1, 1)], (128,)),
    "impala": Torso([], (512,), residual_stages=(16, 32, 32)),
    "mlp": Torso([], (256, 128, 64)),
}

GRID_TORSOS = ("grid", "board")  # they also take arrays too small to be images
TINY_WEIGHTS = 100_000
BYTE_SCALINGS = ("expanded", "bytes")

CONVOLVES = Need(
    "images and --torso nature, slim, nips, small, compact, grid or board",
    lambda s: not s.network and bool(TORSOS[s.torso].convolutions),
)

setting = group("Network")


def output_side(side: Any, size: int, stride: int, padding: str) -> Any:
    """Returns the side of a convolution's output. `side` may be an array of them."""
    return -(-side // stride) if padding == "same" else (side - size) // stride + 1


def _has_output(torso: str, side: int, padding: str) -> bool:
    for layer in TORSOS[torso].convolutions:
        side = output_side(side, layer.size, layer.stride, padding)
    return side >= 1


def _misses_cells(torso: str, spec: EnvSpec) -> bool:
    """Returns whether valid convolutions fit the images, but stop short of an edge."""
    sides = np.array(spec.image_sizes)
    misses = False
    for _, size, stride in TORSOS[torso].convolutions:
        misses |= bool(((sides - size) % stride).any())
        sides = output_side(sides, size, stride, "valid")
    return misses and bool((sides >= 1).all())


def _fitting_torso(s: Any, torso: str) -> str:
    fits = s.network or s.spec.smallest_image_side or (torso in GRID_TORSOS and s.spec.has_grid)
    return torso if fits else "mlp"


class NetworkSettings(SpeedSettings):
    spec: EnvSpec

    network: str | None = setting(
        None,
        "A torso of your own, as module:name: a Keras model, or a function that makes one.",
        part="keras:Model",
    )
    torso: str = setting(
        "nature",
        "The convolutions. grid and board also take small arrays with channels. Other "
        "observations than images get mlp, which has none.",
        choices=TORSOS,
        needs=BUILT_IN,
        fit=_fitting_torso,
    )
    padding: str = setting(
        lambda s: "same" if _misses_cells(s.torso, s.input_spec) else "valid",
        "Of the convolutions. same pads with zeros, as Dopamine does, which gives nature 7,744 "
        "features in place of 3,136. Default: valid, unless that misses an image's last rows.",
        choices=("valid", "same"),
        needs=CONVOLVES,
        otherwise="valid",
    )
    hidden: tuple[int, ...] = setting(
        lambda s: () if s.network else TORSOS[s.torso].hidden,
        "Sizes of the dense layers, as in 256,128. Default: 512 for nature, slim and impala, "
        "256 for nips, small and compact, 128 for grid and board, 256,128,64 for mlp, none after "
        "your own network.",
        minimum=1,
        maximum=65_536,
    )
    activation: str = setting("relu", "Of the dense layers.", choices=("relu", "tanh"))
    layer_norm: bool = setting(
        False,
        "Normalise each dense layer before its activation.",
        fit=lambda s, is_on: is_on and bool(s.hidden or not s.network),
    )
    input_scaling: str = setting(
        "unit",
        "unit divides bytes by 255. centered subtracts the mean frame of some random play and "
        "divides bytes by 32. motion does that, then gives the latest frame and the changes "
        "between frames. standard gives each input mean 0 and variance 1 over that play. "
        "expanded, for RAM, adds each byte's sine and cosine and its change between frames. "
        "bytes also adds its lowest bit, and standardises them all.",
        choices=("unit", "centered", "motion", "standard", *BYTE_SCALINGS),
        needs=BUILT_IN,
        otherwise="unit",
    )
    normalize_observations: bool = setting(
        lambda s: s.recipe == "task" and not s.was_set("input_scaling"),
        "Standardise observations by running statistics, which become part of the model. "
        "Default: on beyond Atari, without a preset.",
        needs=Need("--input-scaling unit", lambda s: s.input_scaling == "unit"),
        otherwise=False,
    )
    keep_torso_scaling: bool = setting(
        lambda s: not s.was_set("normalize_observations"),
        "Leave alone the inputs that your own torso scales itself. Default: on, unless "
        "--normalize-observations is given.",
        needs=Need(
            "network= and --normalize-observations",
            lambda s: s.network and s.normalize_observations,
        ),
    )
    training_mode: bool = setting(
        lambda s: True,
        "Call your own torso with training=True for the loss, so that dropout and batch "
        "normalisation work as in Keras's fit(). Default: on.",
        needs=Need("network=", lambda s: s.network),
        otherwise=False,
    )
    init_from: str | None = setting(
        None,
        "Start from the weights of this run or .keras file, whose network's settings come too.",
    )
    freeze: tuple[str, ...] | None = setting(
        None,
        "Built-in layers that are not trained, as in conv_1,conv_2. Default: those that are frozen "
        "in --init-from.",
    )

    @property
    def input_spec(self) -> EnvSpec:
        """The observations as the torso takes them."""
        return self.spec.as_grids() if self.torso in GRID_TORSOS and not self.network else self.spec

    @property
    def is_tiny(self) -> bool:
        """Whether the network computes less in a step than a round trip to a GPU costs."""
        inputs = sum(math.prod(x.shape) * (len(x.states) or 1) for x in self.spec.inputs.values())
        weights = sum(map(math.prod, itertools.pairwise([inputs, *self.hidden])))
        return self.torso == "mlp" and not self.network and weights <= TINY_WEIGHTS

    def check(self) -> None:
        super().check()
        spec, given = self.spec, {name: self._written.get(name) for name in self.given}
        if self.network:
            if given.get("layer_norm") and not self.hidden:
                raise InputError("layer_norm needs dense layers after network=. Set hidden.")
            return
        kinds = {(len(x.frame_shape), x.dtype) for x in spec.inputs.values()}
        if self.input_scaling in BYTE_SCALINGS and kinds != {(1, "uint8")}:
            raise InputError(
                f"--input-scaling {self.input_scaling} needs a vector of bytes, such as "
                "--obs-type ram. Use standard."
            )
        if given.get("input_scaling") == "motion" and spec.stack < 2:
            raise InputError("--input-scaling motion needs --frame-stack 2 or more. Use centered.")
        if given.get("torso", self.torso) != self.torso:
            raise InputError(f"--torso {given['torso']} needs images. Use --torso mlp.")
        if not _has_output(self.torso, self.input_spec.smallest_image_side or 1, self.padding):
            raise InputError(
                f"Images with a side of {spec.smallest_image_side} are too small for --torso "
                f"{self.torso}. Use --torso small or mlp, or a larger --screen-size."
            )

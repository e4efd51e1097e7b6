import imageio_ffmpeg
import numpy as np
import pytest

from kerasrl import InputError, dqn
from tests.support.envs import Painted
from tests.support.runs import TINY_DQN

pytestmark = pytest.mark.usefixtures("without_xla")

FILMED = TINY_DQN | {"gym_monitor": True, "save_dir": "run", "num_steps": 2}

COLOURED = np.zeros((16, 32, 3), np.uint8)
COLOURED[:, 16:] = 200, 100, 50
GREY = COLOURED[..., [0, 0, 0]]


@pytest.mark.parametrize(
    ("rendered", "expected"),
    [
        (np.dstack([COLOURED, np.full((16, 32), 255, np.uint8)]), COLOURED),
        (COLOURED / 255, COLOURED),
        (COLOURED.transpose(2, 0, 1).astype(np.float32), COLOURED),
        (GREY[..., 0], GREY),
    ],
    ids=["rgba", "floats", "channels first", "grey"],
)
def test_any_usual_layout_gives_the_right_film(rendered, expected):
    dqn.learn(Painted(rendered), **FILMED)
    about, *frames = imageio_ffmpeg.read_frames("run/videos/game-000000.mp4")
    assert (about["size"], len(frames)) == ((32, 16), 2)
    found = np.frombuffer(frames[-1], np.uint8).reshape(expected.shape)
    np.testing.assert_allclose(found[:, [4, 28]], expected[:, [4, 28]], atol=4)


@pytest.mark.parametrize(
    "rendered", [None, "text", np.zeros((9, 9, 9))], ids=["none", "text", "cube"]
)
def test_what_is_no_image_is_refused_before_training(rendered):
    with pytest.raises(InputError, match="cannot be filmed: render"):
        dqn.learn(Painted(rendered), **FILMED)

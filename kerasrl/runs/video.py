"""MP4 and GIF files, encoded by FFmpeg."""

import contextlib
from collections.abc import Generator
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from kerasrl import atomic

SUFFIXES = (".mp4", ".gif")
MAX_GIF_RATE = 20  # browsers slow down a GIF that is much faster


class Video:
    """The file appears, whole, on `finish`."""

    def __init__(self, path: Path, pictures_per_second: float) -> None:
        self._path, self._rate = path, pictures_per_second
        self._encoder: Generator[None, np.ndarray | None, None] | None = None
        self._writing = contextlib.ExitStack()

    def add(self, picture: np.ndarray) -> None:
        if self._encoder is None:
            self._encoder = self._open(*picture.shape[1::-1])
        self._encoder.send(np.ascontiguousarray(picture, np.uint8))

    def finish(self) -> None:
        if self._encoder:
            self._encoder.close()
        self._writing.close()

    def abandon(self) -> None:
        with contextlib.suppress(OSError), self._writing:
            if self._encoder:
                self._encoder.close()
            raise OSError  # unwinds the write, so that nothing takes the file's place

    def _open(self, width: int, height: int) -> Generator[None, np.ndarray | None, None]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._writing.enter_context(atomic.replacing(self._path.absolute()))
        if self._path.suffix.lower() == ".gif":
            palette = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
            filters = f"fps={min(self._rate, MAX_GIF_RATE)},{palette}"
            codec, pixels, options = "gif", "pal8", ["-vf", filters]
        else:
            even_sides = "pad=ceil(iw/2)*2:ceil(ih/2)*2"
            codec, pixels, options = "libx264", "yuv420p", ["-vf", even_sides, "-crf", "18"]
        encoder: Generator[None, np.ndarray | None, None] = imageio_ffmpeg.write_frames(
            f"file:{partial}",
            (width, height),
            fps=self._rate,
            codec=codec,
            pix_fmt_out=pixels,
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=[*options, "-threads", "1"],
        )
        encoder.send(None)
        return encoder

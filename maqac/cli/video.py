"""Write frames as a GIF or an MP4: whole or not at all, and never over an existing file."""

import contextlib
import itertools
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from maqac_envs.files import new_file, require_new
from maqac_envs.machine import free_memory, usable_cores

if TYPE_CHECKING:
    from PIL import Image

Frame = NDArray[np.uint8]  # [size, size, 3]

_GIF_COLOURS = 64  # for the first frame; a later one may add a few, up to the format's 256
_GIF_ADDED_COLOURS = 8
_GIF_TOLERANCE = 48  # of 255, in any channel: a pixel that is further off needs a new colour
_GIF_PIXEL_BYTES = 2  # our frames in few colours, and Pillow's copies of them
_GIF_TICK = 0.01  # a GIF counts its delays in hundredths of a second


def require_writable(path: Path, size: int) -> None:
    """Refuse now whatever `write_video` would refuse after the frames were drawn."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(f"the video's name must end in .gif or .mp4, and {path} does not")
    if suffix == ".mp4":
        _find_ffmpeg()
        if size % 2:
            raise ValueError(f"an MP4 needs an even size, not {size}")
    require_new(path)


def require_room(path: Path, size: int, frames: int) -> None:
    """Refuse a GIF whose frames, which are all held until it is written, exceed the memory."""
    needed, free = _GIF_PIXEL_BYTES * frames * size**2, free_memory()
    if path.suffix.lower() == ".gif" and needed > free:
        raise ValueError(
            f"a GIF of {frames:,} frames of {size} x {size} needs {needed / 1e9:,.1f} GB of "
            f"memory, but {free / 1e9:,.1f} GB are free; lower size or seconds, or write an .mp4"
        )


def write_video(path: Path, frames: Iterable[Frame], *, frame_seconds: float) -> None:
    """Show each of `frames` for `frame_seconds`, in the format that the suffix of `path` names."""
    with new_file(path) as temporary:
        _WRITERS[path.suffix.lower()](temporary, iter(frames), frame_seconds)


def _write_gif(path: Path, frames: Iterator[Frame], frame_seconds: float) -> None:
    images = list(_in_few_colours(frames))
    # Rounding the times, and not the delays, keeps the errors from adding up.
    ticks = np.round(np.arange(len(images) + 1) * frame_seconds / _GIF_TICK)
    milliseconds = [round(1000 * _GIF_TICK * delay) for delay in np.diff(ticks)]
    duration = milliseconds if len(images) > 1 else milliseconds[0]
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=duration, loop=0)


def _in_few_colours(frames: Iterator[Frame]) -> Iterator["Image.Image"]:
    """A palette that only grows keeps still areas from flickering, yet has a latecomer's colour."""
    from PIL import Image

    def colours(pixels: Frame, count: int) -> list[int]:
        chosen = Image.fromarray(pixels).quantize(count, Image.Quantize.MAXCOVERAGE, kmeans=1)
        return (chosen.getpalette() or [])[: 3 * count]

    def painted(frame: Frame) -> Image.Image:
        holder = Image.new("P", (1, 1))
        holder.putpalette(palette)
        # Dithering would defeat the compression.
        return Image.fromarray(frame).quantize(palette=holder, dither=Image.Dither.NONE)

    first = next(frames)
    palette = colours(first, _GIF_COLOURS)
    for frame in itertools.chain([first], frames):
        image = painted(frame)
        missed = np.abs(np.asarray(image.convert("RGB"), int) - frame).max(axis=-1) > _GIF_TOLERANCE
        if missed.any() and len(palette) // 3 + _GIF_ADDED_COLOURS <= 256:
            palette += colours(frame[missed][None], _GIF_ADDED_COLOURS)
            image = painted(frame)
        yield image


def _write_mp4(path: Path, frames: Iterator[Frame], frame_seconds: float) -> None:
    # imageio-ffmpeg's own writer forks, which JAX's threads make unsafe, and hides a failure.
    first = next(frames)
    height, width, _ = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {1 / frame_seconds} -i -"
    target = f"-vcodec libx264 -pix_fmt yuv420p -crf 20 -threads {usable_cores()} -v error -y"
    command = [_find_ffmpeg(), *source.split(), *target.split(), f"file:{path}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # its own complaint says more
            for frame in itertools.chain([first], frames):
                ffmpeg.stdin.write(frame.tobytes())
        _, complaint = ffmpeg.communicate()
    if ffmpeg.returncode:
        raise OSError(f"ffmpeg failed: {complaint.decode(errors='replace').strip()}")


def _find_ffmpeg() -> str:
    try:
        import imageio_ffmpeg

        return str(imageio_ffmpeg.get_ffmpeg_exe())
    except (ModuleNotFoundError, RuntimeError):
        raise ValueError(
            'an MP4 needs ffmpeg: pip install "maqac[video]", or write a .gif'
        ) from None


_WRITERS: dict[str, Callable[[Path, Iterator[Frame], float], None]] = {
    ".gif": _write_gif,
    ".mp4": _write_mp4,
}

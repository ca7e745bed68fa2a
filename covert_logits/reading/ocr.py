"""The text in a picture, from Tesseract. It runs through pipes, so nothing reaches the disk."""

import io
import os
import shutil
import subprocess
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import InputError
from . import limits
from .parts import File, OnAMiss, Part, Picture, Unread

if TYPE_CHECKING:
    from PIL.Image import Image

LANGUAGES_VARIABLE = "COVERT_LOGITS_OCR_LANGUAGES"
FEWEST_PIXELS = 20_000  # an icon, with no room for a mark
PIXELS_OF_A_PARAGRAPH = 200_000
_FEWEST_LETTERS = 60  # a logo or a caption
# Tesseract is made for 300 dots an inch, and a screen has 100. It refuses a longer side.
_ENLARGEMENT, _ENLARGED_PIXELS, _LONGEST_SIDE = 3, 8_000_000, 32_000


def what_is_missing() -> str | None:
    if find_spec("PIL") and shutil.which("tesseract"):
        return None
    return "OCR isn't installed (pip install \".[ocr]\", and the system's tesseract-ocr package)"


def read_file(file: File) -> Iterator[Part]:
    yield Picture("The picture", file.data, may_be_decoration=False)


def read(picture: Picture, languages: str) -> Iterator[str | Unread]:
    """Every frame's text, and a sentence that says how far to trust it."""
    if lack := what_is_missing():
        yield Unread(f"{picture.label} was not read: {lack}.")
        return
    letters = pixels = 0
    for frame in _frames(picture):
        pixels += frame.width * frame.height
        yield (text := _recognised(frame, languages))
        letters += sum(map(str.isalpha, text))
    if letters >= _FEWEST_LETTERS or not picture.may_be_decoration:
        opening = f"{picture.label} was read by OCR, which"
        doubt = OnAMiss(f"{opening} can lose a mark by misreading letters.")
        yield Unread(doubt if letters else f"{opening} found no text.")
    elif pixels >= PIXELS_OF_A_PARAGRAPH:
        doubt = OnAMiss(f"{picture.label} may hold text that OCR can't make out.")
        yield Unread(doubt)


def chosen_languages() -> str:
    return os.environ.get(LANGUAGES_VARIABLE) or "eng"


def _frames(picture: Picture) -> Iterator["Image"]:
    from PIL import Image, ImageOps, ImageSequence

    Image.MAX_IMAGE_PIXELS = None  # the limit below counts all frames
    try:
        image = Image.open(io.BytesIO(picture.data))
    except OSError:
        raise InputError("The binary data is damaged, or is no picture.") from None
    pixels = 0
    for frame in ImageSequence.Iterator(image):
        if frame.width * frame.height < FEWEST_PIXELS and picture.may_be_decoration:
            continue
        # A scan's pages are limited one by one, and an animation's frames together.
        cost = max(frame.width * frame.height, _ENLARGED_PIXELS // 4)
        if (pixels := cost + pixels * (image.format != "TIFF")) > limits.MAX_PIXELS:
            raise InputError(f"It has over {limits.MAX_PIXELS:,} pixels, or too many frames.")
        yield ImageOps.exif_transpose(frame)


def _recognised(frame: "Image", languages: str) -> str:
    _prepared(frame).save(bitmap := io.BytesIO(), "PPM")
    done = subprocess.run(
        ["tesseract", "stdin", "stdout", "-l", languages, "--dpi", "300"],
        input=bitmap.getvalue(),
        capture_output=True,
        timeout=0.9 * limits.MAX_STEP_SECONDS,  # so that it ends before its parent does
    )
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").split())
        raise InputError(f"Tesseract failed: {reason[-300:]}")
    return done.stdout.decode(errors="replace").strip()


def _prepared(frame: "Image") -> "Image":
    """Dark grey letters on a light ground, at the size that Tesseract knows best."""
    from PIL import Image, ImageOps, ImageStat

    if frame.has_transparency_data:
        colours = frame.convert("RGBA")
        ink = ImageStat.Stat(colours.convert("L"), colours.getchannel("A"))
        is_light = ink.count[0] and ink.mean[0] > 127
        frame = Image.new("RGBA", frame.size, "black" if is_light else "white")
        frame.alpha_composite(colours)
    grey = frame.convert("L")
    if ImageStat.Stat(grey).median[0] < 128:
        grey = ImageOps.invert(grey)
    scale = max(1, min(_ENLARGEMENT, (_ENLARGED_PIXELS / (grey.width * grey.height)) ** 0.5))
    return ImageOps.scale(grey, min(scale, _LONGEST_SIDE / max(grey.size)))

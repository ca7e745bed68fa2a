"""Recovery from screenshots, beside the same texts as plain text.

Run it as `python -m benchmarks.screenshots`. It needs Chromium, Tesseract and the Liberation
fonts, and writes its table into docs/files.md.
"""

import argparse
import html
import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps

from covert_logits import Detector
from covert_logits.examine.inputs import items_of_bytes

from .answers import answers
from .cache import FOLDER
from .grid import headline
from .report import fill, share, table
from .setup import Run

COUNT = 40
DOCS = Path(__file__).parent.parent / "docs"


def screenshot(text):
    """A chat's column of 16-pixel type on an ordinary screen, cropped to the text."""
    style = "font:16px/1.5 'Liberation Sans';white-space:pre-wrap;width:720px;margin:24px"
    options = ["--headless", "--disable-gpu", "--hide-scrollbars", "--window-size=768,3000"]
    options += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--no-sandbox")
    with tempfile.TemporaryDirectory() as folder:
        page, shot = Path(folder, "page.html"), Path(folder, "shot.png")
        page.write_text(f'<meta charset=utf-8><body style="{style}">{html.escape(text)}', "utf-8")
        places = [f"--user-data-dir={folder}/profile", f"--screenshot={shot}", page.as_uri()]
        subprocess.run(
            [shutil.which("chromium"), *options, *places], check=True, capture_output=True
        )
        image = Image.open(shot).convert("RGB")
    ground = image.getpixel((0, 0))
    box = ImageChops.difference(image, Image.new("RGB", image.size, ground)).getbbox()
    return ImageOps.expand(image.crop(box), 24, ground)


def saved(image, kind, **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def files_of(text):
    light = screenshot(text)
    dark = ImageOps.colorize(light.convert("L"), black="#ddd", white="#212121")
    return {
        "Plain text": text.encode(),
        "Screenshot, PNG": saved(light, "PNG"),
        "Dark theme, shrunk to 75%, JPEG at quality 60": saved(
            ImageOps.scale(dark, 0.75), "JPEG", quality=60
        ),
    }


def measure(run):
    rows = []
    for made in (headline(run, "base"), answers(run, "chat")):
        detector, outcomes = Detector(made.key), {}
        for text, payload in zip(made.texts()[:COUNT], made.payloads, strict=False):
            for form, data in files_of(text).items():
                found = detector.detect(next(items_of_bytes("file", data)).content)
                is_wrong = found.payload not in (None, payload)
                outcomes.setdefault(form, []).append((found.payload == payload, is_wrong))
        for form, results in outcomes.items():
            right, wrong = np.array(results).T
            rows.append([made.setting, form, len(right), share(right), wrong.sum()])
    return table(["Texts", "Read from", "n", "Recovered", "Wrong payloads"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", metavar="FILE", help="chat prompts (default: a built-in set)")
    parser.add_argument("--human", metavar="FILE", help="human texts (default: Python's reference)")
    args = parser.parse_args()
    print(content := measure(Run(False, args.prompts, args.human, (), FOLDER)))
    fill(DOCS, "screenshots", content)

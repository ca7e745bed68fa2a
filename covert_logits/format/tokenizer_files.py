"""Any tokenizer that users have, as the JSON of the `tokenizers` library."""

from pathlib import Path

from tokenizers import Tokenizer

from ..errors import CovertLogitsError


def tokenizer_json_of(source: object) -> str:
    """From a hub name, a folder, a tokenizer.json, or a loaded fast tokenizer."""
    if isinstance(source, str | Path):
        source = _load(source)
    source = getattr(source, "backend_tokenizer", source)
    if not isinstance(source, Tokenizer):
        raise CovertLogitsError("Pass a hub name, a folder or a fast tokenizer as `tokenizer`.")
    return str(source.to_str())


def _load(source: str | Path) -> Tokenizer:
    path = Path(source)
    try:
        if path.exists():
            return Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        return Tokenizer.from_pretrained(str(source))
    except Exception as error:  # tokenizers raises plain Exception
        cause = str(error).strip().partition("\n")[0]
        raise CovertLogitsError(
            f"Can't load a tokenizer.json from {source} ({cause}). "
            "Give a hub name or a folder that has one, or pass a loaded tokenizer."
        ) from error

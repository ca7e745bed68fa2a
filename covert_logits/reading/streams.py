"""How servers and recorders cut a text into events."""

from collections.abc import Container, Mapping, Sequence

# Every event repeats these.
LABELS = {"id", "item_id", "type", "object", "model", "role", "created_at", "obfuscation"}
_ALTERNATIVES = ("choices", "candidates", "tool_calls")
_FRAMING_EVENTS = ("message_start", "message_stop", "content_block_", "ping", "response.")


def strand_of(record: Mapping[object, object], name: str) -> str:
    """What keeps a record's text apart from its neighbours': its response, choice or block."""
    if "choices" in record:
        return str(record.get("id"))
    if "delta" in record or name in _ALTERNATIVES:
        return f"{record.get('item_id')} {record.get('index')}"
    return ""


def is_piece(record: Mapping[object, object]) -> bool:
    """Whether the strings in a record run on from those of the one before."""
    return (
        _is_delta(record.get("delta"), record)  # OpenAI and Anthropic
        or _is_unfinished_choice(record)  # OpenAI's completions
        or (_is_from_gemini(record) and "finishReason" not in record)
        or (record.get("done") is False and "model" in record)  # Ollama
        or (record.get("stop") is False and "content" in record)  # llama.cpp
        or ("token" in record and "generated_text" in record)  # Text Generation Inference
        or ("log" in record and "stream" in record)  # Docker
    )


def is_terminal_output(entries: Sequence[object]) -> bool:
    """asciinema's events are [time, "o", text]."""
    return len(entries) == 3 and entries[1] == "o" and isinstance(entries[0], int | float)


def response_of(row: object, begun: Container[str]) -> str | None:
    """If a table's row is an event of a stream, a name that the stream's other events share."""
    if isinstance(row, list):
        return "" if is_terminal_output(row) else None
    if not isinstance(row, dict) or isinstance(row.get("text"), str):  # a corpus's row
        return None
    if is_piece(row) or str(row.get("type")).startswith(_FRAMING_EVENTS):
        return ""
    if row.get("done") is True and "model" in row and "" in begun:
        return ""
    for name in _ALTERNATIVES[:2]:
        if isinstance(choices := row.get(name), list):
            response = str(row.get("id") or row.get("responseId") or "")
            is_event = any(isinstance(choice, dict) and is_piece(choice) for choice in choices)
            return response if is_event or response in begun else None
    wrapped = (response_of(inner, begun) for inner in row.values() if isinstance(inner, dict))
    return next((name for name in wrapped if name is not None), None)


def _is_unfinished_choice(record: Mapping[object, object]) -> bool:
    return "text" in record and "index" in record and record.get("finish_reason", "") is None


def _is_from_gemini(record: Mapping[object, object]) -> bool:
    content = record.get("content")
    return isinstance(content, dict) and "parts" in content and content.get("role") == "model"


def _is_delta(delta: object, record: Mapping[object, object]) -> bool:
    return isinstance(delta, dict) or (isinstance(delta, str) and "type" in record)

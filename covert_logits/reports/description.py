"""A finding in words. The page and the terminal only lay these out."""

from collections.abc import Iterator
from typing import NamedTuple

from .origins import ITS_ORIGIN, Origin, origins_of
from .phrases import counted, moment, odds, printable, quoted, title
from .record import Record

MARKED_VERDICTS = ("recovered", "marked")
UNREAD_HEADING = "Skipped or unsure"

_SHOWS = "Some of the word sequences were first generated in a response that carried this mark."
_DOES_NOT_SHOW = (
    "Who leaked the text, or who wrote it as it stands. If customer B has the model proofread or "
    "quote customer A's answer, the result still traces to A alone. It doesn't vouch for the rest "
    "of the text, and whoever holds the key can forge a mark."
)
_MISS_DOES_NOT_SHOW = (
    "That a person wrote the text. Short, predictable, heavily edited or paraphrased output can "
    "lose its mark, and other keys weren't tried."
)


class Fact(NamedTuple):
    name: str
    text: str


class Description(NamedTuple):
    title: str
    verdict: str
    opening: str
    error: str
    unread: list[str]
    origins: list[Origin]
    meaning: list[Fact]  # what it shows, and what it doesn't
    details: list[Fact]


def describe(record: Record) -> Description:
    """Any field but the verdict, the source, the time, alpha and the keys may be withheld."""
    unread = record.get("unread", [])
    return Description(
        title=title(record["source"], record.get("row")),
        verdict=record["verdict"],
        opening=opening_sentence(record),
        error=printable(record.get("error", "").removesuffix(" ".join(unread)).rstrip()),
        unread=list(map(printable, unread)),
        origins=origins_of(record),
        meaning=_meaning(record),
        details=[Fact(name, printable(text)) for name, text in _details(record)],
    )


def opening_sentence(record: Record) -> str:
    """When, by which model, for which caller and how sure, as far as the record can say.

    Names that others chose stand in double quotes. The result is plain text, not HTML.
    """
    verdict, replies = record["verdict"], record.get("pooled_replies", 1)
    text = "this text" if replies == 1 else f"these {replies:,} replies"
    if verdict in MARKED_VERDICTS:
        place = text if replies == 1 else f"at least one of {text}"
        return (
            f"Some wording in {place} {_statement(record)}; this check makes a wrong match for at "
            f"most 1 text in {odds(record['alpha'])}."
        )
    if verdict == "error":
        extent = " in full" if record.get("unread") else ""
        return f"This input couldn't be checked{extent}, so it may or may not carry a mark."
    text = f"what was read of {text}" if record.get("unread") else text
    others = "; the files inside it have results of their own" * bool(record.get("members"))
    text = "this file's own text" if others else text
    if verdict == "too_short":
        return f"There is too little varied wording in {text} to tell if it carries a mark{others}."
    keys = "this key" if len(record["keys_tried"]) == 1 else "these keys"
    return f"No mark of {keys} was found in {text}{others}."


def _statement(record: Record) -> str:
    match origins_of(record):
        case [only]:
            return only.statement
        case [first, second]:
            other = second.statement if second.rows else f"carries payload {second.payload}"
            return f"{first.statement}, and other wording {other}"
        case [first, *others]:
            return f"{first.statement}, and other wording carries {len(others)} more payloads"
    if record["verdict"] == "recovered":
        return f"carries the mark and a payload, but this record withholds {ITS_ORIGIN}"
    if record.get("payload_bits") == 0:
        return f"carries the mark of a key that holds no payload, so nothing says {ITS_ORIGIN}"
    return f"carries the mark, but no payload could be read to say {ITS_ORIGIN}"


def _meaning(record: Record) -> list[Fact]:
    if record["verdict"] in MARKED_VERDICTS:
        return [Fact("Shows", _SHOWS), Fact("Doesn't show", _DOES_NOT_SHOW)]
    return [] if record["verdict"] == "error" else [Fact("Doesn't show", _MISS_DOES_NOT_SHOW)]


def _details(record: Record) -> Iterator[tuple[str, str]]:
    yield from (("Next", step) for step in record.get("advice", ()))
    if record.get("key_id") and "p_value" in record:
        strength = (
            f"p-value {record['p_value']:.2g}, {record['evidence_bits']:.0f} bits of evidence"
        )
        yield "Strength", strength
    if searched := "; ".join(_searched(record)):
        yield "Searched", searched
    yield "Keys tried", ", ".join(record["keys_tried"])
    if digest := record.get("content_sha256"):
        yield "SHA-256", digest
    version = record.get("detector_version")
    yield "Checked", moment(record["time"]) + (f" by covert-logits {version}" if version else "")


def _searched(record: Record) -> Iterator[str]:
    if not (search := record.get("search")):
        return
    if search["candidates"]:
        yield f"only {counted(search['candidates']['count'], 'given payload')}"
    if ledger := search["ledger"]:
        periods = {"since": ledger["since"], "until": ledger["until"]}
        names = {"caller": ledger["caller"], "model": ledger["model"]}
        parts = [f"{counted(ledger['numbers'], 'issued number')} first"]
        parts += [f"{word} {moment(time)}" for word, time in periods.items() if time]
        parts += [f"{word} {quoted(name)}" for word, name in names.items() if name is not None]
        yield ", ".join(parts)
    if assistant := search["assistant"]:
        prompted = " and the prompt" if assistant["prompt_sha256"] else ""
        yield f"with {quoted(assistant['name'])}{prompted}"
        if "lookahead" in assistant:
            yield f"replaying {quoted(assistant['lookahead'])}"

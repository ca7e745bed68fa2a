"""Damage that a reader can't see, or takes for layout."""

import re
import sys
import textwrap
import unicodedata

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from covert_logits.detection.repairs.views import views

from .support import MARKED, human_text

PAYLOAD, TEXT = MARKED[0]
EVERY_CHARACTER = "".join(map(chr, range(sys.maxunicode + 1)))
IGNORABLE = regex.findall(r"\p{Default_Ignorable_Code_Point}", EVERY_CHARACTER)
SPACES = regex.findall(r"\p{White_Space}", EVERY_CHARACTER)
PROSE = (
    "When the ferry had left, we walked along the shore and talked about the winter, which had been"
    " long. Nobody wanted to go home, so we sat on the wall until the lamps came on in the town."
)
PERSIAN = "من می\u200cخواهم کتاب\u200cها را بخوانم و نامه\u200cای برای دوستم بنویسم"
CHINESE = "今天天气很好，我们决定午饭以后沿着河边散步，然后去朋友家里听音乐。你来吗？好！"
KOREAN = (
    "오늘은 날씨가 좋아서 우리는 점심을 먹은 뒤에 강가를 따라 걸었고, 친구 집에서 "
    "늦게까지 음악을 들으며 지난 겨울에 함께 다녀온 여행 이야기를 나누었다."
)
SCOTLAND = "🏴" + "".join(chr(0xE0000 + ord(letter)) for letter in "gbsct\x7f")
SPELLED = {
    "emoji": f"Done ✔\ufe0f 1\ufe0f\u20e3 👩🏽\u200d💻 ❤\ufe0f\u200d🔥 {SCOTLAND} Yes",
    "Persian": PERSIAN,
    "Hindi": "क्\u200dष और क्\u200cष अलग दिखते हैं",
    "Malayalam": "അവന്\u200d വന്നു",
    "Sinhala": "ශ්\u200dරී ලංකාව",
    "Bengali": "র\u200d্যাব এসেছে",
    "Japanese": "葛\U000e0100城市の\u3000ＮＨＫ放送です！本当？はい（多分）。",
    "Mongolian": "ᠬᠠᠷ\u180eᠠ ᠮᠣᠩᠭ\u180bᠣᠯ",
    "Chinese": CHINESE,
    "Thai": "น้ำ ทำงาน กำลัง สำคัญ จำนวน",
    "signs": "Brand™ sells ½ of 3 m² at 20 ℃; x² + y³ = zⁿ, H₂O, ① ② ③ ④, Nº 1",
}
LAID_OUT = {
    "words": "Fruit\nbanana\ncherry\ndate\nelder\nfig\ngrape\nlemon\nmango\n",
    "bullets": "Pack:\n" + "- a warm coat,\n- two maps\n" * 6,
    "verse": "The tide is out,\nThe gulls are loud,\nAnd we go home\nBeneath a cloud.\n" * 3,
    "free verse": "Rain\nso much of the day\nis\nwaiting, and\nrain\non the tin roof\nand\nus\n",
    "code": "def f(X):\n\tif X:\n\t\treturn g(X, 1)\n\tfor y in X:\n\t\tz += y.a\n\treturn z\n" * 2,
    "table": "Name\tAge\tTown\n" + "ann\t31\tOslo\n" * 9,
}


@pytest.fixture(scope="module")
def texts(key):
    return lambda text: [view.text for view in views(text, key.vocabulary)]


def styled(text, first_capital, first_small):
    table = {65 + i: first_capital + i for i in range(26)}
    return text.translate(table | {97 + i: first_small + i for i in range(26)})


def full_width(text):
    return text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000})


def wrapped(text, width):
    lines = text.split("\n")
    return "\n".join(textwrap.fill(line, width, break_long_words=False) for line in lines)


def cut(text, width):
    return re.sub(f"(.{{{width}}})(?=.)", "\\1\n", text)


def test_every_ignorable_character_is_removed(texts):
    assert len(IGNORABLE) > 4000
    for character in [*IGNORABLE, "\0", "\x7f", "\x9f", "\ufff9"]:
        assert "So 1 é, да 天。" in texts("So 1 é, да 天。".replace(" ", f"{character} "))


@pytest.mark.parametrize("space", SPACES, ids=ascii)
def test_every_kind_of_space_is_a_space(texts, space):
    assert PROSE in texts(PROSE.replace(" ", space))


def test_every_compatibility_form_of_a_letter_is_that_letter(texts):
    forms = [
        (form, plain)
        for form in regex.findall(r"\p{NFKC_QC=N}", EVERY_CHARACTER)
        if re.fullmatch("[A-Za-z]", plain := unicodedata.normalize("NFKC", form))
        and regex.match(r"\p{Alphabetic}", form)
    ]
    assert len(forms) > 800
    for form, plain in forms:
        text = "The ?ne, tw?, thr?e and fou?"
        assert text.replace("?", plain) in texts(text.replace("?", form))


DAMAGE = {
    "tags": lambda text: text.replace(" ", "\U000e0041\U000e0042 "),
    "selectors": "\ufe0f".join,
    "full width": full_width,
    "bold": lambda text: styled(text, 0x1D400, 0x1D41A),
    "circled": lambda text: styled(text, 0x24B6, 0x24D0),
    "wide spaces": lambda text: text.replace(" ", "\u3000"),
    "line separators": lambda text: text.replace(" ", "\u2028"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "a word a line": lambda text: wrapped(text, 1),
    "narrow": lambda text: wrapped(text, 16),
    "cut at 20": lambda text: cut(text, 20),
    "cut at 80": lambda text: cut(text, 80),
    "all at once": lambda text: "\u2066".join(
        full_width(textwrap.indent(wrapped(text, 18), "> ", bool)).replace("\n", "\r\n")
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_the_payload_is_found_where_it_stands_in_the_text_as_given(detector, kind):
    damaged, around = DAMAGE[kind](TEXT), DAMAGE[kind](human_text()[:2000] + "\n")
    assert detector.detect(damaged).evidence_bits > 0.88 * detector.detect(TEXT).evidence_bits
    (span,) = detector.detect(around + damaged + around).spans
    assert span.payload == PAYLOAD
    assert abs(span.start - len(around)) < 0.15 * len(damaged)
    assert abs(span.end - len(around + damaged)) < 0.15 * len(damaged)


@pytest.mark.parametrize("text", [PROSE, PROSE.upper(), f"{KOREAN} {KOREAN}"], ids=len)
def test_lines_of_any_width_are_joined(texts, text):
    text = f"{text} {text}"
    assert [width for width in range(1, 81) if text not in texts(wrapped(text, width))] == []


def test_lines_of_chinese_are_joined_without_spaces(texts):
    text = f"{CHINESE}他说" * 6
    assert [width for width in range(1, 41) if text not in texts(cut(text, width))] == []


@pytest.mark.parametrize("kind", SPELLED | LAID_OUT)
def test_clean_text_is_read_only_as_given(texts, kind):
    text = (SPELLED | LAID_OUT)[kind]
    assert texts(text) == [text]


@pytest.mark.parametrize("kind", SPELLED)
def test_a_repair_keeps_what_a_script_is_spelled_with(texts, kind):
    text = f"{SPELLED[kind]} " * 3
    assert text in texts(text.replace(" ", "\u2069\u034f "))


@pytest.mark.parametrize("joiner", "\u200c\u200d\ufe00")
@pytest.mark.parametrize("text", [PERSIAN.replace("\u200c", ""), CHINESE], ids=len)
def test_joiners_between_all_letters_are_removed_in_any_script(texts, text, joiner):
    assert text in texts(re.sub(r"(?<=\w)(?=\w)", joiner, text))


@pytest.mark.parametrize(
    ("text", "damaged"),
    [
        ("日月山水，很好", "⽇⽉⼭⽔，很好"),
        ("ガラスのコップ", "ｶﾞﾗｽのｺｯﾌﾟ"),
        ("كتب قلم بيت علم", "ﻛﺘﺐ ﻗﻠﻢ ﺑﻴﺖ ﻋﻠﻢ"),
        ("One, two, three: x²!", "One， two， three： x²！"),
    ],
)
def test_compatibility_forms_of_other_scripts(texts, text, damaged):
    assert text in texts(damaged)


@given(st.lists(st.tuples(st.integers(0, len(PROSE)), st.sampled_from(IGNORABLE)), min_size=1))
def test_each_repaired_letter_points_at_itself(key, insertions):
    characters = list(full_width(PROSE))
    for place, invisible in insertions:
        characters.insert(place, invisible)
    damaged = "".join(characters)
    (view,) = (view for view in views(damaged, key.vocabulary) if view.text == PROSE)
    assert "".join(damaged[i] for i in view.original(np.arange(len(PROSE)))) == full_width(PROSE)


@given(
    st.lists(
        st.sampled_from([*"aB ,.\n\n\r\t>-\u0301\u200d\ufe0f\u2028ａ，ﷺ㎒ﾞ👩ک\0", "ab c\n" * 7])
    )
)
def test_offsets_stay_in_order_and_no_view_swells(key, parts):
    text = "".join(parts)
    found = views(text, key.vocabulary)
    assert found[0].text == text
    for view in found:
        assert (np.diff([0, *view.original(np.arange(len(view.text) + 1)), len(text)]) >= 0).all()
        assert len(view.text) <= 3 * len(text)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\u0301\u200b\u0316"], ids=ascii)
def test_a_run_of_marks_is_normalised_in_short_pieces(texts, monkeypatch, marks):
    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, s: lengths.append(len(s)) or normalize(form, s)
    )
    assert len(texts("Aa" + marks * 5000)) == 2
    assert 0 < max(lengths) <= 32

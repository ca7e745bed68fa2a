"""Start-up checks, the offline class, and the frontend's other modes, in this process."""

import asyncio
import copy
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from vllm import LLM, AsyncEngineArgs, SamplingParams
from vllm.config import KVTransferConfig
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.exceptions import VLLMValidationError
from vllm.utils.argparse_utils import FlexibleArgumentParser

from covert_logits import CovertLogitsError, Key
from covert_logits.serving.settings import ServerSettings
from covert_logits_hf import Watermark
from covert_logits_vllm import engine_options, flags
from covert_logits_vllm.frontend import Frontend
from covert_logits_vllm.middleware import Visit, current_visit
from covert_logits_vllm.processor import CovertProcessor
from covert_logits_vllm.stamp import mark_of, stamped
from covert_logits_vllm.translate import token_is_unseen

from ..support import GPT2, KEY_FILE, seeded_key
from .bare_processor import bare_processor
from .launch import ENGINE

FLAG = "--covert-watermark", KEY_FILE


def configure(model, *arguments):
    args = make_arg_parser(FlexibleArgumentParser()).parse_args(list(map(str, arguments)))
    args.model, args.max_model_len = str(model), 256
    return args, AsyncEngineArgs.from_cli_args(args).create_engine_config()


def test_without_the_flag_nothing_changes(tiny_folder):
    args, config = configure(tiny_folder)
    added = args.middleware, config.model_config.logits_processors, config.additional_config
    assert not any(added)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--covert-watermark", __file__], "damaged"),
        (["--covert-allow-unmarked"], "need --covert-watermark"),
        ([*FLAG, "--grpc"], "Python HTTP frontend"),
        ([*FLAG, "--covert-payload", 2**32], "doesn't fit"),
        ([*FLAG, "--covert-payload", "caller"], "--covert-caller-header"),
        ([*FLAG, "--covert-caller-header", "Authorization"], "credentials"),
        ([*FLAG, "--covert-replica", "4/4"], "INDEX/COUNT"),
        ([*FLAG, "--covert-floor", "0.7"], "temperature=0.7"),
        ([*FLAG, "--covert-ledger", "postgresql://user:word@127.0.0.1/ledger"], "env:NAME"),
    ],
)
def test_bad_flags_stop_the_start(tiny_folder, capsys, arguments, message):
    if "--grpc" in arguments:
        arguments = [*FLAG, "--grpc-port", 9]
    with pytest.raises(SystemExit):
        configure(tiny_folder, *arguments)
    assert message in capsys.readouterr().err


def test_another_vllm_or_frontend_stops_the_start(tiny_folder, capsys, monkeypatch):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    with pytest.raises(SystemExit):
        configure(tiny_folder, *FLAG)
    monkeypatch.setattr(flags, "version", lambda name: "0.99.0")
    with pytest.raises(SystemExit):
        configure(tiny_folder, *FLAG)
    errors = capsys.readouterr().err
    assert "not Rust" in errors
    assert "not 0.99.0" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--watermark-config", '{"key": 1}'], "own watermark"),
        (["--covert-lookahead", "drafts"], "no --speculative-config"),
        (["--covert-lookahead", __file__], "heads file"),
    ],
)
def test_conflicts_stop_the_start(tiny_folder, arguments, message):
    with pytest.raises(CovertLogitsError, match=message):
        configure(tiny_folder, *FLAG, *arguments)


def test_another_tokenizer_stops_the_start(tiny_folder, tmp_path):
    seeded_key(GPT2).save(tmp_path / "key.json")
    with pytest.raises(CovertLogitsError, match="another tokenizer"):
        configure(tiny_folder, "--covert-watermark", tmp_path / "key.json")


def test_a_request_that_skips_the_frontend_is_refused():
    with pytest.raises(ValueError, match="bypasses"):
        CovertProcessor.validate_params(SamplingParams(extra_args={"covert_stamp": 1}))


def test_the_offline_class_takes_a_payload_for_each_prompt(tiny_folder, detector):
    llm = LLM(str(tiny_folder), **ENGINE, **engine_options(KEY_FILE))
    params = [
        SamplingParams(max_tokens=100, n=2, seed=0, extra_args={"covert_payload": p})
        for p in (4, 9)
    ]
    outputs = llm.generate(["One", "Two"], params)
    texts = [choice.text for output in outputs for choice in output.outputs]
    assert [detector.detect(text).payload for text in texts] == [4, 4, 9, 9]
    assert len(set(texts)) == 4
    with pytest.raises(VLLMValidationError, match="covert_payload"):
        llm.generate("Three")


def test_both_adapters_and_every_rank_pick_the_same_token(key):
    generator, tokens = torch.Generator().manual_seed(0), torch.zeros((3, 60), dtype=torch.int32)
    parent = stamped(SamplingParams(n=3), [77])
    choices = [copy.copy(parent) for _ in range(3)]
    for index, choice in enumerate(choices):
        choice.seed += index
    ranks = [bare_processor(choices, tokens, 2000) for _ in range(2)]
    in_transformers = Watermark(key, 77, seed=parent.seed).construct_processor()
    for length in range(60):
        logits = 3 * torch.randn((3, 2000), generator=generator)
        expected = in_transformers(tokens[:, :length].long(), logits)
        assert all(torch.equal(step(logits, length), expected.argmax(1)) for step in ranks)
        tokens[:, length] = expected.argmax(1)


def payloads_given(config, callers, params=None, route=None, **settings):
    frontend, payloads = Frontend(ServerSettings.create(KEY_FILE, **settings), config), []

    async def engine(params):
        mark = mark_of(params, Key.load(KEY_FILE))
        payloads.append(mark and mark.payload)
        yield SimpleNamespace(outputs=[])

    async def request(caller):
        current_visit.set(Visit(route, caller))
        async for _ in frontend.generate(engine, "prompt", params or SamplingParams(), "id", {}):
            pass

    with closing(frontend):
        for caller in callers:
            asyncio.run(request(caller))
    return payloads


def test_a_number_for_each_caller_or_one_fixed_payload(tiny_folder, tmp_path):
    (_, config), options = configure(tiny_folder), {"ledger": tmp_path / "ledger"}
    options["caller_header"] = "X-Team"
    a, b, again = payloads_given(config, "aba", payload="caller", **options)
    assert a == again != b
    assert payloads_given(config, "ab", payload="0x2a", **options) == [42, 42]
    with pytest.raises(VLLMValidationError, match="X-Team"):
        payloads_given(config, [None], payload="caller", **options)


def test_tokens_that_vllm_draws_for_itself_take_no_number(tiny_folder, tmp_path):
    (_, config), speech = configure(tiny_folder), "/v1/audio/transcriptions"
    given = partial(payloads_given, config, "a", ledger=tmp_path / "ledger", payload="7")
    language = SamplingParams(max_tokens=1, temperature=0, allowed_token_ids=[5, 6])
    assert given(language, speech) == [None]
    with pytest.raises(VLLMValidationError, match="temperature 0"):
        given(SamplingParams(temperature=0), speech)
    assert given(SamplingParams(temperature=0), speech, floor="temperature=0.5") == [7]
    prefill = {"extra_args": {"kv_transfer_params": {"do_remote_decode": True}}}
    assert given(SamplingParams(max_tokens=1, **prefill)) == [7]
    config.kv_transfer_config = KVTransferConfig(kv_role="kv_both")
    assert given(SamplingParams(max_tokens=1, **prefill)) == [7]
    config.kv_transfer_config = KVTransferConfig(kv_role="kv_producer")
    assert given(SamplingParams(max_tokens=1, **prefill)) == [None]
    assert given(SamplingParams(max_tokens=2, **prefill)) == [7]
    assert token_is_unseen(language, None, "vllm-snapshot-canary", prefills=False)


def test_replicas_share_one_compile_cache(tiny_folder, tmp_path):
    def factors(*flags):
        return configure(tiny_folder, *flags)[1].compile_factors()

    first = factors(*FLAG, "--covert-replica", "0/2")
    assert first == factors(*FLAG, "--covert-replica", "1/2", "--covert-ledger", tmp_path / "other")
    assert first != factors(*FLAG, "--additional-config", '{"theirs": 1}')


def test_a_model_that_only_pools_is_served_as_it_is(tiny_folder):
    _, config = configure(tiny_folder, *FLAG, "--runner", "pooling", "--convert", "embed")
    assert (config.model_config.logits_processors, config.additional_config) == (None, {})


def test_an_exported_key_is_checked_against_the_servers_tokenizer(tiny_folder, monkeypatch, capsys):
    monkeypatch.setenv("TEST_KEY", seeded_key(GPT2).export())
    with pytest.raises(CovertLogitsError, match="another tokenizer"):
        configure(tiny_folder, "--covert-watermark", "env:TEST_KEY", "--covert-ledger", "ledger")
    with pytest.raises(SystemExit):
        configure(tiny_folder, "--covert-watermark", "env:TEST_KEY")
    assert "needs --covert-ledger" in capsys.readouterr().err

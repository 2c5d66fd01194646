"""jumar.Generator on token ids: each exporter's models, batches, the cache and its limits."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

import language_models as models
import numpy as np
import pytest
from language_models import CONTEXT, END, assert_follows, finished, scored

import jumar

PAGE_TOKENS = 32


def prompt_of(length, seed=0):
    return np.random.default_rng(seed).integers(0, 256, length).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return models.make_decoder(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def generator(folder):
    with jumar.Generator(folder) as generator:
        yield generator


@pytest.mark.parametrize("spelling", models.SPELLINGS)
def test_each_spelling_gives_what_the_model_does(tmp_path, spelling):
    prompt = prompt_of(250)
    generator = jumar.Generator(models.make_decoder(tmp_path, spelling), step_tokens=100)
    assert generator.context_length == CONTEXT
    for start in (prompt[:1], prompt):
        tokens, log_probabilities = finished(scored(generator, start, 45))
        expected = models.plain_log_probabilities(tmp_path / "model.onnx", start, tokens)
        assert_follows(expected, tokens, log_probabilities)


@pytest.mark.parametrize(
    ("misfit", "reason"),
    [
        ("heads in another order", "not attention as a generator knows it"),
        ("a mask by blocks", "depends on more than the distance"),
        ("a mean over the cache", "carries state between tokens"),
    ],
)
def test_a_model_that_would_give_other_tokens_is_refused(tmp_path, misfit, reason):
    with pytest.raises(jumar.Error, match=f"node '.*{reason}") as caught:
        jumar.Generator(models.make_decoder(tmp_path, misfit))
    assert caught.value.code == "unsupported"


@pytest.mark.parametrize("takes_features", [False, True])
def test_an_encoder_and_a_decoder(tmp_path, takes_features):
    generator = jumar.Generator(models.make_encoder_decoder(tmp_path, takes_features))
    sources = [prompt_of(3), prompt_of(70, seed=1)]
    if takes_features:
        sources = list(np.random.default_rng(0).standard_normal((2, 5, 40), np.float32) / 8)
        streams = [scored(generator, [7, 8], 40, features=source) for source in sources]
    else:
        streams = [scored(generator, source, 40) for source in sources]

    encoder = jumar.InferenceSession(tmp_path / "encoder_model.onnx")
    projections = jumar.InferenceSession(tmp_path / "decoder_model.onnx")
    for source, stream in zip(sources, streams, strict=True):
        batch = np.array([source])
        feeds = {"input_features": batch} if takes_features else {"input_ids": batch, "attention_mask": batch * 0 + 1}
        presents = projections.run(None, {"input_ids": [[7]], "encoder_hidden_states": encoder.run(None, feeds)[0]})
        names = [output.name.replace("present", "past_key_values") for output in projections.get_outputs()]
        tokens, log_probabilities = finished(stream)
        expected = models.plain_log_probabilities(
            tmp_path / "decoder_with_past_model.onnx",
            [7, 8] if takes_features else [7],
            tokens,
            **dict(zip(names, presents, strict=True)),
        )
        assert_follows(expected, tokens, log_probabilities)
    assert generator.counters()["pages_in_use"] == 0
    with pytest.raises(jumar.Error, match="needs features" if takes_features else "takes no features"):
        generator.generate([7], features=None if takes_features else np.zeros(3, np.float32))


@pytest.mark.parametrize(("cache_type", "tolerance"), [("fp16", 0.02), ("bf16", 0.2), ("int8", 0.2)])
def test_a_smaller_cache(folder, generator, cache_type, tolerance):
    small = jumar.Generator(folder, cache_type=cache_type)
    assert small.counters()["page_bytes"] <= generator.counters()["page_bytes"] / 2
    tokens, log_probabilities = finished(scored(small, prompt_of(90), 20))
    expected = models.plain_log_probabilities(folder / "model.onnx", prompt_of(90), tokens)
    assert_follows(expected, tokens, log_probabilities, tolerance)


def test_on_a_simulated_npu(folder, generator):
    on_npu = jumar.Generator(folder, device="sim:910b2", strict=True)
    tokens, log_probabilities = finished(scored(on_npu, prompt_of(40), 5))
    assert_follows(
        models.plain_log_probabilities(folder / "model.onnx", prompt_of(40), tokens), tokens, log_probabilities
    )


@pytest.mark.parametrize("pages", [None, 11])
def test_a_conversation_does_not_depend_on_the_others(folder, generator, pages):
    calls = [(prompt_of(length, length), {"temperature": length % 2, "seed": 3}) for length in (1, 2, 33, 64, 131, 200)]
    alone = [finished(scored(generator, prompt, 100, **options)) for prompt, options in calls]
    cache_bytes = pages and pages * generator.counters()["page_bytes"]
    crowded = jumar.Generator(folder, cache_bytes=cache_bytes, step_tokens=50)
    streams = [scored(crowded, prompt, 100, speculate=True, **options) for prompt, options in calls]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(finished, streams)) == alone
    assert crowded.counters()["pages_in_use"] == 0


def test_a_common_prefix_is_computed_once(folder, generator):
    prompts = [prompt_of(200) + prompt_of(5, seed) for seed in range(1, 5)]
    alone = [finished(scored(jumar.Generator(folder), prompt, 4)) for prompt in prompts]
    sharing = jumar.Generator(folder)
    assert [finished(scored(sharing, prompt, 4)) for prompt in prompts] == alone
    assert sharing.counters()["shared_tokens"] == 3 * 6 * PAGE_TOKENS


def test_memory_stays_flat_over_many_conversations(folder):
    generator = jumar.Generator(folder)
    for seed in range(100):
        list(generator.generate(prompt_of(70, seed), 2, ignore_eos=True))
    assert generator.counters()["pages_touched"] == 3


def test_stop_tokens_and_limits(folder, generator, tmp_path):
    prompt = prompt_of(5)
    free = generator.generate(prompt, ignore_eos=True)
    tokens = list(free)
    assert (len(tokens), free.finish_reason) == (CONTEXT - 5, "length")
    stopped = generator.generate(np.array(prompt), stop_tokens=[tokens[9]], ignore_eos=True)
    assert (list(stopped), stopped.finish_reason) == (tokens[: tokens.index(tokens[9]) + 1], "stop")
    assert list(generator.generate(prompt, max_new_tokens=0)) == []

    config = json.loads((models.make_decoder(tmp_path) / "genai_config.json").read_text())
    config["model"]["eos_token_id"] = tokens[9]
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    assert list(jumar.Generator(tmp_path).generate(prompt)) == stopped.tokens


def test_alternatives(folder, generator):
    stream = generator.generate([1, 2], 3, log_probabilities=4, temperature=3, ignore_eos=True)
    expected = models.plain_log_probabilities(folder / "model.onnx", [1, 2], list(stream))
    for row, alternatives in zip(expected, stream.alternatives, strict=True):
        assert [token for token, _ in alternatives] == np.argsort(-row)[:4].tolist()
        np.testing.assert_allclose([value for _, value in alternatives], np.sort(row)[:-5:-1], atol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "options", "code", "message"),
    [
        ([], {}, "invalid_argument", "no token"),
        ([END] * CONTEXT, {}, "limit_exceeded", f"the prompt has {CONTEXT} tokens, but the context holds {CONTEXT}"),
        ([260], {}, "invalid_argument", "the token 260"),
        ([-1], {}, "invalid_argument", "the token -1"),
        ([2**40], {}, "invalid_argument", "outside the vocabulary"),
        ([1], {"temperature": float("nan")}, "invalid_argument", "temperature"),
        ([1], {"top_p": 1.5}, "invalid_argument", "top_p"),
        ([1], {"max_new_tokens": -1}, "invalid_argument", "max_new_tokens"),
    ],
)
def test_wrong_calls(generator, prompt, options, code, message):
    with pytest.raises(jumar.Error, match=message) as caught:
        generator.generate(prompt, **options)
    assert caught.value.code == code


@pytest.mark.parametrize(
    "options", [{"temperature": None}, {"top_k": 0.5}, {"max_new_tokens": "9"}, {"timeout": "1"}, {"stop_tokens": 2}]
)
def test_an_option_of_the_wrong_type_is_named(generator, options):
    with pytest.raises(TypeError, match=f"^{next(iter(options))} must be"):
        generator.generate([1], **options)


def test_extreme_options(generator):
    assert list(generator.generate([1], 2**64, top_k=2**64)) == list(generator.generate([1]))
    prompt = list(range(100))
    assert next(generator.generate(prompt, repetition_penalty=2e-38, temperature=1)) in prompt


def test_wrong_folders_and_options(folder, tmp_path):
    for path, options, message in [
        (tmp_path / "absent", {}, "no such folder"),
        (tmp_path, {}, "neither"),
        (folder, {"cache_type": "int3"}, "cache_type"),
        (folder, {"cache_bytes": 100}, "raise cache_bytes"),
        (folder, {"step_tokens": "many"}, "step_tokens"),
        (folder, {"devices": ["sim", "sim"]}, "one device"),
    ]:
        with pytest.raises(jumar.Error, match=message):
            jumar.Generator(path, **options)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(jumar.Error, match=r"config\.json"):
        jumar.Generator(tmp_path)


def test_a_small_cache_shortens_the_context(folder, generator):
    small = jumar.Generator(folder, cache_bytes=2 * generator.counters()["page_bytes"])
    assert len(list(small.generate([1], ignore_eos=True))) == small.context_length - 1 == 2 * PAGE_TOKENS - 1
    with pytest.raises(jumar.Error, match="raise cache_bytes"):
        small.generate(prompt_of(100))


def test_deadlines_cancelling_and_closing(folder):
    # Behind the first few, the others wait long enough to be stopped.
    generator = jumar.Generator(folder, max_conversations=1)
    ahead = [generator.generate([seed], ignore_eos=True) for seed in range(50)]
    late, cancelled, dropped, closed = (generator.generate([1], timeout=limit) for limit in (0, None, None, None))
    cancelled.cancel()
    del dropped
    for stream, code in [(late, "deadline_exceeded"), (cancelled, "cancelled")]:
        with pytest.raises(jumar.Error) as caught:
            list(stream)
        assert caught.value.code == code
    del ahead[:-1]
    generator.close()
    with pytest.raises(jumar.Error, match="closed"):
        generator.generate([1])
    try:
        list(closed)
    except jumar.Error as error:
        assert error.code == "cancelled"


def test_async_for(generator):
    async def collect(prompt):
        return [token async for token in generator.generate(prompt, 30, ignore_eos=True)]

    async def main():
        abandoned = [asyncio.create_task(collect([seed])) for seed in range(3)]
        await asyncio.sleep(0)
        for task in abandoned:
            task.cancel()
        return await asyncio.gather(*(collect(prompt) for prompt in prompts))

    prompts = [prompt_of(4, seed) for seed in range(20)]
    assert asyncio.run(main()) == [list(generator.generate(prompt, 30, ignore_eos=True)) for prompt in prompts]
    assert generator.counters()["pages_in_use"] == 0


def test_tasks_that_wait_share_one_file(generator):
    async def collect(token):
        return [token async for token in generator.generate([token], 20, ignore_eos=True)]

    async def main():
        files = len(os.listdir("/proc/self/fd"))
        tasks = [asyncio.create_task(collect(token)) for token in range(200)]
        await asyncio.sleep(0)
        assert len(os.listdir("/proc/self/fd")) <= files + 1
        return await asyncio.gather(*tasks)

    assert asyncio.run(main())[-1] == list(generator.generate([199], 20, ignore_eos=True))

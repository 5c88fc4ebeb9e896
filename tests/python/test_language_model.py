"""cairnn.LanguageModel, against the commands and the frameworks that trained the fixtures."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import cairnn
import numpy as np
import pytest


@pytest.fixture
def model(run):
    return cairnn.LanguageModel(run)


@pytest.fixture(scope="module")
def wide_run(command, fixtures, tmp_path_factory):
    """A model of bytes, wide enough for every thread to have work."""
    folder = tmp_path_factory.mktemp("wide") / "run"
    places = ["--data_file", fixtures / "run_v1/corpus.txt", "--output_dir", folder]
    sizes = ["--hidden_size=384", "--num_layers=1", "--batch_size=2", "--max_steps=1"]
    command("train", *places, *sizes, "--device=cpu", "--encoding=bytes")
    return folder


def text_of(path):
    return path.read_bytes().decode()


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"seed": 2, "temperature": 0.8, "length": 200},
        {"seed": 3, "top_k": 3},
        {"seed": 4, "top_p": 0.5},
        {"temperature": 0},
        {"length": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("prompt", ["Stone 石", ""])
def test_sample_is_that_of_the_command(model, run, command, prompt, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    printed = command("sample", "--init_dir", run, "--start_text", prompt, *flags)
    assert model.sample(prompt, **options) + "\n" == printed


def test_each_prompt_of_a_list_gets_what_it_would_get_alone(model):
    prompts = ["Stone", "cairn", "é"]
    assert model.sample(prompts, seed=np.int64(5)) == [model.sample(p, seed=5) for p in prompts]
    assert model.sample([]) == model.score([]) == []


def test_samples_without_a_seed_differ(model):
    assert len({*model.sample(["Stone"] * 2), model.sample("Stone")}) == 3


def test_model_of_bytes_reads_utf8_and_replaces_what_is_not(wide_run, command):
    printed = command("sample", "--init_dir", wide_run, "--start_text=石", "--seed=1")
    sample = cairnn.LanguageModel(wide_run).sample("石", seed=1)
    assert sample + "\n" == printed
    assert sample.startswith("石") and "\N{REPLACEMENT CHARACTER}" in sample


def test_scores_are_those_of_the_eval_command(model, run, command, tmp_path):
    texts = ["Stone 3 of the cairn\nweighs", "é, ß, 石.", "St"]
    expected = []
    for text in texts:
        (tmp_path / "text").write_bytes(text.encode())
        words = ["eval", "--init_dir", run, "--data_file", tmp_path / "text", "--device=cpu"]
        expected.append(math.log(json.loads(command(*words, "--json"))["ppl"]))
    assert model.score(iter(texts)) == pytest.approx(expected, rel=1e-12)
    assert model.score(texts[0]) == pytest.approx(expected[0], rel=1e-12)


def test_run_means_its_best_checkpoint_and_scores_as_when_it_was_saved(model, run, fixtures):
    corpus = text_of(fixtures / "run_v1/corpus.txt")
    recorded = json.loads(text_of(fixtures / "run_v1/expected.json"))["ppl_as_saved"]
    assert math.exp(model.score(corpus)) == pytest.approx(recorded, rel=1e-5)
    assert cairnn.LanguageModel(run / "best_model/model-26").score(corpus) == model.score(corpus)
    assert cairnn.LanguageModel(run / "save_model/model-33").score(corpus) != model.score(corpus)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_tensorflow_run_scores_as_in_tensorflow(fixtures, cell):
    folder = fixtures / "foreign/tensorflow_runs"
    loss = cairnn.LanguageModel(folder / cell).score(text_of(folder / "scored.txt"))
    expected = json.loads(text_of(folder / "perplexities.json"))[cell]["best"]
    assert math.exp(loss) == pytest.approx(expected, rel=1e-4)


def test_pytorch_file_with_other_names_scores_as_in_pytorch(fixtures):
    folder = fixtures / "foreign/pytorch_runs"
    model = cairnn.LanguageModel(
        folder / "gru/model.ckpt-1-12.pt",
        vocab_file=folder / "vocab.json",
        init_map={"encoder.": "embedding.", "gru.": "rnn.", "decoder.": "output."},
    )
    expected = json.loads(text_of(folder / "perplexities.json"))["gru"]
    assert math.exp(model.score(text_of(folder / "corpus.txt"))) == pytest.approx(expected, 1e-4)


def test_unknown_character_is_refused_by_name_or_skipped(model, run):
    with pytest.raises(ValueError, match="text at index 1 has '€'"):
        model.score(["Stone", "St€one"])
    skipping = cairnn.LanguageModel(run, unknown="skip")
    assert skipping.score("St€one") == model.score("Stone")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: model.score(["Stone", "S"]), ValueError, "index 1 needs at least 2"),
        (lambda model: model.score(b"Stone"), TypeError, "found bytes"),
        (lambda model: model.score([None]), TypeError, "found NoneType"),
        (lambda model: model.score("St\udcff"), ValueError, "not UTF-8"),
        (lambda model: model.sample("S", length=-1), ValueError, "`length`"),
        (lambda model: model.sample("S", length=1.5), TypeError, "`length`"),
        (lambda model: model.sample("S", seed=2**64), ValueError, "`seed`"),
        (lambda model: model.sample("S", temperature=math.nan), ValueError, "temperature"),
        (lambda model: model.sample("S", top_p=0), ValueError, "top_p"),
    ],
)
def test_bad_argument_is_refused_and_the_model_goes_on(model, call, error, message):
    before = model.sample("S", seed=1)
    with pytest.raises(error, match=message):
        call(model)
    assert model.sample("S", seed=1) == before


def test_bad_source_or_device_is_refused_at_once(run, fixtures):
    with pytest.raises(FileNotFoundError, match="absent"):
        cairnn.LanguageModel(run / "absent")
    with pytest.raises(ValueError, match="plain.npy"):
        cairnn.LanguageModel(fixtures / "foreign/arrays/plain.npy")
    with pytest.raises(ValueError, match="no device 'tpu'"):
        cairnn.LanguageModel(run, device="tpu")
    with pytest.raises(ValueError, match="`unknown`"):
        cairnn.LanguageModel(run, unknown="ignore")


def test_damaged_best_checkpoint_is_passed_over_with_a_warning(run):
    (run / "best_model/model-26/model.safetensors").write_bytes(b"")
    with pytest.warns(UserWarning, match="model-26") as caught:
        model = cairnn.LanguageModel(run)
    assert caught[0].filename == __file__
    assert model.score("Stone") == cairnn.LanguageModel(run / "save_model/model-33").score("Stone")


def test_threads_share_a_model(wide_run):
    model = cairnn.LanguageModel(wide_run, threads=2)

    def work(seed):
        return model.sample("Stone", seed=seed), model.score("Stone " * (seed + 1))

    expected = [work(seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == expected


@pytest.mark.parametrize("child", ["assert work() == expected", "del model"])
def test_forked_child_uses_or_drops_its_parents_model(python, wide_run, child):
    code = f"""
        import os, signal, sys
        import cairnn

        model = cairnn.LanguageModel(sys.argv[1], threads=2)
        work = lambda: (model.sample("Stone", seed=1), model.score("Stone " * 50))
        expected = work()
        if os.fork() == 0:
            signal.alarm(60)
            {child}
            sys.exit()
        assert os.wait()[1] == 0
        assert work() == expected
    """
    python(code, wide_run)


@pytest.mark.parametrize(
    "call", ["sample('S', 10**12)", "sample(endless, 1)", "score(endless)", "score(many)"]
)
def test_long_call_lets_other_threads_run_and_ctrl_c_ends_it(python, wide_run, call):
    code = f"""
        import os, signal, sys, threading, time
        import cairnn

        model = cairnn.LanguageModel(sys.argv[1], threads=1)
        expected = model.score("Stone")
        endless, many = "Stone " * 3_000_000, ["Stone " * 30] * 100_000

        def interrupt(start):
            # By then the call has got past encoding the text.
            while time.process_time() < start + 1:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt, args=[time.process_time()]).start()
        try:
            model.{call}
        except KeyboardInterrupt:
            print(model.score("Stone") == expected)
    """
    assert python(code, wide_run) == "True\n"


def test_python_exits_cleanly_while_a_daemon_thread_samples(python, run):
    code = """
        import sys, threading, time
        import cairnn

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)  # so that the thread asks for the GIL while Python is exiting

        model = cairnn.LanguageModel(sys.argv[1])
        sys.slow_exit = SlowExit()
        threading.Thread(target=model.sample, args=["S", 10**12], daemon=True).start()
        time.sleep(0.1)
    """
    python(code, run)

"""The command and the Checkpointer, with their mirror on an S3 server."""

import json
import shutil
import signal
import subprocess

import cairnn.torch
import pytest
import torch


@pytest.fixture
def train(script, tmp_path):
    """Gives the words of a command. Its checkpoints have 10 MB."""
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("".join(f"{number * number} is a square.\n" for number in range(20_000)))
    words = [script, "train", "--data_file", corpus, "--device=cpu", "--threads=1"]
    words += ["--dropout=0.1", "--valid_frac=0", "--num_epochs=1000", "--max_to_keep=2"]
    words += ["--hidden_size=256"]
    return lambda folder, *flags: [*words, "--output_dir", tmp_path / folder, *flags]


def finish(words, code=0):
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def step_of(folder):
    return json.loads((folder / "result.json").read_text())["step"]


def newest_in(folder):
    names = (path.name.removeprefix("model-") for path in folder.glob("save_model/model-*"))
    return max(map(int, names), default=0)


def test_a_run_outlives_its_server_and_then_its_disk(s3, mirror, train, command, until, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    # Uploads then last long enough to be cut.
    slowly = ["env", "RCLONE_BWLIMIT=4M"]

    def uploads():
        """The steps that are whole, and those that lack their manifest."""
        files = [name.split("/") for name in s3.files(mirror) if name.startswith("save_model/")]
        files = [parts for parts in files if parts[1].startswith("model-")]
        steps = {int(folder[6:]) for _, folder, _ in files}
        whole = {int(folder[6:]) for _, folder, name in files if name == "manifest.json"}
        return whole, steps - whole

    def cut_an_upload():
        trainer.send_signal(signal.SIGSTOP)  # so that no manifest can follow
        whole, partial = uploads()
        if whole and max(partial, default=0) > max(whole):
            largest = f"save_model/model-{max(partial)}/optimizer.safetensors"
            if largest not in s3.files(mirror):
                s3.kill()
        trainer.send_signal(signal.SIGCONT)
        return s3.process is None and (max(whole), max(partial))

    words = train("run", "--mirror", mirror, "--save_every=10")
    with log.open("w") as errors, subprocess.Popen([*slowly, *words], stderr=errors) as trainer:
        try:
            whole, partial = until(cut_an_upload)
            until(lambda: "will keep trying" in log.read_text())
            at_the_outage = newest_in(run)
            until(lambda: newest_in(run) > at_the_outage + 20)

            # The mirror as the kill left it, on a new disk.
            trainer.send_signal(signal.SIGSTOP)
            s3.start()
            assert max(uploads()[1]) == partial
            said = finish(train("probe", "--mirror", mirror, "--seed=7"), 2)
            assert f"fetched step {whole} " in said
            trainer.send_signal(signal.SIGCONT)

            until(lambda: max(uploads()[0]) > at_the_outage + 20)
            until(lambda: "works again" in log.read_text())
            trainer.terminate()
            assert trainer.wait(300) == 143, log.read_text()
        finally:
            trainer.kill()
    stopped = step_of(run)
    whole, partial = uploads()
    assert (len(whole), max(whole), partial) == (2, stopped, set())

    shutil.rmtree(run)
    end = f"--max_steps={stopped + 5}"
    assert f"fetched step {stopped} " in finish([*words, end])
    finish(train("unbroken", end))
    command("ckpt", "diff", run, tmp_path / "unbroken")


def test_no_secret_reaches_a_file_or_a_log(s3, mirror, train, tmp_path, monkeypatch):
    monkeypatch.setenv("RCLONE_VERBOSE", "2")
    monkeypatch.setenv("RCLONE_DUMP", "auth")
    monkeypatch.setenv("RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY", s3.secret)
    flags = ["--mirror", mirror, "--log_to_file", "--debug", "--mirror_timeout=60"]
    said = finish(train("run", *flags, "--max_steps=2"))

    wrong = s3.secret[::-1]
    monkeypatch.setenv("RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY", wrong)
    refusal = finish(train("empty", *flags, "--max_steps=4"), 1)
    assert "SignatureDoesNotMatch" in refusal
    assert "nothing is started" in refusal
    said += refusal + finish(train("run", *flags[:-1], "--mirror_timeout=1", "--max_steps=4"), 1)

    said += "".join(path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file())
    assert "could not update the mirror" in said or "cannot be reached" in said
    for secret in (s3.key, s3.secret, wrong):
        assert secret not in said


def test_a_checkpointer_resumes_from_it(s3, mirror, tmp_path):
    def job(folder, steps, **options):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout())
        adam = torch.optim.Adam(model.parameters())
        with cairnn.torch.Checkpointer(
            tmp_path / folder, keep=1, model=model, adam=adam, **options
        ) as run:
            first = run.restore() + 1
            for step in range(first, steps + 1):
                adam.zero_grad()
                model(torch.randn(5, 3)).square().sum().backward()
                adam.step()
                run.save(step, metric=-abs(step - 2))
        return first, model[0].weight

    job("first", 3, mirror=mirror, better="higher")
    # The direction of the metric comes with the run.
    first, resumed = job("second", 5, mirror=mirror)
    assert first == 4
    assert torch.equal(resumed, job("unbroken", 5)[1])
    folders = {name.rpartition("/")[0] for name in s3.files(mirror)}
    assert folders == {"", "save_model/model-5", "best_model/model-2"}

    with pytest.raises(ValueError, match="belongs to another run"):
        job("unbroken", 6, mirror=mirror)

"""Whole jobs, in processes of their own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cairnn.torch
import pytest
import torch
from cairnn.torch import Checkpointer

HERE = Path(__file__).parent


def test_a_job_killed_100_times_ends_with_the_bits_of_an_unbroken_one(python, command, tmp_path):
    output = python(
        """
        import os, random, signal, sys, time
        sys.path.insert(0, sys.argv[1])
        import cairnn.torch, job, torch

        def start(folder, last_step):
            '''Returns the process, and a pipe that has a byte at its start and at each step.'''
            reader, writer = os.pipe()
            if child := os.fork():
                os.close(writer)
                return child, open(reader, "rb", buffering=0)

            def after_step(step, loss):
                run.save(step, metric=loss)
                os.write(writer, b".")

            things = job.make()
            os.write(writer, b".")
            with cairnn.torch.Checkpointer(folder, keep=2, **things) as run:
                job.train(run, things, last_step, after_step)
            os._exit(0)

        torch.set_num_threads(1)
        things = job.make()
        things["optimizer"].step()  # its imports take seconds
        killed, unbroken, chance = *sys.argv[2:], random.Random(1)
        for _ in range(100):
            child, progress = start(killed, 10**9)
            for _ in range(chance.randrange(1, 7)):
                assert progress.read(1)
            time.sleep(chance.uniform(0, 0.01))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
        reached = len(cairnn.torch.load(killed)["progress"]["losses"])
        for folder in (killed, unbroken):
            child, progress = start(folder, reached + 7)
            assert os.waitpid(child, 0)[1] == 0
        print(reached)
        """,
        HERE,
        tmp_path / "killed",
        tmp_path / "unbroken",
    )
    assert int(output) > 30
    for kind in ("save_model", "best_model"):
        killed, unbroken = (tmp_path / name / kind for name in ("killed", "unbroken"))
        assert sorted(os.listdir(killed)) == sorted(os.listdir(unbroken))
        for path in unbroken.glob("model-*/*"):
            assert path.read_bytes() == (killed / path.relative_to(unbroken)).read_bytes(), path


def torchrun(ranks, folder, *arguments):
    """Each rank's report, or None if the job failed."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, HERE / "job.py", folder, *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        timeout=300,
        check=False,
    )
    if done.returncode != 0:
        return None
    return [json.loads(Path(f"{folder}-{rank}.json").read_text()) for rank in range(ranks)]


def test_torchrun_goes_from_1_rank_to_3_to_2_and_outlives_a_killed_rank(folder, steps_in):
    [alone] = torchrun(1, folder, 4)
    assert alone["warnings"] == []

    three = torchrun(3, folder, 8)
    assert three[0]["warnings"] == [] and three[0]["losses"][:4] == alone["losses"]
    for rank in (1, 2):
        [warning] = three[rank]["warnings"]
        assert f"model-4: missing replica {rank} " in warning and "`loader`" in warning
        assert three[rank]["weights"] == three[0]["weights"] and len(three[rank]["losses"]) == 4

    control = shutil.copytree(folder, folder.with_name("control"))
    unbroken = torchrun(2, control, 24)
    [warning] = unbroken[0]["warnings"]
    assert "saved by 3 ranks, and there are 2" in warning and unbroken[1]["warnings"] == []
    assert unbroken[1]["losses"][:4] == three[1]["losses"]

    assert torchrun(2, folder, 24, "--kill=15") is None
    assert 10 <= steps_in(folder)[-1] <= 14
    assert torchrun(2, folder, 24) == [one | {"warnings": []} for one in unbroken]


def test_sigterm_to_one_rank_and_its_workers_stops_all_at_one_step(folder, steps_in):
    reports = torchrun(2, folder, 99, "--preempt=7", "--workers=1")
    assert [one["step"] for one in reports] == [7, 7]
    assert steps_in(folder)[-1] == 7


@pytest.mark.parametrize(
    "save", ["Checkpointer(sys.argv[1], state=state).save(1)", "save(state, sys.argv[1])"]
)
def test_exit_waits_and_a_failure_that_nobody_heard_makes_it_1(save, folder, tmp_path):
    def run(path, limit):
        script = f"""
import atexit, resource, sys, torch, cairnn.torch
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
state = {{"big": torch.ones(1 << 24)}}
kept = cairnn.torch.{save}
atexit.register(lambda: cairnn.torch.save(1, sys.argv[1] + ".late"))
"""
        return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)

    assert run(folder, 1 << 30).returncode == 0
    saved = cairnn.torch.load(folder)
    assert saved.get("state", saved)["big"].sum() == 1 << 24
    assert torch.load(f"{folder}.late") == 1
    failed = run(tmp_path / "other", 1 << 20)
    assert failed.returncode == 1 and "File too large" in failed.stderr


def test_memory_is_the_state_and_two_slots(python, folder):
    output = python(
        """
        import sys, torch, cairnn.torch

        def mib(field):
            with open("/proc/self/status") as lines:
                return next(int(one.split()[1]) for one in lines if one.startswith(field)) / 1024

        state = {"dense": torch.ones(1 << 24), "strided": torch.ones(4096, 4096).T}
        with cairnn.torch.Checkpointer(sys.argv[1], keep=1, state=state) as run:
            before = mib("VmRSS")
            for step in range(4):
                state[step] = torch.ones(9999)
                run.save(step)
            print(mib("VmHWM") - before)
        print(mib("VmRSS") - before)
        """,
        folder,
    )
    peak, left = map(float, output.split())
    assert 128 <= peak <= 2 * 128 + 32 and left <= 32


def test_distilgpt2_resumes_to_the_weights_of_an_unbroken_run(tmp_path):
    pretrained = Path(os.environ.get("CAIRNN_TEST_DISTILGPT2", ""))
    if not (pretrained / "model.safetensors").exists():
        pytest.skip("tests/python/check.sh fetches the model")
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)
    tokens = torch.tensor(tokenizer((HERE / "job.py").read_text()[:900])["input_ids"])

    def fine_tune(last_step, saves):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained(pretrained).train()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 1, 9)
        things = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        with Checkpointer(tmp_path, **things) as run:
            for step in range(run.restore() + 1, last_step + 1):
                start = torch.randint(len(tokens) - 16, ())
                batch = tokens[None, start : start + 16]
                model(batch, labels=batch).loss.backward()
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
                if step in saves:
                    run.save(step)
                    saves[step] = model.lm_head.weight.detach().clone()
        return model

    saves = {2: None}
    unbroken = fine_tune(4, saves).state_dict()
    resumed = fine_tune(4, {})
    torch.testing.assert_close(resumed.state_dict(), unbroken, rtol=0, atol=0)
    assert not torch.equal(saves[2], resumed.lm_head.weight)

    checkpoint = tmp_path / "save_model/model-2"
    resumed.config.save_pretrained(checkpoint)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    assert torch.equal(loaded.lm_head.weight, saves[2])
    shutil.rmtree(checkpoint)

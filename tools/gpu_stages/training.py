"""Whole training runs, against a CPU's or an unbroken one."""

import hashlib
import json
import shutil

from gpu_stages.host import Failure, Host, Result, Skip, checked, run, what_ran

CHARACTERS_IN_A_DEFAULT_STEP = 20 * 10
TINY_SHAKESPEARE_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
TINY_SHAKESPEARE_PERPLEXITY = 5.15

# Bounds on the ratio of two runs' perplexities, less 1.
# A GPU sums in another order, which moves a value by about 1e-7, and its persistent fp32 kernels
# have a tanh that is typically off by 1e-5 and at worst by 2^-11. In a short run such errors do not
# yet grow, and a perplexity averages them.
SHORT_RUN_BOUND = 1e-3
SHORT_RUN_STEPS = 100
# Over thousands of steps any difference grows, until the runs are as unlike as chance makes them.
# On a CPU, four epochs of tiny Shakespeare whose learning rates differed by 1e-5 to 1e-3 ended
# between 5.141 and 5.180, which is 0.8%.
LONG_RUN_BOUND = 0.02
# bf16 rounds by up to 2^-8. A CPU rounds only the inputs of products, and ended within 0.2% of
# fp32. cuDNN also keeps the states and gradients in bf16, so this leaves room beyond a long run's.
BF16_BOUND = 0.03


def train(host: Host) -> Result:
    """The default model. Without graphs it would train correctly, but far too slowly."""
    result = host.bench("train", "--seconds=0.3", "--rounds=1")
    summary = f"{result['description']}: {result['step_ms']:.3f} ms a step; {what_ran(result)}"
    return result["graphs"], summary


def epoch(host: Host) -> Result:
    if host.corpus is None:
        raise Skip("it needs --corpus")
    text = host.corpus.read_bytes()
    save_every = max(1, len(text) // CHARACTERS_IN_A_DEFAULT_STEP // 20)

    def command(name: str, device: str) -> list[str]:
        files = [f"--data_file={host.corpus}", f"--output_dir={host.folder / name}"]
        return [host.program, "train", *files, "--num_epochs=1", f"--device={device}", "--json"]

    killed = [*command("killed", host.device), f"--save_every={save_every}"]
    step = host.kill_after_a_save(killed, "killed")
    resumed = checked(killed)
    ours, cpu = json.loads(resumed.stdout), json.loads(checked(command("cpu", "cpu")).stdout)
    if step >= ours["step"]:
        raise Failure("the epoch ended before the run could be killed; give a longer corpus")

    expected = {"a CPU run's": cpu["best_valid_ppl"]}
    if hashlib.sha256(text).hexdigest() == TINY_SHAKESPEARE_SHA256:
        expected["tiny Shakespeare's"] = TINY_SHAKESPEARE_PERPLEXITY
    bound = SHORT_RUN_BOUND if ours["step"] <= SHORT_RUN_STEPS else LONG_RUN_BOUND
    apart = {name: abs(ours["best_valid_ppl"] / value - 1) for name, value in expected.items()}
    figures = " and ".join(f"{name} {expected[name]:.4f} by {apart[name]:.1e}" for name in apart)
    plans = [line.strip() for line in resumed.stderr.splitlines() if "rnn_plans:" in line]
    if not plans:
        raise Failure("the run did not log its rnn_plans")
    return all(share <= bound for share in apart.values()), (
        f"killed after step {step} of {ours['step']} and resumed: validation perplexity"
        f" {ours['best_valid_ppl']:.4f}, off {figures} (bound: {bound:g}); {plans[0]}"
    )


def resume(host: Host) -> Result:
    """Algorithms are chosen by timing, so both runs go on from one checkpoint, which records the
    choice. They do not validate, since that would choose again."""
    flags = [*host.model([]), "--valid_frac=0"]
    checked(host.train("unbroken", *flags, steps=1))
    shutil.copytree(host.folder / "unbroken", host.folder / "killed", symlinks=True)
    checked(host.train("unbroken", *flags))
    command = host.train("killed", *flags, f"--save_every={max(1, host.steps // 20)}")
    step = host.kill_after_a_save(command, "killed")
    if step >= host.steps:
        raise Failure("the run ended before it could be killed; raise --steps")
    checked(command)
    runs = [str(host.folder / name) for name in ("unbroken", "killed")]
    same = run([host.program, "ckpt", "diff", *runs]).returncode == 0
    bits = "the bits of" if same else "other bits than"
    return same, f"killed after step {step}; at step {host.steps} it has {bits} an unbroken run"


def turns(host: Host) -> Result:
    """The sizes are odd, so that nothing is aligned."""
    apart = {}
    for cell in ("rnn", "lstm", "gru", "gru_reset_before", "rnn_relu", "layer_norm_lstm"):
        model = [f"--model={cell}", *host.model(["--hidden_size=139", "--batch_size=11"])]
        checked(host.train(f"{cell}-cpu", *model, device="cpu", steps=30))
        checked(host.train(cell, *model, device="cpu", steps=5))
        checked(host.train(cell, *model, steps=25))
        checked(host.train(cell, *model, device="cpu", steps=30))
        apart[cell] = abs(host.perplexity(cell) / host.perplexity(f"{cell}-cpu") - 1)
    figures = ", ".join(f"{cell} {share:.1e}" for cell, share in apart.items())
    summary = f"perplexity off a CPU run's by: {figures} (bound: {SHORT_RUN_BOUND:g})"
    return all(share <= SHORT_RUN_BOUND for share in apart.values()), summary


def bf16(host: Host) -> Result:
    """A layer may choose TF32 under bf16, so cuDNN's bf16 kernels are also asked for by name."""

    def perplexity(precision: str, **environment: str) -> float:
        name = "-".join([precision, *environment.values()])
        checked(host.train(name, *host.model([]), f"--precision={precision}"), **environment)
        return host.perplexity(name)

    exact = perplexity("fp32")
    chosen, standard = perplexity("bf16"), perplexity("bf16", CAIRNN_RNN_ALGORITHM="standard")
    return all(abs(rounded / exact - 1) <= BF16_BOUND for rounded in (chosen, standard)), (
        f"perplexity {exact:.3f} in fp32, {chosen:.3f} in bf16, and {standard:.3f} in bf16 with the"
        f" standard algorithm (bound: {BF16_BOUND:.0%})"
    )

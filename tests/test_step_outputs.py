"""What scripts compute, and the times of the tokens that they generate."""

import numpy as np
import pytest
import torch

from torchpace.protocol.commands import NEVER, NOT_APPLICABLE, OPTIMIZER
from torchpace.stats.step_amounts import amounts_of
from torchpace.stats.step_metrics import StepLog, metrics_of_steps
from torchpace.worker.model_inputs import Decoding, first_tensor

KIND = "calls of Net"
TEXT = torch.arange(100)[None]


def roles(*windows, generate=()):
    decoding, found = Decoding(), ""
    for at, (start, end) in enumerate(windows):
        if at in generate:
            decoding.begin_text()
        found += decoding.role_of(TEXT[:, start:end], (1, end - start), False)[0]
    return found


def test_a_further_token_is_told_from_a_prompt():
    assert roles((0, 5), (5, 6), (6, 7), (0, 2), (2, 3)) == "pttpt"  # with a cache
    assert roles((0, 1), (0, 2), (0, 3), (1, 4), (9, 10), (9, 11)) == "ptttpt"  # a window of 3
    assert roles((0, 5), (10, 16), (20, 26), (30, 37)) == "pppp"  # texts sorted by length
    assert roles((0, 1), (1, 2), (2, 3)) == "ppp"  # single ids
    assert roles((0, 1), (1, 2), (0, 1), (1, 2), generate=(0, 2)) == "ptpt"  # after an encoder


def test_the_input_is_found_among_a_models_arguments():
    mask, images = torch.ones(1, 100), [torch.ones(3, 4, 4)] * 2
    given = {"cache_position": mask, "attention_mask": mask, "labels": None, "input_ids": TEXT}
    assert first_tensor((), given) == (TEXT, (1, 100))
    assert first_tensor((given,), {})[0] is TEXT
    assert first_tensor((images,), {})[1] == (2, 48)
    assert first_tensor(("text",), {}) == (None, ())


def generated(prompts):
    """Each has 8 further tokens of 1 s, and a minute of printing."""
    log, now = StepLog(), 0.0
    for seconds in prompts:
        log.add(now, "generate")
        log.add(now, "input", KIND, [2, 30], "prompt")
        log.add(now + 0.5, "step", KIND, True)
        log.add(now := now + seconds, "input", KIND, [2, 1], "token")
        for _ in range(8):
            log.add(now, "step", KIND, True)
            now += 1
        now += 60
    return log


def test_prompts_and_tokens_have_their_own_times():
    found = metrics_of_steps(log := generated([50, 4, 6]), KIND, np.asarray, NEVER)
    assert (found["first_token"], found["step_time"], found["evaluation"]) == (5, 1, 0)
    assert amounts_of(log, KIND, NEVER, True)["tokens generated"] == 2 * 3 * 9
    assert metrics_of_steps(generated([4]), KIND, np.asarray, NEVER)["first_token"] == 4


def test_the_samples_of_a_step_leave_out_warm_up_and_evaluation():
    log, clock = StepLog(), iter(range(1000))
    for step in range(20):
        for shape, evaluates in [([4, 7], False)] * (2 if step else 5) + [([50, 7], True)]:
            log.add(0, "input", KIND, shape, "prompt")
            log.add(next(clock), "step", KIND, evaluates)
        log.add(next(clock), "step", OPTIMIZER, False)
    found = amounts_of(log, OPTIMIZER, NEVER, True)
    assert (found["samples a step"], found["tokens a step"], found["steps"]) == (8, 56, 20)
    assert found["samples evaluated"] == 1000
    assert metrics_of_steps(log, OPTIMIZER, np.asarray, NEVER)["first_token"] == NOT_APPLICABLE


TRAIN = """
import sys, time, torch
edit = sys.argv[1]
batch = 4 if edit == "half" else 8
dropout = torch.nn.Dropout(0.0 if edit == "steady" else 0.2)
net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), dropout)
net.to(memory_format=torch.channels_last if edit == "layout" else torch.contiguous_format)
optimizer = torch.optim.SGD(net.parameters(), 1e20 if edit == "nan" else 0.1)
print("running", edit)
for images in torch.utils.data.DataLoader(torch.randn(8 * batch, 3, 6, 6), batch, shuffle=True):
    optimizer.zero_grad()
    (loss := net(images).square().mean()).backward()
    optimizer.step()
    time.sleep(0.03 if edit == "usual" else 0.002)
print(f"loss {loss.item():.5f}")
"""


def test_a_training_script_is_judged_by_its_loss_gradients_and_samples(bare):
    bare.write("train.py", TRAIN)
    commands = [f"python train.py {edit}" for edit in ("usual", "layout", "steady", "half", "nan")]
    options = ["-b", "step_time", "--budget=1s", "--threshold=30%", "--commands", *commands]
    cases = {
        one["variant"].split()[-1]: one for one in bare.report("rank", *options, code=3)["cases"]
    }
    found = {
        edit: (one["place"], one["verdict"], one["output_differs"]) for edit, one in cases.items()
    }
    assert found == {
        "layout": (1, "faster", False),
        "usual": (2, "same", False),
        "steady": (None, "different", True),
        "half": (None, "different", True),
        "nan": (None, "failed", None),
    }
    assert cases["half"]["difference"] == "4 samples a step, was 8" and cases["half"]["per_sample"]
    assert cases["half"]["ratio"] > 1.2 * cases["steady"]["ratio"]
    assert "is NaN or infinite" in cases["nan"]["reason"]


GENERATE = """
import sys, time, torch
edit = sys.argv[1]

class Net(torch.nn.Embedding):
    def forward(self, input_ids):
        time.sleep(0.001 * input_ids.shape[1])
        return super().forward(input_ids)

net = Net(50, 50).eval()
for length in (30, 20, 20):
    text = torch.randint(50, (1, length))
    for at in range(6):
        logits = net(input_ids=text[:, -1:] if at and edit != "usual" else text)[:, -1].detach()
        if edit == "penalty":
            logits = logits.scatter(1, text, -9.0)
        text = torch.cat([text, logits.argmax(1, True)], 1)
"""


def test_a_decoding_loop_is_judged_by_its_tokens(bare):
    bare.write("generate.py", GENERATE)
    commands = [f"python generate.py {edit}" for edit in ("usual", "cache", "penalty")]
    options = ["-b", "step_time", "-b", "first_token", "--budget=1s", "--threshold=50%"]
    report = bare.report("rank", *options, "--commands", *commands)
    cases = {(one["name"][8:], one["variant"].split()[-1]): one for one in report["cases"]}
    cached, penalised = cases["step_time", "cache"], cases["step_time", "penalty"]
    assert (cached["verdict"], cached["output_differs"]) == ("faster", False)
    assert cached["tokens_per_second"][0] == pytest.approx(1 / cached["before"])
    assert penalised["verdict"] == "different" and "generated token" in penalised["difference"]
    assert cases["first_token", "cache"]["after"] >= 0.02
    assert bare.last.text.count(" is first") + bare.last.text.count("share the first") == 1


BY_HAND = """
import sys, torch
net, batch = torch.nn.Linear(4, 4), int(sys.argv[1])
for rows in torch.randn(96, 4).split(batch):
    net(rows).square().sum().backward()
    net.weight.data -= 0.001 * net.weight.grad
    sum(range(200_000))
"""


def test_a_larger_batch_is_different_but_may_win_a_ranking(bare):
    bare.write("train.py", BY_HAND)
    options = ["-b", "step_time", "--budget=1s", "--threshold=50%", "--commands"]
    options += ["python train.py 1", "python train.py 12"]
    (case,) = bare.report("compare", *options)["cases"]
    assert (case["verdict"], case["difference"]) == ("different", "12 samples a step, was 1")
    first, _ = bare.report("rank", *options)["cases"]
    assert (first["variant"], first["place"], first["per_sample"]) == (options[-1], 1, True)

"""A Lightning script and a `Trainer` script, with a tenth more work in the model or the loader."""

from ..lab import table, without_config

STEPS = 40
WORK = """
import time, torch
from planted import IN_LOADER, IN_MODEL, LOADING

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 10**4

    def __getitem__(self, index):
        start = time.thread_time()
        sum(n * n for n in range(LOADING))
        item = {"x": torch.randn(32, 256), "labels": torch.randn(32, 256)}
        end = time.thread_time() + IN_LOADER * (time.thread_time() - start)
        while time.thread_time() < end: sum(range(100))  # loader
        return item

class Net(torch.nn.Module):
    last = None

    def __init__(self):
        super().__init__()
        layers = (torch.nn.Linear(256, 256) for _ in range(6))
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x, labels):
        now = time.thread_time()
        end = now + IN_MODEL * (now - (self.last or now))
        while time.thread_time() < end: x[0, :8].sort()  # model
        self.last = time.thread_time()
        return {"loss": (self.layers(x) - labels).square().mean()}
"""
SCRIPTS = {
    "Lightning": f"""
import lightning, torch
from work import Data, Net

class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def validation_step(self, batch):
        self.log("loss", self.net.layers(batch["x"]).mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

torch.set_num_threads(1)
loaders = [torch.utils.data.DataLoader(Data(), 8, num_workers=1) for _ in range(2)]
lightning.Trainer(
    max_steps={STEPS}, accumulate_grad_batches=2, val_check_interval=50, limit_val_batches=2
).fit(Task(), *loaders)
""",
    "`Trainer`": f"""
import torch, transformers
from work import Data, Net

torch.set_num_threads(1)
arguments = transformers.TrainingArguments(
    "out", max_steps={STEPS}, per_device_train_batch_size=8, gradient_accumulation_steps=2,
    dataloader_num_workers=1, use_cpu=True,
)
transformers.Trainer(Net(), arguments, train_dataset=Data()).train()
""",
}
PLANTED = "IN_MODEL, IN_LOADER, LOADING = {}, {}, {}\n"
VARIANTS = {"model": ((0, 0, 0), (0.1, 0, 0)), "loader": ((0, 0, 80_000), (0, 0.1, 80_000))}


def frameworks() -> dict[str, bool]:
    rows, counted, slower, placed = [], [], [], []
    for name, script in SCRIPTS.items():
        for variant, sides in VARIANTS.items():
            with without_config() as place:
                place.write("work.py", WORK)
                place.write("train.py", script)
                for tag, values in zip(("base", "new"), sides, strict=True):
                    place.write("planted.py", PLANTED.format(*values))
                    place.commit(tag)
                command = ["-b", "step_time", "--", "python", "train.py"]
                report, done = place.report("explain", "base", "new", *command)
            print(done.output, flush=True)
            (case,) = report["cases"]
            line = WORK[: WORK.index(f"# {variant}")].count("\n") + 1
            counted.append(case["steps"] == [STEPS, STEPS])
            slower.append(case["verdict"] == "slower")
            placed.append(f"work.py:{line}" in case["cause"])
            verdict = "`{verdict}`, {ratio:.2f} ({low:.2f} to {high:.2f})".format(**case)
            row = [name, variant, case["steps"][0], verdict, case["cause"], round(done.seconds)]
            rows.append(row)
    table(["script", "10% more in the", "steps", "verdict", "cause", "seconds"], rows)
    return {
        "the steps are counted rightly": all(counted),
        "each is slower": all(slower),
        "each cause has the planted line": all(placed),
    }

"""Lightning and Accelerate, in processes of their own: one, and two on loopback."""

import json

import pytest

import recordkit as rk
from scripts.servers import free_ports
from tests.oracles import ids, run_python, run_ranks

LIGHTNING = """
import glob, json, logging, os, sys, lightning, torch, recordkit as rk, recordkit.torch as rkt
from lightning.pytorch.callbacks import ModelCheckpoint
logging.disable(logging.INFO)

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.checked = torch.nn.Linear(1, 1), {}, []
    def training_step(self, batch):
        self.seen[self.global_step] = batch["id"].tolist()
        return self.layer(batch["id"][:, None].float()).mean()
    def validation_step(self, batch):
        self.checked += batch["id"].tolist()
    def predict_step(self, batch):
        return batch["id"].tolist()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)

def trainer(**options):
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    return lightning.Trainer(accelerator="cpu", **quiet, **options)

def fit(split, folder, saving, resume=None, loading={}, validate=False, **options):
    loaders = [rkt.load(split, 4, shuffle=True, **loading), *[rkt.load(split, 8)] * validate]
    keep = ModelCheckpoint(folder, "{step:02d}", save_top_k=-1, **saving)
    trainer(callbacks=[keep], **options).fit(model := Model(), *loaders, ckpt_path=resume)
    return list(model.seen.items())
"""

ALONE = """
split, results = rk.open(sys.argv[1])["train"], {}
for number, (name, saving, options) in enumerate(json.loads(sys.argv[2])):
    whole = fit(split, f"all{number}", saving, **options)
    saved = sorted(glob.glob(f"all{number}/*"))
    results[name] = whole, {int(p[-7:-5]): fit(split, "again", saving, p, **options) for p in saved}

# A run that was resumed at an epoch's end, and then from each of its own checkpoints.
for number, saving in enumerate([{}, {"every_n_train_steps": 2}]):
    fit(split, f"twice{number}", saving, "all6/step=06.ckpt", max_steps=18)
    saved = sorted(glob.glob(f"twice{number}/*"))
    resumed = {int(p[-7:-5]): fit(split, "again", saving, p, max_steps=18) for p in saved}
    results[f"twice {saving}"] = results["counted in steps, each epoch"][0], resumed

class Module(lightning.LightningDataModule):
    def predict_dataloader(self):
        return rkt.load(split, 8, num_workers=1)

trainer().validate(model := Model(), rkt.load(split, 8), verbose=False)
predicted = [trainer().predict(model, given) for given in (rkt.load(split, 8), Module())]
print(json.dumps([results, model.checked, predicted]))
"""

EACH_STEP = {"every_n_train_steps": 1}
WAYS = [
    ("each step", EACH_STEP, {"max_epochs": 3}),
    ("each epoch", {}, {"max_epochs": 3}),
    ("with workers", {"every_n_train_steps": 4}, {"max_epochs": 2, "loading": {"num_workers": 1}}),
    ("with validation", EACH_STEP, {"max_epochs": 2, "validate": True}),
    ("after validation", {}, {"max_epochs": 3, "validate": True, "val_check_interval": 0.5}),
    ("counted in steps", EACH_STEP, {"max_steps": 14}),
    ("counted in steps, each epoch", {}, {"max_steps": 18}),
    ("endless", EACH_STEP, {"max_steps": 14, "loading": {"epochs": None}}),
    ("limited", EACH_STEP, {"max_epochs": 3, "limit_train_batches": 4}),
    ("two epochs at a time", EACH_STEP, {"max_epochs": 1, "loading": {"epochs": 2}}),
]


def batches(split, size, **options):
    return [ids([batch]) for batch in rk.Loader(split, size, shuffle=True, epochs=3, **options)]


def folder_of(split):
    return split.files[0].rpartition("/")[0]


@pytest.mark.slow
def test_lightning_resumes_from_any_checkpoint_and_validates_and_predicts(numbered, tmp_path):
    split = numbered(22)
    printed = run_python("-c", LIGHTNING + ALONE, folder_of(split), json.dumps(WAYS), cwd=tmp_path)
    results, checked, predicted = json.loads(printed.splitlines()[-1])
    for name, (whole, resumed) in results.items():
        right = [b for n, b in enumerate(batches(split, 4)) if name != "limited" or n % 6 < 4]
        assert [batch for _, batch in whole] == right[: len(whole)], name
        assert len(whole) >= 12
        assert len(resumed) >= 2
        for step, rest in resumed.items():
            assert rest == whole[int(step) :], (name, step)
    assert checked == list(range(22))
    assert predicted == [[list(range(22))[at : at + 8] for at in (0, 8, 16)]] * 2


JOIN = """
import os, sys
rank, path, port, work = sys.argv[1:]
os.chdir(work)
os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, OMP_NUM_THREADS="1")
"""

DDP = """
split, options = rk.open(path)["train"], dict(devices=2, strategy="ddp", max_epochs=3, validate=True)
runs = [fit(split, "all", {"every_n_train_steps": 1}, **options)]
runs += [fit(split, "again", {}, f"all/step={step:02d}.ckpt", **options) for step in (2, 6, 7)]
predicted = trainer(devices=2, strategy="ddp").predict(Model(), rkt.load(split, 4))
print(json.dumps([[[batch for _, batch in run] for run in runs], predicted]))
"""


@pytest.mark.slow
def test_lightning_ddp_gives_each_rank_its_records_and_resumes(numbered, tmp_path):
    split = numbered(45)
    printed = run_ranks(JOIN + LIGHTNING + DDP, folder_of(split), *free_ports(1), tmp_path)
    for rank, (runs, predicted) in enumerate(map(json.loads, printed)):
        whole = batches(split, 4, rank=rank, world_size=2)
        assert runs == [whole, whole[2:], whole[6:], whole[7:]]
        assert predicted == [ids([b]) for b in rk.Loader(split, 4, rank=rank, world_size=2)]


ACCELERATE = """
import json, accelerate, torch, recordkit as rk, recordkit.torch as rkt

def prepared():
    loader = rkt.load(rk.open(path)["train"], 4, shuffle=True)  # Before the process group is made.
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4)
    model, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
    accelerator.register_for_checkpointing(loader)
    return accelerator, model, loader

accelerator, model, loader = prepared()
if accelerator.is_main_process:
    next(iter(loader))
whole, synced = [], []
for _ in range(3):
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch["id"][:, None].float()).mean())
            synced.append(accelerator.sync_gradients)
        whole.append(batch["id"].tolist())
        if len(whole) == 8:
            accelerator.save_state("saved")
accelerator.wait_for_everyone()
accelerator, _, loader = prepared()
accelerator.load_state("saved")
resumed = [batch["id"].tolist() for _ in range(2) for batch in loader]
loader.set_epoch(2)
skipped = [batch["id"].tolist() for batch in accelerator.skip_first_batches(loader, 2)]
print(json.dumps([whole, resumed, skipped, synced]))
accelerator.end_training()
"""


@pytest.mark.slow
@pytest.mark.parametrize("world", [1, 2])
def test_accelerate_prepares_a_loader_and_resumes(numbered, tmp_path, world):
    split = numbered(22 * world)
    if world == 2:
        printed = run_ranks(JOIN + ACCELERATE, folder_of(split), *free_ports(1), tmp_path)
    else:
        script = "import sys; path = sys.argv[1]" + ACCELERATE
        printed = run_python("-c", script, folder_of(split), cwd=tmp_path).splitlines()[-1:]
    for rank, (whole, resumed, skipped, synced) in enumerate(map(json.loads, printed)):
        assert whole == batches(split, 4, rank=rank, world_size=world)
        assert (resumed, skipped) == (whole[8:], whole[14:])
        assert synced == [False, False, False, True, False, True] * 3

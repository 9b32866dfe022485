"""The Trainer resumed again and again, Fabric, lists, and a Lightning or Accelerate that changed.

One process runs them all, since importing Lightning takes longer than they do.
"""

import json

import pytest

import recordkit as rk
from tests.oracles import ids, run_python

pytestmark = pytest.mark.slow

SCRIPT = """
import itertools, json, logging, warnings, accelerate, lightning, torch
import recordkit as rk, recordkit.torch as rkt
warnings.simplefilter("ignore")
logging.disable(logging.INFO)
split, found, said, files = rk.open("data")["train"], {}, [], itertools.count()
logging.getLogger("recordkit").addFilter(lambda record: said.append(record.getMessage()))

class Model(lightning.LightningModule):
    def __init__(self, saving=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.saving, self.seen, self.saved = saving, [], None
    def save(self, hook):
        if (hook, self.global_step) == self.saving:
            self.saved = f"{next(files)}.ckpt"
            self.trainer.save_checkpoint(self.saved)
            raise TimeoutError
    def training_step(self, batch):
        self.save("inside")
        self.seen.append(batch["id"].tolist())
        self.batch = batch
        return self.weight.sum()
    def validation_step(self, batch): pass
    def on_train_epoch_start(self): self.save("start")
    def on_train_batch_end(self, *_): self.save("batch")
    def on_validation_end(self): self.save("validation")
    def on_train_epoch_end(self): self.save("end")
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)

def load():
    return rkt.load(split, 4, shuffle=True)

def fit(model, *loaders, resume=None, **options):
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **quiet, **options)
    try:
        trainer.fit(model, *loaders, ckpt_path=resume)
    except TimeoutError:
        pass
    return model

def broken_run(stops, validate=False, **options):
    seen, resume = [], None
    for stop in *stops, None:
        model = fit(Model(stop), load(), *[load()] * validate, resume=resume, **options)
        assert bool(model.saved) == bool(stop), (stop, options)
        seen, resume = seen + model.seen, model.saved
    return seen

found["resumed"] = [
    broken_run(list(map(tuple, stops)), **options) for stops, options in json.load(open("runs.json"))
]

class Module(lightning.LightningDataModule):
    def train_dataloader(self): return load()

found["overfit"] = [
    fit(Model(), given, max_epochs=3, overfit_batches=count).seen
    for given, count in ((load(), 2), (Module(), 2), (load(), 1))
]

batch = fit(Model(), load(), max_steps=1, precision="bf16-true").batch
found["cast"] = [str(batch["scores"].pad().dtype), str(batch["scores"].offsets.dtype)]
found["text"] = [batch["id"].tolist(), [list(row) for row in batch["words"]]]
moved = [
    move(next(iter(load())), "meta")["scores"]
    for move in (lightning.fabric.utilities.move_data_to_device, accelerate.utils.send_to_device)
]
found["devices"] = [str(part.device) for each in moved for part in (each.values, each.offsets)]

fabric, found["fabric"] = lightning.Fabric(accelerator="cpu"), []
for number, stop in enumerate((4, 6, 7, None)):
    ready = fabric.setup_dataloaders(loader := load())
    if number:
        fabric.load("fabric.ckpt", {"train": ready})
    epochs = range(loader.state_dict()["epoch"], 4)
    for batch in (batch for _ in epochs for batch in ready):
        found["fabric"].append(batch["id"].tolist())
        if len(found["fabric"]) == stop:
            fabric.save("fabric.ckpt", {"train": ready})
            break
found["said before renames"] = list(said)

def renamed(module, old, new):
    '''Load the module's classes again from its source, with one name changed.'''
    exec(open(module.__file__).read().replace(old, new), vars(module))

def refusal():
    try:
        list(accelerate.Accelerator(cpu=True).prepare(load()))
    except rk.RecordkitError as error:
        return str(error)

found["accelerate"] = [refusal()]
for module, name in (
    (accelerate.data_loader, "end_of_dataloader"),
    (accelerate.data_loader, "def begin"),
    (accelerate.accelerator, "_is_accelerate_prepared"),
):
    renamed(module, name, name + "_now")
    accelerate.Accelerator = accelerate.accelerator.Accelerator
    found["accelerate"].append(refusal())
    renamed(module, name, name)

class Renamed:
    def __get__(self, loop, owner):
        import sys
        if sys._getframe(1).f_globals["__name__"].startswith("recordkit"):
            raise AttributeError("epoch_progress")
        return vars(loop)["epoch_progress"]
    def __set__(self, loop, value):
        vars(loop)["epoch_progress"] = value

type(lightning.Trainer(logger=False).fit_loop).epoch_progress = Renamed()
found["renamed"] = broken_run([("end", 3)], max_epochs=4), said
print(json.dumps(found))
"""

# An epoch has 3 batches. Each stop is a hook that saves and the global step at which it does.
STOPS = [
    [("batch", 3), ("batch", 6), ("batch", 7)],
    [("batch", 3), ("batch", 4), ("end", 6), ("batch", 7)],
    [("end", 3), ("start", 6), ("batch", 7), ("end", 9)],
    [("inside", 0), ("batch", 1), ("inside", 2), ("inside", 3), ("batch", 6), ("inside", 7)],
]
ENDS = [{"max_epochs": 4}, {"max_steps": 12, "max_epochs": 4, "validate": True}]
LIMITED = [("inside", 0), ("batch", 1), ("end", 2), ("batch", 4), ("start", 6)]
RUNS = [
    *((stops, end) for stops in STOPS for end in ENDS),
    ([("validation", 3), ("batch", 6), ("validation", 9)], {"max_steps": 12, "validate": True}),
    (LIMITED, {"max_steps": 8, "limit_train_batches": 2}),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    rows = [{"id": n, "scores": [0.5] * (n % 3 + 1), "words": ["w"] * (n % 4)} for n in range(12)]
    rk.convert(rk.sources.Records(rows), folder / "data", split="train=1", shuffle=False)
    (folder / "runs.json").write_text(json.dumps(RUNS))
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return json.loads(run_python("-c", SCRIPT, cwd=folder).splitlines()[-1])


@pytest.fixture(scope="module")
def whole(folder):
    loader = rk.Loader(rk.open(folder / "data")["train"], 4, shuffle=True, epochs=4)
    return [ids([batch]) for batch in loader]


def test_every_resume_equals_the_unbroken_run(found, whole):
    for (stops, options), seen in zip(RUNS, found["resumed"], strict=True):
        limit = options.get("limit_train_batches", 3)
        assert seen == [b for n, b in enumerate(whole) if n % 3 < limit], (stops, options)
    assert not found["said before renames"]


def test_overfit_batches_gives_the_first_stored_batches_in_each_epoch(found):
    first, second = [0, 1, 2, 3], [4, 5, 6, 7]
    assert found["overfit"] == [[first, second] * 3, [first, second] * 3, [first] * 3]


def test_lists_are_cast_and_moved_with_their_batch(found):
    assert found["cast"] == ["torch.bfloat16", "torch.int64"]
    assert found["devices"] == ["meta"] * 4
    numbers, words = found["text"]
    assert words == [["w"] * (n % 4) for n in numbers]


def test_fabric_resumes(found, whole):
    assert found["fabric"] == whole


def test_an_accelerate_with_other_names_is_refused_with_a_way_round(found):
    today, *later = found["accelerate"]
    assert today is None
    assert all("Leave the loader out of prepare" in str(message) for message in later)


def test_a_lightning_with_other_names_warns_once_and_its_way_round_works(found, whole):
    seen, (warning,) = found["renamed"]
    assert "at the end of an epoch" in warning
    assert seen == whole

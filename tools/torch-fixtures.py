"""Writes the PyTorch checkpoints that the tests and the help pages read. Run it from the root, with PyTorch."""

import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import torch

folder = Path("tests/testthat/fixtures/torch")
folder.mkdir(exist_ok=True)
torch.manual_seed(1)
torch.save(torch.nn.Linear(3, 2).state_dict(), "inst/extdata/linear.pth")

# The tests work out the same values in R.
base = torch.arange(24.0).reshape(2, 3, 4)
views = OrderedDict(
    whole=base, tied=base, permuted=base.permute(2, 0, 1), stepped=base[1, :, 1::2], repeated=base[0, 0].expand(2, 4),
    scalar=base[1, 2, 3], empty=base[:0], row=base[0, :1], parameter=torch.nn.Parameter(base[0, 1].clone()),
)
torch.save(views, folder / "views.pth")

names = "float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 bool float8_e4m3fn float8_e5m2".split()
types = {name: torch.tensor([[0, 1, 2], [3, 4, 96]]).to(getattr(torch, name)).t() for name in names}
torch.save({**types, "wide": torch.tensor([-(2**40), 1])}, folder / "types.pth", pickle_protocol=4)

model = torch.nn.Sequential(torch.nn.Linear(2, 1))
with torch.no_grad():
    model[0].weight[:], model[0].bias[:] = torch.tensor([1.0, 2.0]), 3
optimiser = torch.optim.SGD(model.parameters(), lr=0, momentum=0.5)
model(torch.tensor([5.0, 7.0])).sum().backward()
optimiser.step()
state = {"epoch": 70000, "loss": -0.25, "note": "caf\u00e9", "model": model.state_dict()}
torch.save({**state, "optimizer": optimiser.state_dict()}, folder / "nested.pth")
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimiser, [3, 5]).state_dict()
torch.save({"x": base[0, 0], "scheduler": scheduler, "device": torch.device("cpu")}, folder / "scheduled.pth")


def repack(name, compression):
    with zipfile.ZipFile(folder / "views.pth") as source, zipfile.ZipFile(folder / name, "w", compression) as target:
        for member in source.namelist():
            target.writestr(member, source.read(member))


# With this limit, every size and offset is written as in an archive of over 4 GB.
with mock.patch("zipfile.ZIP64_LIMIT", 0):
    repack("zip64.pth", zipfile.ZIP_STORED)
repack("compressed.pth", zipfile.ZIP_DEFLATED)

torch.save(model, folder / "module.pth")
torch.save({"z": torch.zeros(1, dtype=torch.complex64)}, folder / "complex.pth")
torch.save({"epoch": 1}, folder / "bare.pth")
torch.save({"x": base}, folder / "legacy.pth", _use_new_zipfile_serialization=False)
torch.save({"x": torch.zeros(1).expand(2**20, 2**20)}, folder / "vast.pth")
cycle = [base]
cycle.append(cycle)
torch.save(cycle, folder / "cycle.pth")

"""Text, several inputs, segmentation and Keras files are refused by name, and nothing else is."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from linear_toys import Function
from model_files import save_onnx, save_pt2, save_traced
from PIL import Image
from plugin_command import bench_command
from torch import nn

import bench

TEXT, SEVERAL = "Text is not supported", "Several inputs are not supported"
PER_PIXEL, KERAS = "Segmentation and detection are not supported", "Keras, JAX and TensorFlow"
QUICK = {"eps": 0, "attack": "apgd-ce", "budget": "quick", "quiet": True}

RANDOM = np.random.default_rng(0)
IMAGES, Y = RANDOM.random((6, 1, 4, 4), np.float32), np.arange(6) % 2
IDS, MASKS = RANDOM.integers(0, 100, (6, 16)), RANDOM.integers(0, 2, (6, 4, 4))
REVIEWS = [f"this film was {word}" for word in ("good", "bad", "long", "short", "fine", "dull")]
BOXES = [{"boxes": torch.ones(1, 4), "labels": torch.ones(1)}] * 6
NET = """from torch import nn
def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
"""


def linear():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 2))


def items(*parts):
    return torch.utils.data.DataLoader(list(zip(*parts, strict=True)), batch_size=3)


def dicts(**parts):
    rows = zip(*parts.values(), strict=True)
    return torch.utils.data.DataLoader([dict(zip(parts, row, strict=True)) for row in rows], 3)


def refusal(*flags):
    ran = bench_command("run", "--eps", 0.1, *flags)
    assert (ran.status, ran.err.count("\n")) == (2, 1), ran.err
    return ran.err


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    return f"{tmp_path}/net.py:build"


@pytest.fixture
def data(tmp_path):
    np.savez(tmp_path / "data.npz", x=IMAGES, y=Y)
    return tmp_path / "data.npz"


DATA = {
    "strings": (REVIEWS, Y, TEXT),
    "a series of strings": (pd.Series(REVIEWS), Y, TEXT),
    "a frame of text": (pd.DataFrame({"body": REVIEWS, "stars": Y}), Y, TEXT),
    "few ids": (IDS, Y, TEXT),
    "many ids": (torch.tensor(IDS * 300), Y, TEXT),
    "ids as floats": (IDS * 300.0, Y, TEXT),
    "a tokenizer's output": ({"input_ids": IDS, "attention_mask": IDS > 0}, Y, TEXT),
    "a loader of strings": (items(REVIEWS, Y), None, TEXT),
    "a loader of ids": (items(IDS, Y), None, TEXT),
    "a loader of tokenized dicts": (dicts(input_ids=IDS, labels=Y), None, TEXT),
    "a tuple": ((IMAGES, IMAGES), Y, SEVERAL),
    "a list of two shapes": ([torch.tensor(IMAGES), torch.rand(6, 3)], Y, SEVERAL),
    "a dict": ({"photo": IMAGES, "age": Y}, Y, SEVERAL),
    "a loader of pairs": (items(zip(IMAGES, IMAGES, strict=True), Y), None, SEVERAL),
    "a loader of triples": (items(IMAGES, IMAGES, Y), None, SEVERAL),
    "a loader of dicts": (dicts(left=IMAGES, right=IMAGES, label=Y), None, SEVERAL),
    "masks": (IMAGES, MASKS, PER_PIXEL),
    "masks with a channel": (IMAGES, torch.tensor(MASKS)[:, None], PER_PIXEL),
    "boxes": (IMAGES, BOXES, PER_PIXEL),
    "ragged boxes": (IMAGES, [np.ones((n, 4)) for n in range(1, 7)], PER_PIXEL),
    "a loader of masks": (items(IMAGES, MASKS), None, PER_PIXEL),
    "a loader of boxes": (items(IMAGES, BOXES), None, PER_PIXEL),
    "a loader of dicts with masks": (dicts(image=IMAGES, mask=MASKS), None, PER_PIXEL),
}


@pytest.mark.parametrize("case", DATA)
def test_unsupported_data_is_named(case):
    x, y, name = DATA[case]
    with pytest.raises(bench.BenchError, match=name) as refused:
        bench.evaluate(linear(), x, y, **QUICK)
    assert "255" not in str(refused.value)


@pytest.mark.parametrize(
    ("arrays", "name"),
    [
        ({"x": REVIEWS, "y": Y}, TEXT),
        ({"x": IDS, "y": Y}, TEXT),
        ({"x": IDS, "attention_mask": IDS > 0, "y": Y}, TEXT),
        ({"input_ids": IDS, "attention_mask": IDS > 0, "y": Y}, TEXT),
        ({"x1": IMAGES, "x2": IMAGES, "y": Y}, SEVERAL),
        ({"x": IMAGES, "y": MASKS}, PER_PIXEL),
        ({"x": IMAGES, "masks": MASKS}, PER_PIXEL),
    ],
)
def test_an_unsupported_npz_file_is_named(net, tmp_path, arrays, name):
    np.savez(tmp_path / "d.npz", **arrays)
    assert name in refusal("--model", net, "--data", tmp_path / "d.npz")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".png"):
            Image.fromarray((IMAGES[0, 0] * 255).astype(np.uint8)).save(folder / name)
        else:
            (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"pos/1.txt": "good", "neg/1.txt": "bad"}, TEXT),
        ({"labels.csv": "text,label\ngood film,1\nbad film,0"}, TEXT),
        ({"images/1.png": "", "masks/1.png": ""}, PER_PIXEL),
        ({"test/images/1.png": "", "test/labels/1.txt": "0 .5 .5 .1 .1"}, PER_PIXEL),
        ({"a.png": "", "m.png": "", "labels.csv": "file,mask\na.png,m.png"}, PER_PIXEL),
        ({"a.png": "", "labels.csv": "file,class,xmin\na.png,cat,1\na.png,dog,2"}, PER_PIXEL),
    ],
)
def test_an_unsupported_folder_is_named(net, tmp_path, files, name):
    assert name in refusal("--model", net, "--data", write(tmp_path / "data", files))


@pytest.mark.parametrize(
    "files",
    [
        {"mask/1.png": "", "no_mask/1.png": ""},
        {"a.png": "", "b.png": "", "labels.csv": "file,class,xmin\na.png,cat,1\nb.png,dog,2"},
    ],
)
def test_classes_that_only_sound_like_annotations_are_read(net, tmp_path, files):
    flags = ["--eps", 0, "--attack", "apgd-ce", "--budget", "quick", "--out", tmp_path / "run"]
    ran = bench_command("run", "--model", net, "--data", write(tmp_path / "data", files), *flags)
    assert ran.status == 0, ran.err


class Unpacks(nn.Module):
    def forward(self, inputs):
        image, age, height = inputs
        return image * age * height


class ByKey(nn.Module):
    def forward(self, batch):
        return batch["image"]


MODELS = {
    "two arguments": (nn.Bilinear(2, 2, 2), SEVERAL),
    "a tuple": (Unpacks(), SEVERAL),
    "a dict": (ByKey(), SEVERAL),
    "scores for each pixel": (nn.Conv2d(1, 2, 1), PER_PIXEL),
    "one map": (Function(lambda x: x[:, 0]), PER_PIXEL),
    "a class for each pixel": (Function(lambda x: x[:, 0].long()), PER_PIXEL),
    "a dict of maps": (Function(lambda x: {"out": x, "aux": x}), PER_PIXEL),
    "boxes": (
        Function(lambda x: [{"boxes": one[0], "scores": x[:, 0, 0, 0]} for one in x]),
        PER_PIXEL,
    ),
}


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("case", MODELS)
def test_an_unsupported_module_is_named(case):
    model, name = MODELS[case]
    with pytest.raises(bench.BenchError, match=name):
        bench.evaluate(model, IMAGES, Y, **QUICK)


class Embeds(nn.Module):
    def __init__(self, casts=True, rows=100):
        super().__init__()
        self.table, self.head, self.casts = nn.Embedding(rows, 4), nn.Linear(4, 2), casts

    def forward(self, x):
        return self.head(self.table(x.long() if self.casts else x).mean(1))


@pytest.mark.parametrize("levels", [None, 100])
@pytest.mark.parametrize("casts", [True, False])
def test_token_ids_are_refused_within_bounds_too(casts, levels):
    with pytest.raises(bench.BenchError, match=TEXT):
        bench.evaluate(Embeds(casts), IDS, Y, bounds=(0, 99), levels=levels, **QUICK)


@pytest.mark.parametrize(
    "embedded",
    [
        lambda table, ids: table(torch.cat([ids.new_ones(len(ids), 1), ids], 1)),
        lambda table, ids: table.weight[ids],
    ],
    ids=["after a first token", "by indexing"],
)
def test_token_ids_are_refused_however_they_are_looked_up(embedded):
    class Model(Embeds):
        def forward(self, x):
            return self.head(embedded(self.table, x.long().flatten(1)).mean(1))

    for ids in (IDS, IDS[:, None]):
        with pytest.raises(bench.BenchError, match=TEXT):
            bench.evaluate(Model(), ids, Y, bounds=(0, 99), **QUICK)


@pytest.mark.parametrize(
    ("save", "name"), [(save_onnx, "m.onnx"), (save_pt2, "m.pt2"), (save_traced, "m.pt")]
)
def test_a_file_that_takes_token_ids_is_named(tmp_path, save, name):
    file = save(Embeds(casts=False).eval(), (torch.tensor(IDS),), tmp_path / name)
    for levels in (None, 100):
        with pytest.raises(bench.BenchError, match=TEXT):
            bench.evaluate(file, IDS, Y, bounds=(0, 99), levels=levels, **QUICK)


ADDRESSES = pd.DataFrame({"note": REVIEWS, "size": Y * 1.0})
WHOLE = {
    "8-bit images": (linear, (IMAGES * 255).astype(np.uint8), {"bounds": (0, 255)}),
    "16-bit images": (linear, (IMAGES * 65535).astype(np.uint16), {"bounds": (0, 65535)}),
    "counts": (linear, IDS * 300, {"bounds": (0, 30000)}),
    "flags": (linear, IDS % 2, {}),
    "a table of counts": (linear, pd.DataFrame(IDS).add_prefix("n"), {"features": {}}),
    "a list of images": (linear, list(IMAGES), {}),
    "embedded pixels": (lambda: Embeds(rows=256), IDS, {"bounds": (0, 255), "levels": 256}),
    "an embedded table": (Embeds, pd.DataFrame(IDS).add_prefix("n"), {"features": {}}),
    "text that stays": (
        lambda: nn.Linear(7, 2),
        ADDRESSES,
        {"features": {"features": {"note": {"may": "stay"}}, "one_hot": "in-place"}},
    ),
}


@pytest.mark.parametrize("case", WHOLE)
def test_whole_numbers_and_lists_that_are_no_text_are_evaluated(case):
    build, x, more = WHOLE[case]
    assert len(bench.evaluate(build(), x, Y, **more, **QUICK).samples["index"].unique()) == 6


def keras_file(folder, name):
    path = folder / name
    if name in ("saved", "served", "unpacked"):
        inner = {"saved": "saved_model.pb", "served": "1/saved_model.pb"}.get(name)
        write(path, {inner: ""} if inner else {"config.json": "{}", "model.weights.h5": ""})
    elif name.endswith((".keras", ".zip")):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("config.json", "{}")
            archive.writestr("model.weights.h5", "")
    else:
        path.write_bytes(b"" if name.endswith(".tflite") else b"\x89HDF\r\n\x1a\n")
    return path


@pytest.mark.parametrize(
    "name",
    [
        "m.keras",
        "m.zip",
        "m.H5",
        "m.weights.h5",
        "m.ckpt",
        "m.tflite",
        "saved",
        "served",
        "unpacked",
    ],
)
def test_keras_and_tensorflow_files_are_named_as_models_and_as_weights(net, data, tmp_path, name):
    file = keras_file(tmp_path, name)
    assert KERAS in refusal("--model", file, "--data", data)
    assert KERAS in refusal("--model", net, "--weights", file, "--data", data)
    with pytest.raises(bench.BenchError, match=KERAS):
        bench.evaluate(file, IMAGES, Y, **QUICK)


def test_a_torch_checkpoint_may_be_called_h5(net, data, tmp_path):
    torch.save(linear().state_dict(), tmp_path / "w.h5")
    flags = ["--eps", 0, "--attack", "apgd-ce", "--budget", "quick", "--out", tmp_path / "run"]
    ran = bench_command(
        "run", "--model", net, "--weights", tmp_path / "w.h5", "--data", data, *flags
    )
    assert ran.status == 0, ran.err


@pytest.mark.parametrize(
    ("config", "saved_as", "name"),
    [
        ("BertConfig", "BertForSequenceClassification", TEXT),
        ("GPT2Config", None, TEXT),
        ("CLIPTextConfig", "CLIPTextModel", TEXT),
        ("SegformerConfig", "SegformerForSemanticSegmentation", PER_PIXEL),
        ("YolosConfig", "YolosForObjectDetection", PER_PIXEL),
        ("CLIPSegConfig", "CLIPSegForImageSegmentation", PER_PIXEL),
        ("SamConfig", "SamModel", PER_PIXEL),
        ("Wav2Vec2Config", "Wav2Vec2ForCTC", "not an image classifier"),
    ],
)
def test_another_kind_of_hugging_face_model_is_named(data, tmp_path, config, saved_as, name):
    transformers = pytest.importorskip("transformers")
    getattr(transformers, config)(architectures=saved_as and [saved_as]).save_pretrained(tmp_path)
    assert name in refusal("--model", f"hf:{tmp_path}", "--data", data)

"""Published models, against their own libraries' pipelines."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from plugin_command import bench_command
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

from bench import BenchError, evaluate
from bench.plugin.registry import Registry
from bench.run.datasets import load_dataset
from bench.run.model_loading import factory_for
from bench.run.settings.settings import Settings
from bench_plugins import loaders
from bench_plugins.models.label_names import label_names

pytestmark = pytest.mark.slow

transformers = pytest.importorskip("transformers")

RESNET = "resnet18.a1_in1k"
LABELS = {0: "tiger cat", 1: "ostrich, Struthio camelus", 2: "zebra"}
SQUARE = {"height": 16, "width": 16}
PROCESSORS = {
    "ConvNext": {"size": {"shortest_edge": 16}, "image_mean": [0.4, 0.5, 0.6]},
    "ViT": {"size": SQUARE},
    "DeiT": {"size": {"height": 20, "width": 20}, "crop_size": SQUARE, "do_rescale": False},
    "MobileViT": {"size": {"shortest_edge": 20}, "crop_size": SQUARE},  # takes BGR
    "EfficientNet": {"size": SQUARE, "rescale_offset": True},
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, shape in {"Ostrich": (45, 70, 3), "zebra": (61, 38, 3)}.items():
        (folder / name).mkdir()
        Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(folder / name / "a.png")
    return folder


def opened(photos):
    return [Image.open(path) for path in sorted(photos.glob("*/*.png"))]


def saved(folder, processor="ConvNext", kind="ResNetForImageClassification", channels=3, **more):
    if kind.startswith("ViT"):
        config = transformers.ViTConfig(
            hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8,
            image_size=16, patch_size=8, id2label=LABELS,
        )  # fmt: skip
    else:
        config = transformers.ResNetConfig(
            num_channels=channels, embedding_size=8, hidden_sizes=[8], depths=[1],
            layer_type="basic", id2label=LABELS,
        )  # fmt: skip
    torch.manual_seed(0)
    network = getattr(transformers, kind)(config).eval()
    processor = getattr(transformers, f"{processor}ImageProcessor")(**PROCESSORS[processor] | more)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor


def evaluated(model, data, **more):
    """The data as bench reads it, and the first model's clean logits."""
    settings, registry = Settings(model=str(model), data=data, device="cpu", **more), Registry()
    dataset = load_dataset(settings, registry)
    (first, *_) = factory_for(dataset, settings, registry).load_all(settings.model)
    with torch.no_grad():
        output = first.network(dataset.test.inputs())
    return dataset, getattr(output, "logits", output)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("bounds", [None, ((0, 255), (-1, 1), (0, 2))])
@pytest.mark.parametrize("kind", PROCESSORS)
def test_the_logits_are_those_of_the_image_processor(tmp_path, photos, kind, bounds):
    network, processor = saved(tmp_path, kind)
    dataset, logits = evaluated(tmp_path, photos, bounds=bounds)
    expected = network(processor(opened(photos), return_tensors="pt").pixel_values.float()).logits
    torch.testing.assert_close(logits, expected, atol=1e-5, rtol=1e-4)
    assert dataset.labels.names == ("tiger cat", "ostrich", "zebra")
    assert dataset.test.y.tolist() == [[0, 1, 0], [0, 0, 1]]


def test_eps_applies_to_rgb_pixels_before_the_normalisation(tmp_path, photos):
    _, processor = saved(tmp_path, "MobileViT")
    steps_off = {"do_rescale": False, "do_flip_channel_order": False, "return_tensors": "pt"}
    dataset, _ = evaluated(tmp_path, photos)
    pixels = processor(opened(photos), **steps_off).pixel_values
    assert torch.equal(dataset.test.inputs(), pixels / 255)
    assert "before the model's normalisation" in dataset.notes[0]


def test_a_model_of_one_channel_gets_grey_images(tmp_path, photos):
    network, processor = saved(tmp_path, "ViT", channels=1, image_mean=[0.1], image_std=[0.3])
    grey = processor([image.convert("L") for image in opened(photos)], return_tensors="pt")
    torch.testing.assert_close(evaluated(tmp_path, photos)[1], network(**grey).logits)


def test_image_size_keeps_the_crop_and_a_fixed_model_scales_back(tmp_path, photos):
    _, processor = saved(tmp_path, "DeiT", "ViTForImageClassification")
    sizes = {"size": {"height": 10, "width": 10}, "crop_size": {"height": 8, "width": 8}}
    pixels = processor(opened(photos), do_normalize=False, return_tensors="pt", **sizes)
    dataset, logits = evaluated(tmp_path, photos, image_size=8)
    assert torch.equal(dataset.test.inputs(), pixels.pixel_values / 255) and logits.shape == (2, 3)


@pytest.mark.parametrize("size", [None, 40])
def test_a_timm_model_gets_timms_own_pixels(photos, size):
    network = timm.create_model(RESNET, pretrained=True).eval()
    resized = {"input_size": (3, size, size)} if size else {}
    transform = create_transform(**resolve_model_data_config(network) | resized)
    dataset, logits = evaluated(f"timm:{RESNET}", photos, image_size=size)
    expected = network(torch.stack([transform(image) for image in opened(photos)]))
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-4)
    assert dataset.test.y.argmax(1).tolist() == [9, 340]


def test_a_model_from_the_hub_gives_its_pipelines_logits(photos):
    name = "microsoft/resnet-50"
    try:
        network = transformers.AutoModelForImageClassification.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"needs {name} from huggingface.co: {error}")
    dataset, logits = evaluated(f"hf:{name}", photos)
    with torch.no_grad():
        expected = network(**processor(opened(photos), return_tensors="pt")).logits
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-4)
    assert [dataset.labels.names[at] for at in dataset.test.y.argmax(1)] == ["ostrich", "zebra"]


def test_imagenets_labels_are_the_same_from_ids_and_from_descriptions():
    by_id = label_names(ImageNetInfo().label_names())
    by_words = label_names(["background", *ImageNetInfo().label_descriptions()])[1:]
    assert [set(names) for names in by_id] == [set(names) for names in by_words]
    assert len({names[0].casefold() for names in by_id}) == 1000
    assert by_id[134][0] == "crane (n02012849)" and "n02391049" in by_words[340]


def test_models_that_prepare_images_differently_need_an_image_size(tmp_path, photos):
    for kind in ("ViT", "DeiT"):
        saved(tmp_path / kind, kind)
    both = f"{tmp_path}/ViT,{tmp_path}/DeiT"
    with pytest.raises(BenchError, match=r"ViT \(.*\) and .*DeiT \(.*\) prepare .* --image-size"):
        evaluated(both, photos)
    dataset, _ = evaluated(both, photos, image_size=12)
    assert dataset.test.inputs().shape == (2, 3, 12, 12) and "not resized" in dataset.notes[1]
    edit_config(tmp_path / "ViT", id2label={0: "zebra", 1: "ostrich", 2: "tiger cat"})
    with pytest.raises(BenchError, match="have other labels"):
        evaluated(both, photos, image_size=12)


def test_the_gate_refuses_a_run_with_another_crop(tmp_path, photos):
    model, baseline, checks = tmp_path / "net", tmp_path / "baseline.json", []
    for crop, update in ((0.875, ["--update"]), (0.5, [])):
        saved(model, crop_pct=crop)
        out = tmp_path / str(crop)
        flags = ["--eps", 0.1, "--attack", "apgd-ce", "--budget", "quick", "--out", out]
        assert bench_command("run", "--model", model, "--data", photos, *flags).status == 0
        checks.append(bench_command("check", out, "--baseline", baseline, *update))
    assert [check.status for check in checks] == [0, 2]
    assert "crop_pct 0.5" in checks[1].err and "test inputs or labels" in checks[1].err
    assert ",ostrich," in (out / "samples.csv").read_text()


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("ResNetModel", {}, "is a ResNetModel, not an image classifier"),
        ("ResNetModel", {"architectures": None}, "no weights for classifier"),
        ("ResNetModel", {"architectures": ["UperNetForSemanticSegmentation"]}, "each pixel"),
        ("ResNetModel", {"model_type": "own", "auto_map": {"AutoConfig": "own.C"}}, "never runs"),
    ],
)
def test_what_is_no_ready_classifier_is_refused(tmp_path, photos, kind, changes, cause):
    saved(tmp_path, kind=kind)
    edit_config(tmp_path, **changes)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(BenchError, match=cause):
        evaluated(tmp_path, photos)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_damaged_folder_gets_one_line(tmp_path, photos, file):
    saved(tmp_path)
    (tmp_path / file).write_text("{")
    with pytest.raises(BenchError, match=r"^transformers cannot read the .* save_pretrained\.$"):
        evaluated(f"hf:{tmp_path}", photos)


def test_a_missing_extra_is_named_before_the_data_is_read(photos, monkeypatch):
    absent = replace(loaders.HUGGING_FACE, missing="Install it.")
    monkeypatch.setattr(loaders, "HUGGING_FACE", absent)
    with pytest.raises(BenchError, match=r"needs the loader 'hf'\. Install it"):
        evaluated("hf:a/b", photos)


FROM_PYTHON = {"eps": 0, "attack": "apgd-ce", "budget": "quick", "quiet": True}


def test_from_python_names_and_image_folders_are_matched_to_the_models_labels(tmp_path, photos):
    from torchvision import datasets, transforms

    saved(tmp_path)
    pixels = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor()])
    folders, x = datasets.ImageFolder(photos, pixels), torch.rand(2, 3, 16, 16)
    for given in ([folders], [x, ["Ostrich", "zebra"]], [x, [1, 2]]):
        result = evaluate(f"hf:{tmp_path}", *given, **FROM_PYTHON)
        assert result.samples.sort_values("index")["label"].tolist() == ["ostrich", "zebra"]


def test_a_bare_module_is_said_to_lack_its_normalisation(tmp_path):
    result = evaluate(saved(tmp_path)[0], torch.rand(2, 3, 16, 16), [1, 2], **FROM_PYTHON)
    assert "without its image processor's normalisation" in " ".join(str(result).split())


def test_a_configuration_does_not_choose_the_attention_code(tmp_path, photos):
    saved(tmp_path, "ViT", "ViTForImageClassification")
    expected = evaluated(tmp_path, photos)[1]
    edit_config(tmp_path, attn_implementation="flash_attention_2")
    assert torch.equal(evaluated(tmp_path, photos)[1], expected)

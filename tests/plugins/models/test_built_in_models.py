from copy import deepcopy
from dataclasses import replace

import pytest
import timm
import torch
from torch.nn.functional import interpolate, normalize

import bench
from bench.cache.store import save_tensors
from bench.model.checkpoints import load_weights
from bench.runtime.seeding import seeded
from bench.training.hardening.fine_tuning import FineTuning
from bench.training.trained_models import built_network, trained_network
from bench.views.fast_copy import optimise_for_search
from bench_plugins.models import register_models
from bench_plugins.tasks import digits

MODELS = {entry.name: entry for entry in register_models()}
RESNET = "resnet18.a1_in1k"
with seeded(0):
    PHOTOS = torch.rand(2, 3, 32, 32)


@pytest.fixture(scope="module")
def data():
    return digits.load(bench.TaskSetup(folder=None, image_size=None, params=digits.TASK.params()))


def made(entry, dataset, how=trained_network, shape=(1, 8, 8), **params):
    entry = MODELS.get(entry, entry) if isinstance(entry, str) else entry
    setup = bench.ModelSetup(
        dataset=dataset,
        input_shape=shape,
        params=entry.params(**params),
        seed=0,
        surrogate=False,
        device=torch.device("cpu"),
    )
    return how(entry, setup)


def right(network, dataset, x):
    return (dataset.labels.wrongness(network(x), dataset.test.y) < 0).float().mean()


def as_timm_wants(x, size):
    mean, std = torch.tensor([timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD])
    return (interpolate(x, size, mode="bilinear") - mean[:, None, None]) / std[:, None, None]


@pytest.mark.slow
def test_constraints_lower_the_constraint_loss_on_test_data(data):
    x = data.test.inputs()
    networks = [made(name, data, steps=500) for name in ("small", "small+cc")]
    plain, constrained = (data.knowledge.loss_from_logits(net(x)).mean() for net in networks)
    assert constrained < 0.8 * plain
    assert all(right(network, data, x) > 0.9 for network in networks)


def robust(network, data):
    """Under plain L2 PGD at ε = 0.6."""
    x = origin = data.test.inputs()
    for _ in range(20):
        loss = data.labels.wrongness(network(x.requires_grad_()), data.test.y).sum()
        step = normalize(torch.autograd.grad(loss, x)[0], dim=(1, 2, 3))
        x = (origin + (x.detach() - origin + 0.1 * step).renorm(2, 0, 0.6)).clamp(0, 1)
    return right(network, data, x)


@pytest.mark.slow
@pytest.mark.parametrize("plain", ["small", "small+c"])
def test_adversarial_training_resists_gradient_ascent_better(data, plain):
    hardened = made(f"{plain}+at", data, steps=500, eps=0.6, attack_steps=3)
    assert robust(hardened, data) > robust(made(plain, data, steps=500), data) + 0.05


@pytest.mark.slow
def test_constraints_lower_the_constraint_loss_under_adversarial_training_too(data):
    names, brief = ("small+at", "small+c+at"), {"steps": 500, "eps": 0.6, "attack_steps": 3}
    plain, constrained = (
        data.knowledge.loss_from_logits(made(name, data, **brief)(data.test.inputs())).mean()
        for name in names
    )
    assert constrained < plain


@pytest.mark.slow
def test_the_cache_tells_apart_models_hardened_at_the_tasks_own_radius(data, monkeypatch):
    def scores(eps):
        return made("small+at", replace(data, eps=(eps,)), steps=80, attack_steps=1)(
            data.test.inputs()
        )

    first = scores(0.1)
    assert not torch.equal(first, scores(0.2))
    monkeypatch.delattr(FineTuning, "step")
    assert torch.equal(first, scores(0.1))


@pytest.mark.parametrize("shape", [(5,), (4, 7), (3, 17, 30), (20, 20, 3)])
def test_the_small_network_takes_any_small_input(data, shape):
    assert made("small", data, built_network, shape)(torch.rand(2, *shape)).shape == (2, 18)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [RESNET, "resnet50.a1_in1k"])
def test_the_cut_resnet_gives_timms_features(data, backbone):
    network = made("tl", replace(data, upsample_to=64), built_network, backbone=backbone).eval()
    reference = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
    features = network.last(network.trunk(PHOTOS))
    torch.testing.assert_close(features, reference(as_timm_wants(PHOTOS, 64)), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "params", "stages"),
    [
        ("tl+c", {}, ("head",)),
        ("ft", {"tuning_steps": 2, "tuned": "convolution"}, ("head", "last")),
        ("ft+c", {"tuning_steps": 2}, ("head", "last", "trunk.branch", "trunk.body.8")),
    ],
)
def test_each_resnet_trains_its_own_stages_and_its_weights_say_all(
    data, tmp_path, name, params, stages
):
    few = replace(data, train=data.train[:16], val=data.val[:8], upsample_to=32)
    fresh = made(name, few, built_network, backbone=RESNET).eval()
    network = made(name, few, backbone=RESNET, steps=2, **params)
    trained = network.state_dict()
    changed = [key for key, value in fresh.state_dict().items() if (value != trained[key]).any()]
    assert all(key.startswith(stages) and "running" not in key for key in changed)
    assert all(any(key.startswith(stage) for key in changed) for stage in stages)
    save_tensors(tmp_path / "weights.safetensors", trained)
    load_weights(fresh, tmp_path / "weights.safetensors")
    assert torch.equal(fresh(PHOTOS), network(PHOTOS))


@pytest.mark.slow
def test_a_released_checkpoints_head_still_reads_the_features_as_they_are(data, tmp_path):
    network = made("tl", replace(data, upsample_to=64), built_network, backbone=RESNET).eval()
    with seeded(0):
        head = {"head.weight": torch.randn(18, 512), "head.bias": torch.randn(18)}
    save_tensors(tmp_path / "tl.safetensors", network.state_dict() | head)
    load_weights(network, tmp_path / "tl.safetensors")
    assert len(network.state_dict()) == 118
    reference = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    expected = reference(as_timm_wants(PHOTOS, 64)) @ head["head.weight"].T + head["head.bias"]
    torch.testing.assert_close(network(PHOTOS), expected, atol=1e-2, rtol=1e-3)


@pytest.mark.slow
def test_a_timm_model_is_the_published_one_behind_its_normalisation(data):
    network = made(MODELS["timm"].variant(RESNET), data)
    reference = timm.create_model(RESNET, pretrained=True).eval()
    expected = reference(as_timm_wants(PHOTOS, 32))
    torch.testing.assert_close(network(PHOTOS), expected, atol=1e-3, rtol=1e-3)
    assert network.state_dict().keys() == reference.state_dict().keys()


def test_pretrained_models_refuse_what_is_no_image_or_no_model(data):
    with pytest.raises(bench.BenchError, match="Put the channels first"):
        made("tl", data, shape=(32, 32, 3))
    with pytest.raises(bench.BenchError, match="timm cannot load 'resnet19'"):
        made("tl", data, backbone="resnet19")


@pytest.mark.slow
def test_the_cut_resnet_scores_alike_once_optimised_for_the_search(data):
    network = made("tl", data, built_network, backbone=RESNET).eval().requires_grad_(False)
    fast = deepcopy(optimise_for_search(network, PHOTOS, differentiable=True))
    torch.testing.assert_close(fast(PHOTOS), network(PHOTOS), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cnn", "timm"])
def test_a_network_gives_the_same_scores_for_the_same_image_in_other_bounds(data, name):
    entry = MODELS[name].variant(RESNET) if name == "timm" else name
    domain = bench.Domain(((0, 255), (-1, 1), (-2.1, 2.2)))
    plain, scaled = (
        made(entry, dataset, built_network, (3, 32, 32)).eval()
        for dataset in (data, replace(data, domain=domain))
    )
    x = domain.limits(PHOTOS)[0] + PHOTOS * domain.width(PHOTOS)
    torch.testing.assert_close(scaled(x), plain(PHOTOS), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_adversarial_training_keeps_to_the_bounds_of_the_data(data):
    def in_bytes(split):
        return bench.Split(255 * split.inputs(), split.y)

    splits = {name: in_bytes(getattr(data, name)) for name in ("train", "val", "test")}
    wide = replace(data, domain=bench.Domain(((0, 255),)), **splits)
    network = made("small+at", wide, steps=150, eps=0.3 * 255, attack_steps=1)
    assert right(network, wide, wide.test.inputs()) > 0.8

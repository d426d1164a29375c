"""The models beyond the LSTMs and operators."""

from dataclasses import replace

import pytest
import torch
import torchvision
from sessions import case, session
from torch import nn

from benchmarks import _transformer, _zoo, language, vision
from benchmarks.generative import Gan, minimax
from scripts.generators import models

pytestmark = pytest.mark.slow

TABLES = {model: table for name, table in models.tables() for model in table.models}
OWN = [model for model, table in TABLES.items() if type(table).__name__ != "LSTMs"]

PUBLISHED = {
    # torchvision's, beside its weights
    **{"resnet18": 11_689_512, "resnet50": 25_557_032, "resnet50_512": 25_557_032},
    **{"vgg19": 143_667_240, "r3d_18": 33_371_472, "alexnet": 61_100_840},
    **{"squeezenet1_1": 1_235_496, "resnext50_32x4d": 25_028_904, "regnet_y_400mf": 4_344_144},
    **{"shufflenet_v2_x1_0": 2_278_604, "mobilenet_v2": 3_504_872, "densenet121": 7_978_856},
    **{"mobilenet_v3_large": 5_483_032, "efficientnet_b0": 5_288_548, "swin_t": 28_288_354},
    **{"convnext_tiny": 28_589_128, "vit_b_16": 86_567_656, "deeplabv3": 11_029_328},
    "faster_rcnn": 41_755_286 + 53_120,  # the published one has frozen its batch norms
    "bert": 109_514_298,  # bert-base-uncased with its masked-language head
    "gpt2": 124_439_808,
    "llama": 361_821_120,  # SmolLM2-360M
    "bart": 139_420_416,  # bart-base
    "whisper_encoder": 8_208_384,  # of whisper-tiny
    "diffusion_unet": 35_746_307,  # ddpm-cifar10-32
    "dcgan": 3_576_704 + 2_765_568,
    **{"transformer": 44_140_544, "mnist_cnn": 1_199_882},
}


def test_models_have_their_published_numbers_of_parameters():
    built = {name: models.without_weights(TABLES[name].models[name], "full") for name in PUBLISHED}
    assert {name: models.parameters(workload) for name, workload in built.items()} == PUBLISHED


def test_the_docs_table_is_what_the_code_gives():
    assert models.PAGE.read_text() == models.page(), "run scripts/generate models"


@pytest.mark.parametrize("model", [model for model in OWN if model != "vgg19"])
def test_a_model_trains_all_its_parameters_and_infers_ordinary_numbers(model):
    table = TABLES[model]
    trains = not table.why_skipped(replace(case("train_step"), model=model))
    live = session(table.models[model], "train_step" if trains else "inference")
    assert live.notes == []
    if trains:
        moved = [bool(parameter.grad.any()) for parameter in live.placed.parameters]
        assert sum(moved) > 0.5 * len(moved)
    live.prepare()
    with torch.inference_mode():
        output = models.tensors_in(live.placed.bind(live.placed.model.eval())())[0]
    assert 1e-4 < output.abs().max() < 1e4


def test_every_classifier_of_torchvision_has_a_name():
    named = {*vision.Zoo.models, *vision.Classifiers.models}
    assert set(torchvision.models.list_models(torchvision.models)) == set(_zoo.CLASSIFIERS) <= named


@pytest.mark.parametrize("name", ["googlenet", "inception_v3", "vit_b_32", "mnasnet0_5"])
def test_a_classifier_with_needs_of_its_own_runs_by_name(name):
    assert session(vision.Zoo.models[name], "forward").outputs()[0].shape == (2, 1000)


def test_decoding_from_a_cache_gives_what_the_whole_sequence_gives():
    prefill = language.Sequences.models["llama_prefill"]("small")
    model, (prompt, caches, _) = prefill.model, prefill.inputs
    following = torch.randint(100, (len(prompt), 1))
    with torch.inference_mode():
        whole = model(torch.cat([prompt, following], 1))
        served = torch.cat([model(prompt, caches), model(following, caches, prompt.shape[1])], 1)
    torch.testing.assert_close(served, whole[:, -2:], rtol=1e-3, atol=1e-4)


def test_a_token_gets_the_weighted_sum_of_its_two_experts_while_they_have_room():
    torch.manual_seed(0)
    layer = _transformer.Experts(replace(language.MIXTURE, width=16, hidden=8, experts=4))
    x = torch.randn(1, 400, 16)
    scores, chosen = layer.router(x[0]).topk(2)
    every = _transformer.swiglu(x @ layer.up) @ layer.down
    expected = (every[chosen, torch.arange(400)[:, None]] * scores.softmax(1)[..., None]).sum(1)
    torch.testing.assert_close(layer(x)[0], expected)

    alike = layer(x[:, :1].expand(1, 400, 16).contiguous())[0]
    assert alike[:250].any(1).all()
    assert not alike[250:].any()


def test_the_gans_generator_learns_against_its_discriminator():
    gan, noise, real = Gan(4), torch.randn(4, 100, 1, 1), torch.randn(4, 3, 64, 64)
    weights = [next(player.parameters()) for player in (gan.generator, gan.discriminator)]
    ours = torch.autograd.grad(minimax(gan(noise, real)), weights)
    plain = gan.discriminator(real), nn.Sequential(gan.generator, gan.discriminator)(noise)
    generator, discriminator = torch.autograd.grad(minimax(plain), weights)
    torch.testing.assert_close(ours, (-generator, discriminator), rtol=1e-3, atol=1e-5)

"""Networks go in as they are, and their values are those of enumeration through their own call."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from array_truth import assert_enumerated, normal
from scipy.special import expit, log_softmax, logsumexp, softmax
from torch import nn

import apportion as ap

SERIES, IMAGES = normal(6, 4, 2), normal(6, 2, 4, 4)
IDS = np.random.default_rng(0).integers(9, size=(6, 2))
STEPS, PATCHES = np.arange(4)[:, None], np.arange(4).reshape(2, 2).repeat(2, 0).repeat(2, 1)
# By architecture: the inputs, the groups, and each cell's player.
GAMES = {
    "recurrent": ([SERIES], None, [np.arange(8).reshape(4, 2)]),
    "convolutional": ([IMAGES], ap.Blocks((2, 2)), [PATCHES]),
    "attention": ([SERIES], ap.Along(1), [STEPS]),
    "two inputs": ([SERIES, IDS], ap.Along(1), [STEPS, np.array([4, 5])]),
}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells, self.head = nn.LSTM(2, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, series):
        return self.head(self.cells(series)[0][:, -1])


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.shops = Recurrent(), nn.Embedding(9, 3)

    def forward(self, series, ids):
        return self.recurrent(series) * self.shops(ids).prod(1)


class Then(nn.Module):
    def __init__(self, network, last):
        super().__init__()
        self.network, self.last = network, last

    def forward(self, inputs):
        return self.last(self.network(inputs))


def torch_network(kind):
    torch.manual_seed(0)
    if kind == "convolutional":
        layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(12, 3))
    if kind == "attention":
        encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        return nn.Sequential(nn.Linear(2, 4), encoder, nn.Flatten(), nn.Linear(16, 1))
    return Recurrent() if kind == "recurrent" else TwoInputs()


def own_call(network):
    network = deepcopy(network).eval()
    return torch.no_grad()(lambda *arrays: network(*map(torch.tensor, arrays)).numpy())


def explain(model, kind, convert=np.asarray, keys=None, **options):
    def pack(rows):
        arrays = [convert(array[rows]) for array in GAMES[kind][0]]
        return (
            dict(zip(keys, arrays, strict=True))
            if keys
            else tuple(arrays)
            if arrays[1:]
            else arrays[0]
        )

    rows, background = pack(slice(2)), pack(slice(2, None))
    return ap.explain(model, rows, background=background, groups=GAMES[kind][1], **options)


def check(result, call, kind, **options):
    inputs, _, owners = GAMES[kind]
    rows, background = [a[:2] for a in inputs], [a[2:] for a in inputs]
    assert_enumerated(result, call, rows, background, owners, **options)


def against_the_rest(logits):
    others = (np.delete(logits, k, axis=1) for k in range(logits.shape[1]))
    return logits - np.stack([logsumexp(rest, axis=1) for rest in others], axis=1)


@pytest.fixture(scope="module")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    return keras


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("kind", GAMES)
def test_a_torch_network_is_enumerated_and_left_as_it_was(kind, convert, capfd):
    network = torch_network(kind)
    next(network.children()).eval()
    modes, state = [m.training for m in network.modules()], deepcopy(network.state_dict())
    check(explain(network, kind, convert), own_call(network), kind)
    assert [m.training for m in network.modules()] == modes
    assert all(torch.equal(state[name], now) for name, now in network.state_dict().items())
    assert all(p.grad is None and p.requires_grad for p in network.parameters())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", GAMES)
def test_a_keras_network_is_enumerated_in_silence(keras, kind, capfd):
    layers = keras.layers
    inputs = [keras.Input(a.shape[1:], dtype=a.dtype.name) for a in GAMES[kind][0]]
    if kind == "convolutional":
        hidden = layers.BatchNormalization()(layers.Conv2D(3, 2, activation="tanh")(inputs[0]))
    elif kind == "attention":
        hidden = layers.MultiHeadAttention(2, 2, dropout=0.3)(inputs[0], inputs[0])
    else:
        hidden = layers.GRU(3)(inputs[0])
    if kind == "two inputs":
        hidden = hidden * keras.ops.sum(10 * layers.Embedding(9, 3)(inputs[1]), axis=1)
    output = layers.Dense(2)(layers.Dropout(0.5)(layers.Flatten()(hidden)))
    model = keras.Model(inputs if inputs[1:] else inputs[0], output)
    weights = model.get_weights()
    capfd.readouterr()
    inputs, groups, owners = GAMES[kind]
    if kind == "convolutional":  # two rows of four pixels, with four colours last
        groups, owners = ap.Blocks((1, 2, None)), [np.arange(4).reshape(2, 2, 1).repeat(2, 1)]
    rows, background = [a[:2] for a in inputs], [a[2:] for a in inputs]
    given = [arrays if arrays[1:] else arrays[0] for arrays in (rows, background)]
    passed = model.predict if kind == "attention" else model
    result = ap.explain(passed, given[0], background=given[1], groups=groups)
    assert capfd.readouterr() == ("", "")
    assert all(map(np.array_equal, weights, model.get_weights()))

    def call(*arrays):
        return model.predict(list(arrays) if arrays[1:] else arrays[0], 9999, verbose=0)

    assert_enumerated(result, call, rows, background, owners)


def test_a_dict_of_inputs_is_passed_by_keyword_or_whole():
    network = torch_network("two inputs").eval()
    whole = Then(lambda batch: network(batch["series"], batch["ids"]), nn.Identity())
    for model in (network, whole, lambda ids, series: network(series, ids)):
        result = explain(model, "two inputs", torch.tensor, ["series", "ids"])
        check(result, own_call(network), "two inputs")
    assert result.players[3:] == ("series[3]", "ids[0]", "ids[1]")


def test_ids_stay_integers_under_the_mean_rule():
    network, ids = torch_network("two inputs"), np.array([[1, 8], [1, 2], [7, 2]])
    rows, options = (SERIES[:1], IDS[:1]), {"groups": ap.Along(1), "absence": "mean"}
    result = ap.explain(network, rows, background=(SERIES[3:], ids), **options)
    typical = [SERIES[3:].mean(0)[None], np.array([[1, 2]])]
    assert_enumerated(result, own_call(network), rows, typical, GAMES["two inputs"][2])


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_table_of_ids_is_never_averaged_and_one_row_may_be_squeezed(convert):
    network, ids = Then(torch_network("two inputs").shops, lambda z: z.prod(1).squeeze()), IDS[:1]
    background = convert(np.array([[1, 8], [1, 2], [7, 2]]))
    result = ap.explain(network, convert(ids), background=background, absence="mean")
    assert_enumerated(result, own_call(network), [ids], [np.array([[1, 2]])], [np.arange(2)])


def test_one_of_several_outputs_is_picked_though_another_has_no_rows():
    network = torch_network("recurrent").cells  # returns (outputs, (state, memory))
    result = explain(network, "attention", target=(0, -1))
    check(result, own_call(Then(network, lambda out: out[0][:, -1])), "attention")
    assert result.outputs == tuple(f"[0, 3, {unit}]" for unit in range(4))
    with pytest.raises(ap.ModelError, match=r"first axis of rows. Pick one .* target=0"):
        explain(network, "attention")


@pytest.mark.parametrize(
    ("last", "is_sigmoid"),
    [
        (nn.Sigmoid(), True),
        (lambda z: z.sigmoid().view(-1, 3, 1), True),
        (nn.Softmax(1), False),
        (lambda z: {"p": torch.log_softmax(z, dim=-1)}, False),
        (nn.Identity(), False),
    ],
)
def test_a_final_activation_gives_log_odds_that_do_not_saturate(last, is_sigmoid):
    network = torch_network("convolutional")
    network[-1].weight.data *= 100
    logits, model = own_call(network), Then(network, last)
    assert np.ptp(logits(IMAGES), axis=1).max() > 25  # past float32's nearest to 1
    odds = explain(model, "convolutional", scale="log-odds")
    expected = logits if is_sigmoid else lambda x: against_the_rest(logits(x))
    check(odds, expected, "convolutional", atol=1e-4)
    chances = explain(model, "convolutional", scale="probability")
    check(chances, lambda x: expit(expected(x)), "convolutional", atol=1e-5)
    assert ("link=softmax" in chances.statement()) == isinstance(last, nn.Identity)


def test_logits_are_known_by_their_layer_and_probabilities_by_their_range():
    network = torch_network("attention")
    network[-1].weight.data *= 0.1
    network[-1].bias.data[:] = 0.5  # so that the logits look like probabilities
    call = own_call(network)
    check(explain(network, "attention", scale="probability"), lambda x: expit(call(x)), "attention")
    clipped = Then(network, nn.Hardtanh(0, 1, inplace=True))
    check(explain(clipped, "attention", scale="probability"), call, "attention")


@pytest.mark.parametrize("last", [torch.relu, lambda z: (z + z.relu()) / 2])
def test_logits_are_followed_through_a_relu_or_a_mean(last):
    network = torch_network("convolutional")
    network[-1].weight.data *= 0.3
    network[-1].bias.data[:] = 0.5
    call = own_call(network)
    assert 0 < call(IMAGES).min() < call(IMAGES).max() < 1
    result = explain(Then(network, last), "convolutional", scale="probability")
    check(result, lambda x: softmax(call(x), axis=1), "convolutional")


def test_a_softmax_that_cannot_be_seen_does_not_saturate():
    network = torch_network("convolutional")
    network[-1].weight.data *= 50
    model = Then(network, lambda z: (z - z.logsumexp(1, keepdim=True)).exp())
    result, logits = explain(model, "convolutional", scale="log-odds"), own_call(network)
    check(result, lambda x: against_the_rest(logits(x)), "convolutional", atol=1e-4)


def test_what_a_module_caches_for_evaluation_is_dropped_again():
    class Caching(Then):  # as timm's LeViT does
        def train(self, mode=True):
            self.cache = None if mode else "weights"
            return super().train(mode)

    network = torch_network("convolutional")
    model = Caching(network, lambda z: z * len(model.cache)).train()
    network[1].eval()
    modes = [module.training for module in model.modules()]
    result = explain(model, "convolutional")
    check(result, lambda x: 7 * own_call(network)(x), "convolutional", atol=1e-5)
    assert model.cache is None and [module.training for module in model.modules()] == modes


def test_a_classifier_has_the_log_loss():
    network = torch_network("convolutional")
    result = explain(Then(network, nn.Softmax(1)), "convolutional", scale="loss", y=[2, 2])
    check(result, lambda x: -log_softmax(own_call(network)(x), axis=1)[:, 2], "convolutional")
    with pytest.raises(ap.InputError, match="end the network with a softmax"):
        explain(network, "convolutional", scale="loss", y=[2, 2])


@pytest.mark.parametrize("ending", ["sigmoid", "softmax", "layer", "heads"])
def test_the_last_keras_layer_is_understood(keras, ending):
    layers, large = keras.layers, keras.initializers.RandomNormal(stddev=9, seed=0)
    activation = ending if ending in ("sigmoid", "softmax") else None
    body = [layers.Flatten(), layers.Dense(3, activation, kernel_initializer=large)]
    model = keras.Sequential([keras.Input((4, 2)), *body, *[layers.Softmax()] * (not activation)])
    options = {}
    if ending == "heads":
        series = keras.Input((4, 2))
        logits = body[1](body[0](series))
        model = keras.Model(series, {"score": logits, "class": layers.Softmax()(logits)})
        options = {"target": "class"}
    kernel = body[1].get_weights()[0].astype(float)

    def odds(x):
        logits = x.reshape(len(x), -1) @ kernel
        return logits if ending == "sigmoid" else against_the_rest(logits)

    check(explain(model, "attention", scale="log-odds", **options), odds, "attention", atol=1e-4)
    result = explain(model, "attention", scale="probability", **options)
    check(result, lambda x: expit(odds(x)), "attention", atol=1e-5)


def test_threads_that_share_a_network_put_its_mode_back():
    network = torch_network("convolutional")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: explain(network, "convolutional").values, range(6)))
    assert all(m.training for m in network.modules()) and np.ptp(results, axis=0).max() < 1e-6


def test_an_explainer_of_half_precision_tensors_is_pickled():
    network, images = torch_network("convolutional"), torch.tensor(IMAGES).bfloat16()
    explainer = ap.Explainer(network, background=images[2:], groups=ap.Blocks((2, 2)))
    result = pickle.loads(pickle.dumps(explainer))(images[0])  # one image, with no axis of rows
    given = images.float().numpy()
    assert_enumerated(result, own_call(network), [given[:1]], [given[2:]], [PATCHES])


@pytest.mark.parametrize("is_jitted", [False, True])
def test_a_jax_function_is_compiled_for_few_sizes_of_batch(is_jitted):
    jax = pytest.importorskip("jax")
    weights, sizes = normal(8, 3), set()

    def logits(x):
        sizes.add(len(x))
        return 3 * jax.numpy.tanh(x.reshape(len(x), -1) @ weights)

    model, convert = (jax.jit(logits), np.asarray) if is_jitted else (logits, jax.numpy.asarray)
    result = explain(model, "recurrent", convert, scale="probability")
    assert len([size for size in sizes if size & (size - 1)]) <= 1
    check(result, lambda x: softmax(np.array(logits(x)), axis=1), "recurrent")


@pytest.mark.parametrize("rows", [3, "any"])
def test_an_onnx_session_of_two_inputs(rows):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    count = "N" if rows == "any" else rows
    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 13]>
        net (float[{count}, 4, 2] series, int64[{count}, 2] ids) => (float[{count}, 2] y) {{
            top = ReduceMax <axes = [1], keepdims = 0> (series)
            numbers = Cast <to = 1> (ids)
            y = Mul(top, numbers)
        }}""")
    session = runtime.InferenceSession(graph.SerializeToString())
    for keys in (None, ["series", "ids"]):
        result = explain(session, "two inputs", keys=keys)
        check(result, lambda series, ids: series.max(1) * ids, "two inputs", atol=1e-5)
    sent = pickle.dumps(ap.Explainer(session, background=(SERIES[2:], IDS[2:]), groups=ap.Along(1)))
    np.testing.assert_allclose(pickle.loads(sent)((SERIES[:2], IDS[:2])).values, result.values)

import pickle

import numpy as np
import pytest
from inference_server import JSON_LENGTH, Reply, X, ask, linear, load, tensor, with_output

import bench
from bench.plugin.registry import parameters
from bench.system.loader_calls import loader_of
from bench_plugins.loaders import REMOTE, register_loaders

IMAGES = np.random.default_rng(2).random((2, 3, 4, 5), np.float32)


@pytest.mark.parametrize(
    ("pasted", "path", "row"),
    [
        ("/v2/models/net", "/v2/models/net", "net"),
        ("/v2/models/net/", "/v2/models/net", "net"),
        ("//v2/models/net/infer", "/v2/models/net", "net"),
        ("/v2/models/net/ready", "/v2/models/net", "net"),
        ("/v2/models/net/versions/3/infer/", "/v2/models/net/versions/3", "net-3"),
        ("/team/a/v2/models/net/infer", "/team/a/v2/models/net", "net"),
    ],
)
def test_a_url_is_read_as_it_is_pasted(server, pasted, path, row):
    loaded = load(f"HTTP://127.0.0.1:{server.port}{pasted}")
    np.testing.assert_array_equal(ask(loaded)["scores"], linear(X))
    assert (server.paths[0], server.paths[-1], loaded.name) == (path, f"{path}/infer", row)
    assert loaded.digest == load(f"http://127.0.0.1:{server.port}{path}").digest


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://127.0.0.1:{}", "names no model.*/v2/models/NAME"),
        ("http://127.0.0.1:{}/v2/models/", "names no model"),
        ("http://127.0.0.1:{}/files/net.onnx", "Download a model's file first"),
        ("http://127.0.0.1:{}/v1/models/net:predict", "v1 protocol.* /v2/models/net\\."),
        ("127.0.0.1:{}/v2/models/net", "cannot be read. Give http"),
        ("grpc://127.0.0.1:{}", "port for HTTP"),
        ("http://127.0.0.1:{}x/v2/models/net", "cannot be read"),
    ],
)
def test_another_url_is_told_the_right_form(server, url, message):
    assert loader_of(url.format(server.port), register_loaders()) is REMOTE
    with pytest.raises(bench.BenchError, match=message):
        load(url.format(server.port))
    assert not server.paths


def test_a_file_in_a_folder_named_like_a_url_is_no_url():
    assert not any(map(REMOTE.accepts, ["store/v2/models/net.onnx", "http.py:build", None]))


def test_a_request_is_as_the_specification_has_it(server):
    ask(load(server.url), X[:2])
    (request,) = server.requests
    assert isinstance(request.pop("id"), str)
    given = tensor("x", "FP32", 2, 6) | {"data": X[:2].ravel().tolist()}
    assert request == {"inputs": [given], "outputs": [{"name": "scores"}]}
    assert server.headers[-1]["Content-Type"] == "application/json"


@pytest.mark.parametrize(
    ("declared", "sizes", "sent", "channels"),
    [
        ((-1, 3, 4, 5), (1, 64), IMAGES, None),
        ((-1, 3, -1, -1), (1, 64), IMAGES, None),
        ((2, 3, 4, 5), (2, 2), IMAGES, None),
        ((-1, 60), (1, 64), IMAGES.reshape(2, 60), None),
        ((-1, 4, 5, 3), (1, 64), IMAGES.transpose(0, 2, 3, 1), "first"),
        ((1, 3, 4, 5), (1, 1), IMAGES[:1], None),
        ((3, 4, 5), (1, 1), IMAGES[0], None),
        ((60,), (1, 1), IMAGES[0].ravel(), None),
        ((-1, -1, 3), (1, 1), IMAGES[0].transpose(1, 2, 0), "first"),
    ],
)
def test_inputs_are_sent_in_the_declared_shape(serve, declared, sizes, sent, channels):
    count = min(2, sizes[1])
    scores = np.ones((count, 3) if sent.size == 120 or len(sent) == 1 else 3, np.float32)
    server = serve([tensor("x", "FP32", *declared)], model=lambda x: {"scores": scores})
    loaded = load(server.url, (3, 4, 5))
    assert ask(loaded, IMAGES[:count])["scores"].shape == (count, 3)
    np.testing.assert_array_equal(server.batches[0], sent, strict=True)
    assert (loaded.judged.batch_sizes, loaded.signature.channels) == (sizes, channels)


@pytest.mark.parametrize(
    ("datatype", "dtype"),
    [("FP16", "float16"), ("FP64", "float64"), ("UINT8", "uint8"), ("INT64", "int64")],
)
def test_inputs_are_sent_in_the_declared_type(serve, datatype, dtype):
    server = serve([tensor("x", datatype, -1, 6)])
    loaded, x = load(server.url), X if datatype.startswith("FP") else (X * 255).round()
    ask(loaded, x)
    assert loaded.signature.dtype == dtype
    np.testing.assert_array_equal(server.batches[0], x.astype(dtype), strict=True)


def test_an_input_beyond_an_integer_type_does_not_wrap_around(serve):
    server = serve([tensor("x", "UINT8", -1, 6)])
    ask(load(server.url), np.float32([[-1, 0, 0.6, 254.4, 255, 256]]))
    assert server.batches[0].tolist() == [[0, 0, 1, 254, 255, 255]]


def test_a_missing_value_is_refused_and_not_sent(server):
    with pytest.raises(bench.Refused, match="NaN"):
        ask(load(server.url), X * np.nan)
    assert not server.requests


def test_half_precision_is_binary_for_a_server_that_has_the_extension(serve):
    server = serve([tensor("x", "FP16", -1, 6)], [])
    server.pages["/v2"] = Reply(200, {"name": "triton", "extensions": ["binary_tensor_data"]})
    head = (
        b'{"outputs":[{"name":"word","datatype":"BYTES","shape":[1],"parameters":'
        b'{"binary_data_size":7}},{"name":"scores","datatype":"FP16","shape":[1,2],"parameters":'
        b'{"binary_data_size":4}}]}'
    )
    body = head + b"\x03\0\0\0cat" + b"\x00\x3c\x00\xc0"
    server.faults[0] = lambda _: Reply(200, body, {JSON_LENGTH: len(head)})
    server.faults[1] = lambda _: Reply(200, body[:-1], {JSON_LENGTH: len(head)})
    loaded = load(server.url)
    answer = ask(loaded, X[:1])
    assert (answer["word"].tolist(), answer["scores"].tolist()) == (["cat"], [[1, -2]])
    assert server.requests[0]["inputs"][0]["parameters"] == {"binary_data_size": 12}
    np.testing.assert_array_equal(server.batches[0], X[:1].astype(np.float16))
    with pytest.raises(bench.BenchError, match="'scores' is cut short"):
        ask(loaded, X[:1])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([tensor("text", "BYTES", -1)], "'text' is BYTES.*Text is not supported"),
        ([tensor("ids", "INT64", -1, 6), tensor("mask", "INT64", -1, 6)], r"several.*\(ids, mask"),
        ([tensor("x", "BF16", -1, 6)], "type BF16"),
        ([tensor("x", "FP32", -1, 7)], r"shape \[-1, 7\].* is 6\."),
        ([{"name": "x"}], r"metadata .* is malformed \(inputs.0.datatype: field required"),
    ],
)
def test_an_input_that_cannot_be_sent_is_refused_by_name(serve, inputs, message):
    server = serve(inputs)
    with pytest.raises(bench.BenchError, match=message):
        load(server.url)
    assert not server.requests


def test_rows_of_features_are_not_taken_for_one_image(serve):
    with pytest.raises(bench.BenchError, match="takes the shape"):
        load(serve([tensor("x", "FP32", -1, 8)]).url, (8, 8))


def test_without_metadata_the_data_is_sent_as_it_is_and_a_note_says_so(serve):
    server = serve([], [])
    loaded = load(server.url)
    np.testing.assert_array_equal(ask(loaded)["scores"], linear(X))
    assert "outputs" not in server.requests[0]
    assert "'input-0' as FP32 [-1, 6]" in loaded.notes[0] and "remote.outputs" in loaded.notes[1]
    ask(load(server.url, input="rows", datatype="fp64", shape="-1,2,3", outputs="scores"))
    assert server.requests[1]["inputs"][0].items() >= tensor("rows", "FP64", 12, 2, 3).items()


def test_a_batch_is_within_the_setting_and_tritons_limit(serve):
    server = serve()
    assert load(server.url, batch_size=500).judged.batch_sizes == (1, 500)
    server.pages["/v2"] = Reply(200, {"extensions": ["model_configuration"]})
    server.pages["/v2/models/net/config"] = Reply(200, {"max_batch_size": 8})
    sizes = [load(server.url, batch_size=size).judged.batch_sizes for size in (None, 5, 500)]
    assert sizes == [(1, 8), (1, 5), (1, 8)]
    large = serve([tensor("x", "FP32", -1, 3, 224, 224)])
    assert load(large.url, (3, 224, 224)).judged.batch_sizes == (1, 1)
    with pytest.raises(bench.BenchError, match="exactly 4 inputs"):
        load(serve([tensor("x", "FP32", 4, 6)]).url, batch_size=2)


def test_outputs_are_found_by_name_whether_flat_or_nested(serve):
    made = {"word": np.array(["a", "b"]), "scores": linear(X[:2]), "index": np.array([2, 0])}
    server = serve(outputs=[], model=lambda x: made)

    def turned_and_nested(message):
        nested = [one | {"data": made[one["name"]].tolist()} for one in message["outputs"]]
        return {"outputs": nested[::-1]}

    server.faults[1] = turned_and_nested
    loaded = load(server.url)
    for answer in ask(loaded, X[:2]), ask(loaded, X[:2]):
        assert list(answer) == ["index", "scores", "word"]
        for name, values in made.items():
            np.testing.assert_array_equal(answer[name], values, strict=True)
    assert list(ask(load(server.url, outputs="word, index"), X[:2])) == ["word", "index"]
    assert server.requests[-1]["outputs"] == [{"name": "word"}, {"name": "index"}]


def test_tritons_classifications_become_scores_and_classes(serve):
    top = np.array([["3.300000:1:a:b", "-2.5e-01:0"]])
    answer = ask(load(serve(model=lambda x: {"scores": top}).url), X[:1])
    assert answer == [[(1, 3.3), (0, -0.25)]]
    times = np.array([["12:30"]])
    assert ask(load(serve(model=lambda x: {"scores": times}).url), X[:1]) == {"scores": times}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (with_output(shape=[1, 3], data=[1, 2, 3]), r"sent 2 inputs.*shape \[1, 3\]"),
        (with_output(shape=[3, 2]), r"sent 2 inputs.*shape \[3, 2\]"),
        (with_output(shape=[6]), r"sent 2 inputs.*shape \[6\]"),
        (with_output(shape=[-2, -3]), "6 values for the shape"),
        (with_output(data=[1, 2, 3, 4, 5]), r"5 values for the shape \[2, 3\]"),
        (with_output(data=[[1, 2], [3, 4], [5, 6]]), "3 × 2 values for the shape"),
        (with_output(data=[[1, 2], [3, 4, 5, 6]]), "rows of different lengths"),
        (with_output(data=[1, 2, 3, 4, 5, float("nan")]), "NaN"),
        (with_output(data=[1, 2, 3, 4, 5, None]), "null"),
        (with_output(data=[1, 2, 3, 4, 5, "6"]), "not of its type FP32"),
        (with_output(data=[1, 2, 3, 4, 5, 1e300]), "not of its type FP32"),
        (with_output(datatype="INT64"), "not of its type INT64"),
        (with_output(datatype="UINT8", data=[300] * 6), "not of its type UINT8"),
        (with_output(datatype="FP8"), "type FP8"),
        (with_output(data=None), "no data"),
        (with_output(name="other"), "lacks the output 'scores', and has other"),
        (lambda message: message | {"outputs": message["outputs"] * 2}, "comes twice"),
        (lambda message: message | {"outputs": []}, "no outputs"),
        (lambda message: message | {"id": "7"}, "id of another request"),
        (lambda message: {"predictions": [0, 1]}, "outputs: field required"),
        (lambda message: b"<html><h1>Log in</h1></html>", r"not JSON: Log in\)"),
        (lambda message: b"[" * 100_000, "not JSON"),
        (lambda message: Reply(200, b"abc", {"Content-Encoding": "gzip"}), "cannot be read"),
    ],
)
def test_a_faulty_reply_is_an_error_that_counts_as_sent(server, fault, message):
    server.faults[0] = fault
    with pytest.raises(bench.BenchError, match=message) as caught:
        ask(load(server.url), X[:2])
    assert not isinstance(caught.value, bench.Refused)
    assert len(server.requests) == 1 and len(str(caught.value)) < 400


def test_no_damage_to_a_reply_gives_another_exception_or_another_shape(server):
    loaded, random = load(server.url), np.random.default_rng(0)
    whole = (
        b'{"outputs":[{"name":"scores","datatype":"FP32","shape":[2,3],"data":[[1,2,3],[4,5,6]]}]}'
    )
    errors = 0
    for number in range(150):
        at, cut = random.integers(len(whole)), random.integers(3)
        body = (
            whole[:at] + random.choice([*"[]{},-09", "", "[]", "{},"]).encode() + whole[at + cut :]
        )
        server.faults[number] = Reply(200, body)
        try:
            assert ask(loaded, X[:2])["scores"].shape == (2, 3)
        except bench.BenchError:
            errors += 1
    assert 100 < errors < 150


def test_answers_from_two_versions_of_the_model_are_not_mixed(server):
    server.fault_from = 0, lambda message: message | {"model_version": "1"}
    server.faults[1] = lambda message: message | {"model_version": "2"}
    loaded = load(server.url)
    ask(loaded)
    with pytest.raises(bench.BenchError, match="version 2 of the model in place of 1"):
        ask(loaded)
    with pytest.raises(bench.BenchError, match="version 1 of the model in place of 3"):
        ask(load(f"{server.url}/versions/3"))


def test_the_identity_has_the_metadata_and_nothing_of_the_transport(server):
    transport = {"timeout": 5, "patience": 1, "rate": 1000, "batch_size": 2}
    first, pinned = load(server.url).digest, load(f"{server.url}/versions/1").digest
    assert load(server.url, **transport).digest == first != pinned
    assert parameters(REMOTE, {"remote": transport}).model_dump() == REMOTE.params().model_dump()
    server.metadata["versions"] = ["1", "2"]
    assert load(server.url).digest != first
    assert load(f"{server.url}/versions/1").digest == pinned


def test_the_model_can_be_sent_to_a_worker_after_it_has_answered(server):
    loaded = load(server.url)
    np.testing.assert_array_equal(
        ask(loaded)["scores"], ask(pickle.loads(pickle.dumps(loaded)))["scores"]
    )

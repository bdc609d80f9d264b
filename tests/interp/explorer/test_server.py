import socket

import numpy as np
import pytest
import torch

import interp
import probes
from benchmarks.modules import HandWritten
from interp.explorer.sequences import read_sequence, write_sequence
from interp.explorer.server import MAX_REQUEST_BYTES, listen, make_app
from tests.known import counted

TOKENS = [0, 1, 2, 2] * 10
TEXT = " ".join(map(str, TOKENS))


@pytest.fixture(scope="module")
def client(bundled):
    return make_app(bundled).test_client()


def laws(client, **asked):
    answer = client.post("/observe", json={"text": TEXT, "step": 1000} | asked).json
    return {each["name"]: np.array(each["laws"]) for each in answer["predictors"]}


def test_a_hidden_chains_bayes_law_is_given_for_typed_tokens():
    run = interp.load("bundled:mess3")
    found = laws(make_app(run).test_client(), text="0 0 2 1", step=run.steps[-1])
    np.testing.assert_allclose(found["Bayes"], run.source.bayes_law([0, 0, 2, 1])[0], atol=1e-3)
    np.testing.assert_allclose(found["model"], found["Bayes"], atol=0.05)


def test_the_laws_are_the_models_and_the_strategies_own(client, bundled):
    found, batch = laws(client), probes.Batch.from_tokens(TOKENS)
    own = probes.Adapter(bundled.model()).log_probs(batch.tokens).exp()[0]
    np.testing.assert_allclose(found["model"], own, atol=1e-3)
    np.testing.assert_allclose(found["bigram"], counted(batch.tokens, 3, 1)[0], atol=1e-3)
    np.testing.assert_allclose(laws(client, step=0)["model"], 1 / 3, atol=0.1)


def test_a_cut_changes_the_law_for_one_request(client):
    whole, cut = laws(client), laws(client, cut=["head 1.0"])
    assert np.abs(cut["model"] - whole["model"]).max() > 0.3
    assert (cut["uncut model"] == whole["model"]).all()
    assert (laws(client)["model"] == whole["model"]).all()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"text": "0 1 x"}, "Token 3, 'x', is not a state"),
        ({"text": " "}, "Type a sequence"),
        ({"text": "0" * 101}, "the limit is 100"),
        ({"step": 7777}, "the nearest is 1000"),
        ({"cut": ["head 9.0"]}, "There is no head 9.0"),
        ({"cut": ["attention 0"]}, "but not attention 0"),
        ({"text": 5}, "text"),
    ],
)
def test_a_bad_request_gets_a_message(asked, message, client):
    assert message in client.post("/observe", json={"text": TEXT, "step": 0} | asked).json["error"]


def test_one_token_is_a_sequence(client):
    assert laws(client, text="2", cut=["skip 0"])["model"].shape == (1, 3)


def test_only_this_machines_names_are_answered(client):
    assert client.get("/", headers={"Host": "127.0.0.1:8765"}).status_code == 200
    for host in ("example.invalid", "127.0.0.1.example.invalid:8765"):
        assert client.get("/", headers={"Host": host}).status_code == 400
        assert client.post("/sample", json={}, headers={"Host": host}).status_code == 400


def test_large_requests_forms_and_paths_are_refused(client):
    large = client.post("/observe", json={"text": "0" * MAX_REQUEST_BYTES, "step": 0})
    assert (large.status_code, "over the limit" in large.json["error"]) == (413, True)
    assert client.post("/observe", data="{}").status_code == 415
    for path in ("/static/server.py", "/templates/explorer.js", "/../run.json"):
        assert client.get(path).status_code == 404


def test_it_listens_on_loopback_and_names_a_port_in_use(tiny_run):
    server = listen(tiny_run, 0)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    server.server_close()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(probes.InputError, match="--port"),
    ):
        listen(tiny_run, taken.getsockname()[1])


def test_a_model_without_heads_has_laws(tmp_path):
    interp.Recorder(tmp_path, "iid").save(interp.build_model(2, 8, heads=0), 0)
    assert "uniform" in laws(make_app(interp.load(tmp_path)).test_client(), text="01", step=0)


@pytest.mark.parametrize(
    "labels", [("1", "11", "0"), ("a b", "a", "b"), (" ", ",", "x"), ("(", ".*", "=")]
)
def test_a_written_sequence_reads_back(labels):
    tokens = [0, 0, 1, 2, 1, 1, 0, 2]
    assert read_sequence(write_sequence(tokens, labels), labels, 99) == tokens


@pytest.mark.parametrize(("text", "states"), [("0 10 12", 3), ("0 1 12", 12), ("0110", 12)])
def test_digits_that_may_be_one_number_are_refused(text, states):
    with pytest.raises(probes.InputError, match="put a space between them"):
        read_sequence(text, tuple(map(str, range(states))), 99)


@pytest.mark.parametrize(
    ("source", "tokens", "position"),
    [
        ("binary:p=1,q=0.5", [1, 1, 0, 1, 0, 0, 0], 5),
        ("binary:p=1,q=0.5", [1, 1, 0, 1, 0], None),
        ("hmm:transition=[[0,1],[1,0]],emission=[[1,0],[0,1]],start=[1,0]", [1, 0], 0),
        ("hmm:transition=[[0,1],[1,0]],emission=[[1,0],[0,1]],start=[1,0]", [0, 1, 1], 2),
        ("repeat:states=3,shortest=2,longest=2", [0, 1, 0, 2], 3),
        ("dirichlet:states=2,alpha=0.01", [0] * 50 + [1], None),
    ],
)
def test_the_first_token_that_the_source_cannot_give_is_found(source, tokens, position):
    assert interp.source(source).first_impossible(np.array([tokens])) == position


def test_every_query_is_in_its_window_with_context_before_it(client):
    for query in range(0, 100, 3):
        asked = {"text": "0 1 " * 50, "step": 0, "query": query}
        window = client.post("/observe", json=asked).json["window"]
        assert min(query, 32) <= query - window["start"] < len(window["tokens"])


def test_a_deeply_nested_request_gets_a_message(client):
    body = '{"text": ' + "[" * 5000 + "]" * 5000 + "}"
    answer = client.post("/observe", data=body, content_type="application/json")
    assert (answer.status_code, answer.json) == (
        400,
        {"error": "The request is nested too deeply."},
    )


@pytest.mark.parametrize("text", ["[0, 1, 2]", "tensor([0, 1, 2])", "('0', '1', '2')", "012"])
def test_a_pasted_list_reads(text):
    assert read_sequence(text, ("0", "1", "2"), 99) == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "labels", "named"),
    [
        ("sunny rain", ("sun", "rain"), "Token 1, 'sunny'"),
        ("['rain', 'sunny']", ("sun", "rain"), "Token 2, 'sunny'"),
        ("ACCXA", ("A", "C"), "Token 4, 'X'"),
    ],
)
def test_the_word_at_fault_is_named(text, labels, named):
    with pytest.raises(probes.InputError, match=named):
        read_sequence(text, labels, 99)


@pytest.mark.parametrize(
    ("name", "source", "own"),
    [
        ("skip", "binary:p=0.9,q=0.9", "trained kernel"),
        ("skip", "dirichlet:states=2", "kernel"),
        ("mess3", "dirichlet:states=3", "trained bayes"),
    ],
)
def test_the_models_own_strategies_compete_on_another_source(name, source, own):
    run = interp.load(f"bundled:{name}", source=source)
    client = make_app(run).test_client()
    found = laws(client, text="0 0 1 0 1 1 1 0", step=run.steps[-1])
    np.testing.assert_allclose(found["model"], found[own], atol=0.05)
    assert "The model was trained on" in client.get("/").text


@pytest.mark.slow
def test_the_verdict_is_judged_with_the_training_source():
    client = make_app(interp.load("bundled:mess3", source="dirichlet:states=3")).test_client()
    verdict = client.post("/verdict", json={"step": 8000}).json["verdict"]
    assert verdict.startswith("inference: it follows bayes")
    assert "the nearest is 8000" in client.post("/verdict", json={"step": 9000}).json["error"]


def _explorer_of(make, source, folder):
    torch.save(make().state_dict(), folder / "model_5.pt")
    run = interp.load(folder / "model_5.pt", model=make, source=source, length=16)
    return make_app(run).test_client()


@pytest.mark.slow
def test_a_hand_written_model_is_cut_as_its_twin_is(bundled, tmp_path):
    hooked = bundled.model()
    own = _explorer_of(lambda: HandWritten(hooked), bundled.source, tmp_path)
    twin = _explorer_of(bundled.model, bundled.source, tmp_path)
    asked = {"text": "0 1 2 0 1", "step": 5, "cut": ["head 1.0", "skip 0"]}
    expected = laws(twin, **asked)
    for name in ("model", "uncut model"):
        np.testing.assert_allclose(laws(own, **asked)[name], expected[name], atol=1e-4)
    assert own.post("/observe", json=asked).json["heads"] == ["0.0", "1.0"]


@pytest.mark.slow
def test_a_model_without_attention_shows_its_laws_and_says_why_no_heads(tmp_path):
    def make():
        return torch.nn.Sequential(torch.nn.Embedding(3, 4), torch.nn.Linear(4, 3))

    client = _explorer_of(make, "dirichlet:states=3", tmp_path)
    assert "no matrix product averages over earlier positions" in client.get("/").text
    assert laws(client, text="0 1", step=5)["model"].shape == (2, 3)
    refusal = client.post("/observe", json={"text": "0", "step": 5, "cut": ["head 0.0"]}).json
    assert "no attention" in refusal["error"]


@pytest.mark.slow
def test_a_recurrent_models_belief_is_decoded_from_the_first_token_on(tmp_path):
    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.out = torch.nn.Embedding(3, 8), torch.nn.Linear(16, 3)
            self.gru = torch.nn.GRU(8, 16, batch_first=True)

        def forward(self, tokens):
            return self.out(self.gru(self.embed(tokens))[0])

    torch.manual_seed(0)
    client = _explorer_of(Recurrent, "mess3", tmp_path)
    for text in ("2", "2 0 1"):
        rows = client.post("/observe", json={"text": text, "step": 5}).json["beliefs"]["rows"]
        np.testing.assert_allclose(rows["decoded"], rows["true"], atol=0.25)

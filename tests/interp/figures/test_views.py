from bisect import bisect_left

import numpy as np
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output

import interp
import probes
from interp.analysis.history import key_steps
from interp.figures.attention_data import windows_in
from interp.figures.images import to_svg
from interp.figures.labels import short_labels
from interp.figures.notebook import register_displays
from interp.figures.style import colour_of
from probes.core import counter_name
from tests.known import matching


@pytest.mark.slow
@pytest.mark.parametrize(("name", "magic"), [("a.pdf", b"%PDF"), ("a.png", b"\x89PNG")])
def test_a_phase_plot_saves_without_a_browser(name, magic, tiny_run, tmp_path):
    interp.plot(interp.timeline(tiny_run)).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_results_draw_themselves_offline(bundled, batch):
    InteractiveShell.instance()
    register_displays()
    with capture_output() as shown:
        display(probes.strategy(bundled.model(), batch[:8], by_position=True))
        display(interp.attention(bundled.model(), batch[:1, :8]))
    figure, numbers, view = (output.data for output in shown.outputs)
    assert set(figure) == {"text/plain", "image/png"}
    assert "<table" in numbers["text/html"]
    assert {"text/html", "image/png"} <= set(view)


@pytest.mark.slow
def test_the_slider_has_the_checkpoints_around_each_transition(bundled, batch):
    timeline = interp.timeline(bundled, batch[:32])
    steps = key_steps(timeline)
    assert (len(steps), steps[0], steps[-1]) == (12, 0, 1000)
    for transition in timeline.transitions:
        after = bisect_left(bundled.steps, transition.step)
        assert {*bundled.steps[after - 1 : after + 1]} <= {*steps}


def test_the_marked_matches_are_the_true_ones():
    tokens = torch.randint(2, (1, 80), generator=torch.Generator().manual_seed(0))
    truth = matching(tokens, [1, 2])[0].tril().bool()
    for window in windows_in(probes.Batch.from_tokens(tokens, order=2)):
        span = window.as_json(None)
        before, after = np.array(span["before"]), np.array(span["after"])[:, None]
        place = slice(span["start"], span["start"] + 64)
        assert (np.tril((before == after) & (after != "-1")) == truth[place, place].numpy()).all()
        assert (window.matches == truth[place, place].numpy()).all()
        assert span["earlierMatches"] == truth[place, : span["start"]].sum(1).tolist()


def test_uniform_attention_is_pale():
    window = windows_in(probes.Batch.from_tokens([0, 1] * 50))[0]
    uniform = torch.ones(100, 100).tril() / torch.arange(1, 101)[:, None]
    assert window.shades(uniform[None, 36:, 36:]).max() == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("labels", "short"),
    [
        (["weather_state_sunny", "weather_state_rainy", "fog"], ["…sunny", "…rainy", "fog"]),
        (["a" * 9 + "X" + "a" * 9, "a" * 19], ["0:aaaaaa…aaaaaa", "1:aaaaaa…aaaaaa"]),
        ([" ", "b"], ["␣", "b"]),
    ],
)
def test_long_labels_stay_distinct(labels, short):
    assert short_labels(labels) == short


def test_compare_shares_one_batch(bundled, tiny_run):
    result = interp.compare({"start": bundled.model(0), "end": bundled})
    closest = result.to_frame().query("closest").set_index("model")["strategy"]
    assert closest.to_dict() == {"start": "uniform", "end": "bigram"}
    assert ">start<" in to_svg(interp.plot(result))
    with pytest.raises(probes.InputError, match="different sources"):
        interp.compare({"a": bundled, "b": tiny_run})


def test_an_empty_circuit_is_drawn_as_the_residual_stream_alone(bundled, batch):
    found = probes.circuit(bundled.model(0), batch[:16, :16])
    assert not (found.heads or found.mlps)
    assert ">residual stream<" in to_svg(interp.plot(found))


def test_no_two_strategies_share_a_colour_up_to_order_12():
    names = ["uniform", "stationary", "kernel", *map(counter_name, range(13))]
    assert len(set(map(colour_of, names))) == len(names)

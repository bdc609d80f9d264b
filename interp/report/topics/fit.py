"""What the model was probed on, and whether it predicts that at all. Every report has this."""

from typing import Any

from interp.analysis import Analysis, behaviour
from interp.report.formats import nats
from interp.report.topic import Answer, Topic
from interp.runs import source_name
from probes import Batch, Estimate
from probes.core import MIN_LOSS_GAIN, window

_UNTRAINED = "It may be untrained, or its training may have diverged."


def is_worse_than_constant(analysis: Analysis) -> bool:
    """Whether the model's loss is clearly above that of the best constant prediction."""
    gain = analysis[behaviour.loss_gain]
    return gain.value <= -MIN_LOSS_GAIN and gain.high < 0


def _answer(analysis: Analysis) -> Answer:
    if not is_worse_than_constant(analysis):
        return Answer([])
    gain = analysis[behaviour.loss_gain]
    excess = Estimate(-gain.value, -gain.high, -gain.low)
    headline = f"No: its loss is {nats(excess)} nats worse than a constant guess."
    doubt = "The other answers describe a model that fails on this source."
    return Answer([headline, *_likely_causes(analysis), _UNTRAINED], [doubt])


def _likely_causes(analysis: Analysis) -> list[str]:
    if analysis.is_on_new_source:
        return ["The likely cause is that it was trained on another source."]
    run = analysis.run
    length = analysis.batch.length
    too_long = f"It may have been trained on fewer than {length} tokens (--length)."
    if run is not None and run.config["training"] and analysis.has_runs_source:
        return [too_long] if length > run.length else []
    causes = [
        "It may have been trained on another source (--source).",
        "Its tokens may stand for other states, or it may need a BOS token (--tokens, --bos).",
        too_long,
    ]
    if run is None:
        return [*causes, "It may predict the current token, and not the next one."]
    return [*causes, "A setting, such as the head count, may not be the trained one (--config)."]


def _batch(analysis: Analysis) -> dict[str, Any]:
    batch = analysis.batch
    return {
        "source": "Batch" if isinstance(analysis.source, Batch) else source_name(analysis.source),
        "labels": batch.labels,
        "sequences": len(batch),
        "length": batch.length,
        "first_scored_position": window(batch.length).start,
    }


TOPIC = Topic(
    name="fit",
    needs=[behaviour.loss_gain],
    question="Does this model predict the source?",
    answer=_answer,
    findings={
        "step": lambda analysis: analysis.steps[-1] if analysis.has_steps else None,
        "commit": lambda analysis: analysis.run.config.get("commit") if analysis.run else None,
        "batch": _batch,
        "gain": lambda analysis: analysis[behaviour.loss_gain],
        "worse_than_constant": is_worse_than_constant,
    },
)

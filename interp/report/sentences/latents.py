"""What the model holds of the source's beliefs, and which of a pool's algorithms it runs."""

from interp.analysis import Analysis
from interp.report.sentences.answer import Answer
from probes.behaviour import Blend
from probes.readouts import NEXT_TOKEN, NOTHING_LEFT, PAST_TOKENS, SHUFFLED, BeliefsResult

_NAMED_WEIGHT = 0.05


def beliefs(analysis: Analysis) -> list[Answer]:
    if (found := analysis.latents.last_beliefs) is None:
        return []
    nulls = {name: f"{r2.value:z.3f}" for name, r2 in found.nulls.items()}
    details = [
        f"From all layers, the held-out R² is {found.r2:z.4f}.",
        f"From the next-token law alone it is {nulls[NEXT_TOKEN]}, from the past tokens "
        f"{nulls[PAST_TOKENS]}, and from this model with its weights shuffled {nulls[SHUFFLED]}.",
    ]
    if found.excess is not None:
        details.append(f"Those together give {found.together.value:z.3f}.")
    headline = _headline(found)
    return [
        Answer(
            "Does it hold the source's beliefs?",
            headline if found.certain else f"Uncertain: {headline[0].lower()}{headline[1:]}",
            details,
            [*map(str, found.notes)],
            {"beliefs": "beliefs"},
        )
    ]


def _headline(found: BeliefsResult) -> str:
    if found.verdict == "more":
        return "It holds more of the belief than the next-token law and random weights give."
    if found.verdict == "weak":
        return "Less than half of the belief can be read linearly from it."
    if found.nulls[NEXT_TOKEN].value >= 1 - NOTHING_LEFT:
        return "The belief can be read, but that shows nothing more: the next-token law fixes it."
    return "The belief can be read, but that shows nothing more: the nulls do about as well."


def blend_details(analysis: Analysis) -> list[str]:
    if (found := analysis.latents.last_blend) is None:
        return []
    fits = {"the pool's chains": found.source, "fresh ones": found.fresh}
    said = [f"on {where} it is {_terms(fit)}" for where, fit in fits.items() if fit is not None]
    return [f"As a blend, {'; '.join(said)}."]


def _terms(fit: Blend) -> str:
    if fit.leader is None:
        return "poorly described"
    ranked = sorted(fit.weights.items(), key=lambda item: -item[1].value)
    return " + ".join(f"{w.value:.2f} {name}" for name, w in ranked if w.value >= _NAMED_WEIGHT)

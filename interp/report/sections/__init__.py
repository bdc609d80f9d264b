"""The evidence. A section is a function from the analysis to figures and tables."""

from interp.analysis import Analysis
from interp.report.layout import Section
from interp.report.sections import behaviour, heads, latents, paths, provenance, wiring

_INSIDE = (paths.reliance, heads.heads, heads.attention, wiring.circuit, wiring.tables)


def sections_of(analysis: Analysis) -> list[Section]:
    """Without the model's insides, a note at the top of the page says what is missing and why."""
    inside = _INSIDE if analysis.has_insides else ()
    first = behaviour.algorithm, behaviour.phases, behaviour.strategy
    last = behaviour.closed_form, provenance.provenance
    return [
        *(section(analysis) for section in first),
        *latents.blends(analysis),
        *latents.beliefs(analysis),
        *(section(analysis) for section in (*inside, *last)),
    ]

"""The evidence. A section is a function from the analysis to figures and tables."""

from interp.analysis import Analysis
from interp.report.layout import Section
from interp.report.sections import behaviour, heads, paths, provenance, wiring

_INSIDE = (paths.reliance, heads.heads, heads.attention, wiring.circuit, wiring.tables)


def sections_of(analysis: Analysis) -> list[Section]:
    """Without the model's insides, a note at the top of the page says what is missing and why."""
    inside = _INSIDE if analysis.has_insides else ()
    first, last = (
        (behaviour.algorithm, behaviour.phases, behaviour.strategy),
        (behaviour.closed_form, provenance.provenance),
    )
    return [section(analysis) for section in (*first, *inside, *last)]

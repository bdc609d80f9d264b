"""The topics of a report, a file each. To add one, write its file and list it here."""

from collections.abc import Collection, Iterable

from interp.report.topics import (
    algorithm,
    attention,
    beliefs,
    blend,
    carriers,
    circuit,
    closed_form,
    counts,
    fit,
    heads,
    machine,
    phases,
    reliance,
    selection,
    separation,
    sites,
    steering,
    strategy,
    tables,
)
from interp.support.settings import suggestion
from probes import InputError

TOPICS = [
    algorithm.TOPIC,
    machine.TOPIC,
    phases.TOPIC,
    separation.TOPIC,
    strategy.TOPIC,
    blend.TOPIC,
    sites.TOPIC,
    counts.TOPIC,
    beliefs.TOPIC,
    steering.TOPIC,
    reliance.TOPIC,
    heads.TOPIC,
    carriers.TOPIC,
    selection.TOPIC,
    attention.TOPIC,
    circuit.TOPIC,
    tables.TOPIC,
    closed_form.TOPIC,
]
"""In the order of their sections."""

FIRST_QUESTIONS = [each.TOPIC.question for each in (fit, algorithm, heads, reliance, phases)]
"""The page opens with these. Any others follow in the order of their topics."""


def checked_names(only: str | Iterable[str], others: Collection[str] = ()) -> list[str]:
    """The names in `only`, which are those of topics or of `others`. A string has commas."""
    given = only.split(",") if isinstance(only, str) else only
    known = [*(topic.name for topic in TOPICS), *others]
    names = [name for each in given if (name := str(each).strip())]
    for name in names:
        if name not in known:
            raise InputError(f"There is no topic called {name!r}. {suggestion(name, known)}")
    if not names and not others:
        raise InputError(f"Name at least one topic. They are {', '.join(known)}.")
    return names

"""Whether the model uses the source's beliefs: do its predictions follow an edit along them?"""

from functools import partial

from interp.analysis import Analysis, steering
from interp.figures.steering_plot import steering_plot
from interp.report.formats import fraction
from interp.report.layout import Item, Table, chart
from interp.report.topic import Answer, Topic
from interp.report.topics import beliefs
from probes.core import series
from probes.readouts import ALL_SITES, FOLLOWS, IGNORES, READABLE_R2, SteeringResult


def sentences(found: SteeringResult) -> list[str]:
    """The verdict, and then its evidence."""
    said = [_headline(found), _evidence(found)]
    if found.verdict == "unclear":
        said += [note.text for note in found.notes]
    elif found.verdict == "not used":
        said.append(found.best.reason)
    if _is_worked_out_again(found):
        said.append(
            f"These sites do not carry {found.target} forward: later predictions come from the "
            "earlier tokens again, or from a state that cannot be edited."
        )
    idle = [
        each.site
        for each in found.sites
        if each.site != ALL_SITES and each.verdict == "not used" and each.readable.low > READABLE_R2
    ]
    if idle:
        said.append(f"At {series(idle)}, {found.target} can be read, but an edit is not followed.")
    return said


def _headline(found: SteeringResult) -> str:
    if found.verdict == "used":
        return f"It uses {found.target}."
    if found.verdict == "not used":
        return f"It does not use what its hidden states hold of {found.target}."
    return f"Whether it uses {found.target} is unclear."


def _evidence(found: SteeringResult) -> str:
    best = found.best
    places = (("there", best.moved), ("at the next positions", best.carried))
    shares = [f"{share.value:z.0%} {place}" for place, share in places if share]
    controls = [f"{share.value:z.0%}" for share in (best.control, best.carried_control) if share]
    return (
        f"The prediction follows a one-position edit to {best.site} by "
        f"{series(shares)}; for a random edit, by {series(controls)}."
    )


def _is_worked_out_again(found: SteeringResult) -> bool:
    """An edit to every site is followed at once and then lost, though the tokens' effect lasts."""
    together = found.sites[-1]
    if found.left_out or not (together.moved and together.carried and found.carried_ceiling):
        return False
    is_lost = together.moved.low >= FOLLOWS and together.carried.high < IGNORES
    return is_lost and found.carried_ceiling.low >= FOLLOWS


def items(found: SteeringResult) -> list[Item]:
    """The figure and the table."""
    shown = ("moved", "control", "carried", "carried_control", "readable")
    return [
        chart(
            f"Steering along {found.target}",
            partial(steering_plot, found),
            found.to_frame(),
            f"At one position, a site is moved as it would move with {found.target} of another "
            f"sequence, the donor. Over {found.pairs} pairs, 0 is no move and 1 is the donor's "
            "law. Any site that holds the next-token law is followed at the edit itself.",
            is_half=False,
        ),
        Table(
            ["site", "verdict", "moved", "its control", "carried", "its control", "readable, R²"],
            [
                [each.site, each.verdict, *(fraction(getattr(each, name)) for name in shown)]
                for each in found.sites
            ],
            f"A site is used if the edit is carried by at least {FOLLOWS}, clearly beyond its "
            f"nulls, and not used if both shares are under {IGNORES}. Given the donor's own "
            f"tokens, they are {fraction(found.ceiling)} and {fraction(found.carried_ceiling)}.",
        ),
    ]


def _answer(analysis: Analysis) -> Answer:
    return Answer(sentences(analysis[steering.along_belief]))


TOPIC = Topic(
    name="steering",
    title="Steering",
    needs=[steering.along_belief],
    question=beliefs.TOPIC.question,
    answer=_answer,
    section=lambda analysis: items(analysis[steering.along_belief]),
    findings={"steering": lambda analysis: analysis[steering.along_belief]},
)

"""The findings in plain sentences. Each claims only what was measured."""

from interp.analysis import Analysis
from interp.report.sentences import behaviour, mechanism
from interp.report.sentences.answer import Answer


def answers(analysis: Analysis) -> list[Answer]:
    return [
        behaviour.algorithm(analysis),
        mechanism.heads(analysis),
        mechanism.reliance(analysis),
        behaviour.timing(analysis),
    ]

"""A formula in plain words, and as one line with its numbers."""

from math import exp, log

from probes.behaviour.formulas.formula import BACKING_OFF, EXACT_MATCH, Formula, Number
from probes.behaviour.formulas.reading import Reading
from probes.behaviour.unseen_chains import Lags, first_lags
from probes.core import counter_name, name_lags, series

_CHOOSES = 0.1
"""From this weight on the evidence, counters are said to be chosen, not mixed."""


def name_context(lags: Lags) -> str:
    """The tokens at these lags, in words."""
    if lags != first_lags(len(lags)):
        return f"the token{'s' * (len(lags) > 1)} at {name_lags(lags)}"
    return "the current token" if len(lags) == 1 else f"the last {len(lags)} tokens"


def name_counter(lags: Lags) -> str:
    """The name of the counter that matches at these lags."""
    if lags == first_lags(len(lags)):
        return counter_name(len(lags))
    return f"counter at {name_lags(lags)}"


def describe(reading: Reading) -> str:
    """What the formula does, as in "counts what followed the current token"."""
    formula = reading.formula
    if formula.kernels and not formula.counters:
        return f"infers which of {_kernels(formula)} is running, by the evidence so far"
    if not formula.counters:
        lags = reading.table_lags
        return f"looks up {name_context(lags)}" if lags else "ignores the tokens"
    clauses = [_what_it_counts(reading), *_backing_off(reading), *_fading(reading)]
    if formula.kernels:
        clauses.append(f"turns to {_kernels(formula)} where the evidence favours that")
    if len(clauses) == 1:
        return clauses[0]
    return f"{', '.join(clauses[:-1])}, and {clauses[-1]}"


def _kernels(formula: Formula) -> str:
    count = len(formula.kernels)
    lags = sorted({lag for each in formula.kernels.values() for lag in each})
    tables = "a memorised table" if count == 1 else f"{count} memorised tables"
    return tables if lags == [1] else f"{tables} (of {name_lags(lags)})"


def _what_it_counts(reading: Reading) -> str:
    lags = reading.lags
    if reading.copied_match and lags:
        return f"copies what followed the {reading.copied_match} match of {name_context(lags)}"
    if reading.copied_match:
        return f"copies the {reading.copied_match} token"
    counters = list(dict.fromkeys(reading.counters.values()))
    if len(counters) == 1:
        return f"counts what followed {name_context(lags)}" if lags else "counts each state"
    if reading.formula["evidence"] >= _CHOOSES:
        return f"counts at {_places(counters, 'or')}, choosing by the evidence so far"
    return f"mixes counts at {_places(counters, 'and')}"


def _places(counters: list[Lags], last: str) -> str:
    if all(lags == first_lags(len(lags)) for lags in counters):
        return f"order {series(sorted(map(len, counters)), last)}"
    if all(len(lags) == 1 for lags in counters):
        return f"lag {series(sorted(lag for (lag,) in counters), last)}"
    return f", {last} at ".join(name_lags(lags) if lags else "order 0" for lags in sorted(counters))


def _backing_off(reading: Reading) -> list[str]:
    if reading.needs(Number("interpolation")) or reading.needs(Number("back_off")):
        return ["backs off to shorter contexts where matches are few"]
    return []


def _fading(reading: Reading) -> list[str]:
    formula = reading.formula
    said = []
    forgets = reading.memory is not None
    if formula["decay"] > 0 and reading.memory and "decay_shape" in formula:
        said.append(f"forgets, with a memory of about {_tokens(reading.memory.value)}")
    elif formula["decay"] > 0 and forgets:
        said.append(f"halves a count every {_tokens(log(2) / formula['decay'])}")
    elif reading.needs(Number("decay")):
        said.append(f"favours {'newer' if formula['decay'] > 0 else 'older'} matches")
    if "window" in formula and (forgets or reading.needs(Number("window"))):
        said.append(f"sees only the last {_tokens(formula['window'])}")
    if "capacity" in formula and forgets:
        said.append(f"keeps only the last {formula['capacity']:.0f} matches")
    if formula["recency"] > 0 and forgets:
        said.append(f"takes {formula['recency']:.0%} off its old counts at each new match")
    if reading.needs(Number("primacy")) and not reading.copied_match:
        said.append("favours the first matches")
    if reading.needs(Number("delay")):
        said.append(f"skips the last {_tokens(formula['delay'])}")
    if reading.needs(Number("start")):
        said.append(f"ignores the first {_tokens(formula['start'])}")
    return said


def _tokens(count: float) -> str:
    written = f"{count:.0f}" if count >= 3 else f"{count:.2g}"
    return "token" if written == "1" else f"{written} tokens"


def written(formula: Formula, states: int) -> str:
    """The formula as one line, with every number but the tables' cells."""
    steps = _counting_steps(formula, states) if formula.counters else []
    if len(formula.parts) > 1:
        steps.append(_mixing_step(formula))
    logits = _sum(_logit_terms(formula))
    if "squashing" in formula:
        logits = f"squash({logits}, {formula['squashing']:.3g})"
    law = {"log f": "f", "": "uniform"}.get(logits, f"softmax({logits})")
    if "table_share" in formula:
        share = formula["table_share"]
        law = f"{1 - share:.3g} {law} + {share:.3g} {_table(formula, 'table') or 'uniform'}"
    return "; ".join([*steps, f"p = {law}"])


def _counting_steps(formula: Formula, states: int) -> list[str]:
    alpha = exp(formula["log_alpha"])
    prior = _table(formula, "prior")
    added = f"{states * alpha:.3g} {prior}" if prior else f"{alpha:.3g}"
    match = "match" if len(formula.parts) > 1 else _match(formula.betas(formula.parts[0]))
    weight = " * ".join([match, *_fading_factors(formula)]).removeprefix("1 * ")
    frequencies = f"(counts by w + {added}) / (total + {states * alpha:.3g})"
    for name in BACKING_OFF:
        if name in formula:
            frequencies += f", {name.replace('_', '-')} {formula[name]:.3g}"
    if "enough" in formula:
        frequencies += f" under {formula['enough']:.3g} matches"
    return [f"w = {weight}", f"f = {frequencies}"]


def _mixing_step(formula: Formula) -> str:
    names = {part: f"f({_match(formula.betas(part))})" for part in formula.counters}
    names |= {part: f"kernel[{name_lags(lags)}]" for part, lags in formula.kernels.items()}
    step = "f = " + " + ".join(f"{share:.3g} {names[n]}" for n, share in formula.shares.items())
    if "evidence" in formula:
        step += f", reweighted by likelihood^{formula['evidence']:.3g}"
    return step


def _match(betas: dict[int, float]) -> str:
    exact = [lag for lag, beta in betas.items() if beta == EXACT_MATCH]
    factors = [f"[match at {name_lags(exact)}]"] if exact else []
    soft = {lag: beta for lag, beta in betas.items() if lag not in exact}
    factors += [f"exp(-{beta:.3g} [mismatch at lag {lag}])" for lag, beta in soft.items()]
    return " * ".join(factors) or "1"


def _fading_factors(formula: Formula) -> list[str]:
    decay = f"{exp(-formula['decay']):.4g}^distance"
    if "decay_shape" in formula:
        sign = "-" * (formula["decay"] > 0)
        decay = f"exp({sign}({abs(formula['decay']):.3g} distance)^{formula['decay_shape']:.3g})"
    factors = {
        "decay": decay,
        "window": f"[distance < {formula['window']:.4g}]",
        "delay": f"[distance >= {formula['delay']:.4g}]",
        "start": f"[position >= {formula['start']:.4g}]",
        "capacity": f"[later matches < {formula['capacity']:.4g}]",
        "recency": f"{1 - formula['recency']:.3g}^(later matches)",
        "primacy": f"{1 - formula['primacy']:.3g}^(earlier matches)",
    }
    return [factor for name, factor in factors.items() if name in formula]


def _logit_terms(formula: Formula) -> list[tuple[float, str]]:
    terms = []
    if formula.parts:
        terms = [(formula["log_weight"], "log f"), (formula["linear_weight"], "f")]
        terms.append((formula["unigram_weight"], "frequencies"))
    if "growth" in formula:
        terms = [(1, f"({_sum(terms)}) * (seen / 32)^{formula['growth']:.3g}")]
    if "bias" in formula:
        terms.append((1, _table_logits(formula, "bias")))
    echoes = formula.named("echo").items()
    return terms + [(echo, f"[token at lag {number.lags[0]}]") for number, echo in echoes]


def _sum(terms: list[tuple[float, str]]) -> str:
    parts = [name if weight == 1 else f"{weight:.3g} {name}" for weight, name in terms if weight]
    return " + ".join(parts).replace("+ -", "- ")


def _table(formula: Formula, name: str) -> str:
    """As a law. Several tables add their logits."""
    logits = _table_logits(formula, name)
    return f"softmax({logits})" if len(formula.tables(name)) > 1 else logits


def _table_logits(formula: Formula, name: str) -> str:
    return " + ".join(
        f"{name}[{name_lags(lags)}]" if lags else name for lags in formula.tables(name)
    )

"""Exact predictors of many kinds. Their names are the same in every set, and their numbers not."""

from collections.abc import Iterator

import numpy as np

from interp.sources import source
from interp.studies.calibration import predictors as exact
from interp.studies.calibration.boxes import BlackBox, Numbers, fresh, on_arrays
from interp.studies.calibration.labels import (
    CONSTANT,
    IN_DOUBT,
    INFERENCE,
    copies,
    counts,
    depths,
    looks_up,
)
from interp.studies.calibration.predictors import counter, discount, table, window
from interp.studies.calibration.zoo import SetName, mixed_lags
from probes.behaviour import first_lags


def varied_boxes(which: SetName, seed: int) -> list[BlackBox]:
    """Each family draws its own numbers, so that a new box leaves the other families alone."""
    families = (
        _forgetting,
        _lags,
        _priors,
        _backing_off,
        _choosing,
        _copying,
        _tables,
        _part_tables,
        _constants,
        _sizes,
        _traps,
    )
    return [
        box for index, family in enumerate(families) for box in family(Numbers(which, seed, index))
    ]


def _forgetting(n: Numbers) -> Iterator[BlackBox]:
    few = n.whole(3, 2, 4)
    pool = f"pool:states={few},size=4,seed={n.seed()}"
    switching = f"switching:states={few},hazard={n.real(0.03, 0.02, 0.06)}"
    for name, states, lags, weigh, probed_on in (
        ("slow discount", few, (1,), discount(n.real(0.97, 0.955, 0.975)), fresh(few)),
        ("discount", few, (1,), discount(n.real(0.9, 0.85, 0.93)), fresh(few)),
        ("fast discount", few, (1,), discount(n.real(0.7, 0.65, 0.78)), fresh(few)),
        ("discount, fixed chain", 2, (1,), discount(n.real(0.8, 0.75, 0.88)), "binary:p=0.2,q=0.3"),
        ("discount, switching", few, (1,), discount(n.real(0.85, 0.78, 0.88)), switching),
        ("discount, order 0", few, (), discount(n.real(0.85, 0.8, 0.93)), f"iid:states={few}"),
        ("discount, order 2", 2, (1, 2), discount(n.real(0.93, 0.88, 0.95)), fresh(2, order=2)),
        ("discount, sparse", 2, (n.whole(3, 2, 6),), discount(n.real(0.9, 0.85, 0.94)), fresh(2)),
        ("short window", few, (1,), window(n.whole(8, 7, 12)), fresh(few)),
        ("long window", few, (1,), window(n.whole(20, 16, 32)), fresh(few)),
        ("window, on a pool", few, (1,), window(n.whole(14, 13, 24)), pool),
        ("window, order 0", few, (), window(n.whole(16, 12, 24)), fresh(few)),
    ):
        predict = counter(states, lags, 1.0, weigh)
        yield n.box(name, predict, probed_on, counts(lags, forgets=True))
    # To skip the start is to forget it, or never to have counted it.
    late = counter(few, (1,), 1.0, exact.starting_at(n.whole(30, 12, 28)))
    yield n.box("skips the start", late, fresh(few), counts((1,), forgets=None))
    later = counter(few, (1,), 1.0, exact.starting_at(n.whole(50, 40, 55)))
    yield n.box("skips the first half", later, fresh(few), counts((1,), forgets=None), 100)


def _lags(n: Numbers) -> Iterator[BlackBox]:
    few = n.whole(3, 2, 4)
    three = n.one_of((2, 4, 7), (1, 3, 6), (2, 3, 8), (1, 5, 7), (3, 4, 6))
    high, middle = n.whole(5, 4, 6), n.whole(3, 2, 3)
    for name, states, lags, probed_on in (
        ("far lag", few, (n.whole(10, 9, 11),), fresh(few)),
        ("farther lag", 2, (n.whole(12, 12, 13),), fresh(2)),
        ("farthest lag", few, (n.whole(16, 14, 20),), fresh(few)),
        ("near and far lags", 2, (1, n.whole(10, 9, 12)), fresh(2)),
        ("skips the current token", few, (n.whole(2, 2, 4),), fresh(few)),
        ("three sparse lags", 2, three, fresh(2, lags=three)),
        ("high order", 2, first_lags(high), fresh(2, order=high)),
        ("high order, probed at 1", 3, first_lags(middle), fresh(3)),
        ("bigram, probed at 3", few, (1,), fresh(few, order=3)),
    ):
        yield n.box(name, counter(states, lags), probed_on, counts(lags))


def _priors(n: Numbers) -> Iterator[BlackBox]:
    few = n.whole(3, 2, 5)
    bigram = counter(few, (1,))
    for name, predict in (
        ("almost no smoothing", counter(few, (1,), n.real(0.02, 0.01, 0.06))),
        ("much smoothing", counter(few, (1,), n.real(10, 6, 16))),
        ("strong prior", counter(few, (1,), n.real(15, 10, 20) * n.rows(few)[0])),
        ("prior by token", counter(few, (1,), n.real(5, 3, 6) * n.rows(few))),
        ("tempered", exact.powered(bigram, n.real(0.5, 0.35, 0.7))),
        ("sharpened", exact.powered(bigram, n.real(2, 1.5, 3))),
    ):
        yield n.box(name, predict, fresh(few), counts((1,)))
    sharp = exact.powered(counter(2, (1, 2), 0.5, discount(n.real(0.92, 0.88, 0.95))), 1.6)
    yield n.box("sharpened discount", sharp, fresh(2), counts((1, 2), forgets=True))


def _backing_off(n: Numbers) -> Iterator[BlackBox]:
    few, depth, deep = n.whole(3, 3, 4), n.whole(3, 2, 4), n.whole(6, 5, 7)
    orders = [counter(few, first_lags(order)) for order in range(3)]
    low, apart = n.real(0.4, 0.3, 0.55), n.whole(3, 2, 5)
    two_lags = exact.mixed([orders[1], counter(few, (apart,))], [low, 1 - low])
    suffix = exact.longest_suffix(2, depth, n.real(0.5, 0.2, 0.8))
    katz = exact.longest_suffix(few, 2, n.real(0.5, 0.3, 1), least=n.whole(3, 2, 3))
    whole, pair = counts(first_lags(depth)), counts((1, 2))
    for name, predict, probed_on, label in (
        ("Witten-Bell", exact.witten_bell(2, depth), fresh(2, order=depth), whole),
        ("Witten-Bell, more states", exact.witten_bell(few + 2, 2), fresh(few + 2), pair),
        ("deep Witten-Bell", exact.witten_bell(3, deep), fresh(3), counts(*depths(4, deep))),
        ("longest suffix", suffix, fresh(2, order=2), whole),
        ("back-off when rare", katz, fresh(few, order=2), pair),
        ("orders 0 and 1", exact.mixed(orders[:2], [low, 1 - low]), fresh(few), counts((1,))),
        ("orders 0 to 2", exact.mixed(orders, [0.2, low, 0.8 - low]), fresh(few), pair),
        ("two lags, averaged", two_lags, fresh(few), counts((1, apart))),
    ):
        yield n.box(name, predict, probed_on, label)


def _choosing(n: Numbers) -> Iterator[BlackBox]:
    few, depth = n.whole(3, 2, 4), n.whole(3, 2, 4)
    two = n.one_of((1, 3), (1, 2), (1, 4), (2, 3), (2, 5))
    three = n.one_of((1, 2, 3), (1, 2, 4), (1, 3, 5), (2, 3, 4))
    of_two, of_three = ([counter(few, (lag,)) for lag in lags] for lags in (two, three))
    by_order = exact.by_evidence([counter(2, first_lags(order)) for order in range(depth + 1)])
    its_source = {"kind": "mixture", "parts": [fresh(few, lags=[lag]) for lag in three]}
    tree, whole = exact.context_tree(2, depth), counts(first_lags(depth))
    for name, predict, probed_on, label in (
        ("picks one of two lags", exact.by_evidence(of_two), fresh(few), counts(two)),
        ("picks a lag slowly", exact.by_evidence(of_three, 0.4), fresh(few), counts(three)),
        # On this source the choice among counters is the Bayes law.
        (
            "picks a lag, as Bayes",
            exact.by_evidence(of_three),
            its_source,
            counts(three) | INFERENCE,
        ),
        ("picks an order", by_order, fresh(2, order=2), whole),
        ("context tree", tree, fresh(2, order=depth), whole),
        ("context tree, more states", exact.context_tree(3, 2), fresh(3), counts((1, 2))),
    ):
        yield n.box(name, predict, probed_on, label)
    lagged = source(mixed_lags(n.rows(3), three))
    yield n.box("posterior over lags", on_arrays(lagged.bayes_law), lagged, INFERENCE)
    switching = source("switching", states=few, hazard=n.real(0.04, 0.03, 0.07))
    either = INFERENCE | counts((1,), forgets=True)
    yield n.box("posterior over switches", on_arrays(switching.bayes_law), switching, either, 64)


def _copying(n: Numbers) -> Iterator[BlackBox]:
    """Three states or more: on two, what followed the latest match is just the token at lag 2."""
    few, more = n.whole(3, 3, 4), n.whole(8, 6, 10)
    chain = f"chain:states={few},seed={n.seed()}"
    for name, states, lags, is_first, probed_on in (
        ("latest match", few, (1,), False, fresh(few)),
        ("latest match, fixed chain", few, (1,), False, chain),
        ("latest match, order 2", few, (1, 2), False, fresh(few, order=2)),
        ("first match", more, (1,), True, fresh(more)),
        ("first match, order 2", few, (1, 2), True, chain),
    ):
        predict = exact.match_copier(states, lags, n.real(0.85, 0.6, 0.95), is_first)
        yield n.box(name, predict, probed_on, copies(lags))
    for name, states, lag in (
        ("copies a near position", few, n.whole(2, 2, 3)),
        ("copies a position", more, n.whole(5, 4, 8)),
        ("copies a far position", few + 1, n.whole(11, 9, 12)),
    ):
        predict = exact.position_copier(states, lag, n.real(0.85, 0.6, 0.95))
        yield n.box(name, predict, fresh(states), copies((lag,)))


def _tables(n: Numbers) -> Iterator[BlackBox]:
    few = n.whole(3, 3, 5)
    for name, states, lags in (
        ("table, far lag", few, (n.whole(10, 9, 12),)),
        ("table, sparse lags", few, n.one_of((1, 4), (2, 5), (1, 6), (3, 4), (2, 7))),
        ("table, near and far", 2, (1, n.whole(2, 2, 4), n.whole(9, 8, 11))),
        ("table, order 3", 3, (1, 2, 3)),
    ):
        yield n.box(name, table(n.rows(states, len(lags)), lags), fresh(states), looks_up(lags))
    rows, lags = n.rows(few), (n.whole(3, 2, 4),)
    its_chain = {"kind": "chain", "kernel": rows.tolist(), "lags": lags}
    yield n.box("table, on its lagged chain", table(rows, lags), its_chain, looks_up(lags))
    another = f"chain:states={few},seed={n.seed()}"
    yield n.box("table, on another chain", table(n.rows(few), (1,)), another, looks_up((1,)))
    for name, states, summed in (
        ("XOR", 2, n.one_of((2, 5), (1, 4), (3, 6), (2, 7))),
        ("XOR of three", 2, n.one_of((1, 3, 6), (1, 2, 5), (2, 4, 7), (1, 4, 8))),
        ("modular sum", few, n.one_of((1, 2), (1, 3), (2, 3), (2, 4))),
    ):
        predict = exact.modular_sum(states, summed, n.real(0.8, 0.6, 0.9))
        yield n.box(name, predict, fresh(states), looks_up(summed))


def _part_tables(n: Numbers) -> Iterator[BlackBox]:
    """A verdict of "table" is truthful only if it also speaks of the counting."""
    few, lag = n.whole(3, 3, 4), n.whole(2, 2, 4)
    bigram, near, far = counter(few, (1,)), table(n.rows(few), (1,)), table(n.rows(few), (lag,))
    both = counts((1,)) | looks_up((1,), mentions="count")
    apart = counts((1,), (1, lag)) | looks_up((lag,), (1, lag), mentions="count")
    for name, part, share, label in (
        ("half table", near, n.real(0.5, 0.4, 0.6), both),
        ("mostly table", near, n.real(0.8, 0.7, 0.82), both),
        ("mostly counter", near, n.real(0.2, 0.12, 0.25), counts((1,))),
        ("half table, at another lag", far, n.real(0.5, 0.4, 0.6), apart),
    ):
        yield n.box(name, exact.mixed([part, bigram], [share, 1 - share]), fresh(few), label)
    yield n.box("table times counter", exact.multiplied(near, bigram), fresh(few), both)


def _constants(n: Numbers) -> Iterator[BlackBox]:
    few, many = n.whole(3, 2, 5), n.whole(50, 40, 60)
    chain = f"chain:states={few},seed={n.seed()}"
    yield n.box("uniform", exact.constant(np.full(few, 1 / few)), fresh(few), CONSTANT)
    yield n.box("skewed constant", exact.constant(n.rows(few)[0]), chain, CONSTANT)
    yield n.box("constant, many states", exact.constant(n.rows(many)[0]), fresh(many), CONSTANT)


def _sizes(n: Numbers) -> Iterator[BlackBox]:
    few, more, many = n.whole(3, 2, 4), n.whole(20, 16, 24), n.whole(50, 40, 60)
    fading = counter(many, (1,), 1.0, discount(n.real(0.9, 0.88, 0.95)))
    forgets = counts((1,), forgets=True)
    for name, predict, states, label in (
        (
            "counter, 20 or so states",
            counter(more, (1,), n.real(0.2, 0.1, 0.5)),
            more,
            counts((1,)),
        ),
        ("counter, 50 or so states", counter(many, (1,)), many, counts((1,))),
        ("discount, 50 or so states", fading, many, forgets),
        ("copier, 20 or so states", exact.match_copier(more, (1,), 0.9), more, copies((1,))),
        ("table, 20 or so states", table(n.rows(more), (1,)), more, looks_up((1,))),
    ):
        yield n.box(name, predict, fresh(states), label)
    short, long = n.whole(16, 12, 20), n.whole(256, 200, 300)
    slow = counter(few, (1,), 1.0, discount(n.real(0.98, 0.97, 0.985)))
    for name, predict, label, length in (
        ("counter, short", counter(few, (1,)), counts((1,)), short),
        ("table, short", table(n.rows(few, 2), (1, 2)), looks_up((1, 2)), short),
        ("counter, long", counter(few, (1, 2)), counts((1, 2)), long),
        ("discount, long", slow, forgets, long),
    ):
        yield n.box(name, predict, fresh(few), label, length)


def _traps(n: Numbers) -> Iterator[BlackBox]:
    """No kind describes all of these, so a certain verdict of any kind is wrong."""
    few = n.whole(3, 3, 4)
    bigram, uniform = counter(few, (1,)), exact.constant(np.full(few, 1 / few))
    contrary, rows = exact.powered(bigram, -1), n.rows(few)
    one, another = table(rows, (1,)), table(np.roll(rows, 1, axis=1), (1,))
    half, end = (exact.from_position(first) for first in (n.whole(50, 40, 60), n.whole(90, 85, 92)))
    trigger = exact.once_seen(n.tokens(few, {3: 7, 4: 6}[few]))
    repeats = exact.repeating((1, 2, 3), n.whole(16, 12, 20))
    for name, predict in (
        ("running sum", exact.running_sum(few, n.real(0.8, 0.6, 0.9))),
        ("counter, then uniform", exact.switched(bigram, uniform, half)),
        ("table, then another", exact.switched(one, another, half)),
        ("table, then counter", exact.switched(one, bigram, half)),
        ("counter, then another lag", exact.switched(bigram, counter(few, (2,)), half)),
        ("counter, but at the end", exact.switched(bigram, contrary, end)),
        ("counter, until a trigger", exact.switched(bigram, contrary, trigger)),
        ("counter, but on repeats", exact.switched(bigram, contrary, repeats)),
        ("constant, but on repeats", exact.switched(uniform, bigram, repeats)),
    ):
        yield n.box(name, predict, fresh(few), IN_DOUBT, 100)

"""Which of a model's tokens are the states, and which may go before them."""

from collections.abc import Sequence

from interp.importers import Pretrained, Unknown
from interp.runs.run import Origin
from interp.runs.samples import KnownSource
from interp.support.limits import MAX_STATES
from interp.support.settings import first_few
from probes import Batch, InputError
from probes.core import Note, draw

_MOST_SPARE_TOKENS = 4


def token_ids(tokens: Sequence[str | int]) -> list[int]:
    """The tokens that a user named, as ids, for a model with no tokenizer."""
    try:
        return [int(token) for token in tokens]
    except ValueError:
        raise InputError("This model has no tokenizer. Give token ids, as in 3,4,5.") from None


def chosen_ids(name: object, vocabulary: int, origin: Origin) -> list[int] | None:
    """The token id of each state; None if the states are the whole vocabulary."""
    ids = None
    if origin.tokens is not None:
        ids = token_ids(origin.tokens)
    elif origin.bos is not None:
        ids = [token for token in range(vocabulary) if token != origin.bos]
    states = vocabulary if ids is None else len(ids)
    if states > MAX_STATES:
        raise InputError(
            f"{name} has a vocabulary of {states:,}. Say which token ids are the states, as in "
            "--tokens 0,1."
        )
    return ids


def pretrained_ids(found: Pretrained, source: KnownSource, origin: Origin) -> list[int]:
    """The token id of each state, in a transformers model."""
    vocabulary = found.config.vocab_size
    if found.tokenizer is None or source is None:
        ids = chosen_ids(found.name, vocabulary, origin)
        if ids is None:
            ids = list(range(vocabulary))
    else:
        batch = source if isinstance(source, Batch) else draw(source, 8, 64, 0)
        labels = batch.labels
        if origin.tokens is not None and len(origin.tokens) != len(labels):
            raise InputError(
                f"There are {len(origin.tokens)} tokens for the source's {len(labels)} states."
            )
        ids = found.choose_tokens(labels, origin.tokens)
    if not all(0 <= token < vocabulary for token in (*ids, origin.bos or 0)):
        raise InputError(f"The token ids of {found.name} are 0 to {vocabulary - 1}.")
    return ids


def checkpoint_bos(vocabulary: int, ids: list[int] | None, origin: Origin) -> Unknown:
    """The candidates for a checkpoint's BOS token. The usual one is none."""
    return _unknown_bos(origin, None, _spare_tokens(vocabulary, ids))


def pretrained_bos(found: Pretrained, ids: list[int], origin: Origin) -> Unknown:
    """The candidates for a transformers model's BOS token."""
    vocabulary = found.config.vocab_size
    named = getattr(found.tokenizer or found.config, "bos_token_id", None)
    if named not in range(vocabulary) or named in ids:
        named = None
    if found.is_published_on_text:
        return _unknown_bos(origin, named, [])
    # A tokenizer may name a BOS token that it never adds, and that training never saw.
    is_added = found.tokenizer is not None and found.tokenizer.encode("")[:1] == [named]
    others = [None, named, *_spare_tokens(vocabulary, ids)]
    return _unknown_bos(origin, named if is_added else None, others)


def _spare_tokens(vocabulary: int, ids: Sequence[int] | None) -> list[int]:
    """Those that are no state, if there are few enough to try each as the BOS token."""
    if ids is None or vocabulary - len(ids) > _MOST_SPARE_TOKENS:
        return []
    return [token for token in range(vocabulary) if token not in ids]


def _unknown_bos(origin: Origin, usual: int | None, others: Sequence[int | None]) -> Unknown:
    candidates = tuple(dict.fromkeys((usual, *others)))
    if origin.bos is not None:
        candidates = (origin.bos,)
    return Unknown("bos", "the BOS token", candidates, has_default=True, option="--bos")


def usable_length(context: int, *bos: int | None) -> int:
    """The most states that fit in a context, after any one of these BOS tokens."""
    return context if set(bos) == {None} else context - 1


def tokens_note(found: Pretrained, ids: list[int], bos: int | None) -> Note:
    """Say which tokens are the states, and which goes before them."""
    start = "no BOS token (or set --bos)"
    if found.tokenizer is None:
        shown = first_few(map(str, ids))
        written = f"There is no tokenizer, so the states are the token ids {shown}"
        if bos is not None:
            start = f"token {bos}"
    else:
        shown = first_few((repr(found.tokenizer.decode([token])) for token in ids), 12)
        written = f"The states are written as the tokens {shown}"
        if bos is not None:
            start = repr(found.tokenizer.decode([bos]))
    renormalised = "Predictions are renormalised over those tokens."
    return Note(f"{written} (or set --tokens), after {start}. {renormalised}", "tokens")

"""Which of a model's tokens are the states, and which may go before them."""

from collections.abc import Sequence
from typing import Any

from interp.importers import Pretrained, Unknown
from interp.runs.run import Origin
from interp.support.limits import MAX_STATES
from interp.support.settings import first_few
from probes import Batch, InputError
from probes.core import Note, draw

_MOST_SPARE_TOKENS = 4


def token_ids(tokens: Sequence[str | int]) -> list[int]:
    try:
        return [int(token) for token in tokens]
    except ValueError:
        raise InputError("This model has no tokenizer. Give token ids, as in 3,4,5.") from None


def chosen_ids(name: object, vocabulary: int, origin: Origin) -> list[int] | None:
    """None if the states are the whole vocabulary."""
    ids = None if origin.tokens is None else token_ids(origin.tokens)
    if ids is None and origin.bos is not None:
        ids = [token for token in range(vocabulary) if token != origin.bos]
    if (states := vocabulary if ids is None else len(ids)) > MAX_STATES:
        raise InputError(
            f"{name} has a vocabulary of {states:,}. Say which token ids are the states, as in "
            "--tokens 0,1."
        )
    return ids


def pretrained_ids(found: Pretrained, source: Any, origin: Origin) -> list[int]:
    vocabulary = found.config.vocab_size
    if found.tokenizer is None:
        ids = chosen_ids(found.name, vocabulary, origin)
        ids = list(range(vocabulary)) if ids is None else ids
    else:
        labels = (source if isinstance(source, Batch) else draw(source, 8, 64, 0)).labels
        if origin.tokens is not None and len(origin.tokens) != len(labels):
            raise InputError(
                f"There are {len(origin.tokens)} tokens for the source's {len(labels)} states."
            )
        ids = found.choose_tokens(labels, origin.tokens)
    if not all(0 <= token < vocabulary for token in (*ids, origin.bos or 0)):
        raise InputError(f"The token ids of {found.name} are 0 to {vocabulary - 1}.")
    return ids


def checkpoint_bos(vocabulary: int, ids: list[int] | None, origin: Origin) -> Unknown:
    return _unknown_bos(origin, None, _spare_tokens(vocabulary, ids))


def pretrained_bos(found: Pretrained, ids: list[int], origin: Origin) -> Unknown:
    """A tokenizer may name a BOS token that it never adds, and that training never saw."""
    vocabulary = found.config.vocab_size
    named = getattr(found.tokenizer or found.config, "bos_token_id", None)
    named = named if named in range(vocabulary) and named not in ids else None
    if found.is_published_on_text:
        return _unknown_bos(origin, named, [])
    is_added = found.tokenizer is not None and found.tokenizer.encode("")[:1] == [named]
    others = [None, named, *_spare_tokens(vocabulary, ids)]
    return _unknown_bos(origin, named if is_added else None, others)


def _spare_tokens(vocabulary: int, ids: Sequence[int] | None) -> list[int]:
    """Those that are no state, if there are few enough to try each as the BOS token."""
    if ids is None or vocabulary - len(ids) > _MOST_SPARE_TOKENS:
        return []
    return [token for token in range(vocabulary) if token not in ids]


def _unknown_bos(origin: Origin, usual: int | None, others: Sequence[int | None]) -> Unknown:
    candidates = dict.fromkeys((usual, *others)) if origin.bos is None else [origin.bos]
    return Unknown("bos", "the BOS token", tuple(candidates), stands=True, option="--bos")


def room_after(context: int, bos: Unknown) -> int:
    """The most states that fit, with any of the candidates."""
    return context - any(token is not None for token in bos.candidates)


def tokens_note(found: Pretrained, ids: list[int], bos: int | None) -> Note:
    start = "no BOS token (or set --bos)"
    if found.tokenizer is None:
        written = (
            f"There is no tokenizer, so the states are the token ids {first_few(map(str, ids))}"
        )
        start = start if bos is None else f"token {bos}"
    else:
        shown = first_few((repr(found.tokenizer.decode([token])) for token in ids), 12)
        written = f"The states are written as the tokens {shown}"
        start = start if bos is None else repr(found.tokenizer.decode([bos]))
    renormalised = "Predictions are renormalised over those tokens."
    return Note(f"{written} (or set --tokens), after {start}. {renormalised}", "tokens")

"""Size limits. Each is checked from the request alone, before anything is allocated."""

from probes import InputError

MAX_STATES = 1024
MAX_VOCABULARY = 2**19
MAX_ORDER = 20
MAX_HIDDEN_STATES = 256
MAX_HIDDEN_CELLS = 2**18
MAX_LENGTH = 16_384
MAX_TABLE_CELLS = 2**22
MAX_SAMPLE_CELLS = 2**27
MAX_SOLVED_CONTEXTS = 2048
MAX_LAYERS = 64
MAX_PARAMETERS = 250_000_000
MAX_LOADED_PARAMETERS = 2_000_000_000
MAX_CONSTRUCTED_WIDTH = 1024
MAX_SWEEP_RUNS = 10_000
MAX_TRAINING_CELLS = 2**31
MAX_CHECKPOINT_BYTES = 16 * 2**30
MAX_CONFIG_BYTES = 2**26
MAX_MATRIX_BYTES = 2**27
MAX_TEXT_BYTES = 2**28
MAX_FILE_CELLS = 2**26


def check_limit(size: int, limit: int, what: str, fix: str) -> None:
    """Refuse a size over the limit. `what` names the size, and `fix` says how to lower it."""
    if size > limit:
        shown = f"{size:,}" if size < 10**15 else f"over 10^{len(str(size)) - 1}"
        raise InputError(f"{what} would be {shown}; the limit is {limit:,}. {fix}")


def check_table(states: int, order: int) -> None:
    """Refuse a transition table that would be too large."""
    what = f"The entries in a table of {states} states at order {order}"
    check_limit(states ** (order + 1), MAX_TABLE_CELLS, what, "Lower the states or the order.")

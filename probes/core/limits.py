"""Sizes past which a probe refuses, because it would not end or would not fit in memory."""

MAX_ATTENTION_CELLS = 2**28
MAX_BELIEF_FEATURES = 4096
MAX_EDGES = 400
MAX_LANDSCAPE_WEIGHTS = 2_000_000
MAX_PRIOR_CELLS = 128
MAX_TABLE_STATES = 32
MAX_LOOKUP_CELLS = 2**14
MAX_LOOKUP_ORDER = 16

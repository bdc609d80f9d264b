"""Display caps: how much a figure, a table or a sentence shows. None of them changes a result."""

HEAD_PANELS = 8
SWEEP_PANELS = 24
LAG_HISTORIES = 4
GROUPED_HEADS = 4
SHOWN_LAGS = 16
LAG_COLUMNS = 60
PHASE_POINTS = 100
LABELLED_CELLS = 5
HEAD_ROWS = 48
TABLE_ROWS = 64
TABLE_COLUMNS = 16
NAMED_CORNERS = 5
LISTED_POINTS = 2000
LABEL_LENGTH = 13

DESCRIBED_HEADS = 3
DESCRIBED_LAYERS = 3
DATED_HEADS = 4
NAMED_HEADS = 12
NAMED_GROUPS = 4
SPOKEN_TABLE_CELLS = 16

MACHINE_ARROWS = 20
MACHINE_FAINTEST = 0.02
MACHINE_TOKENS = 3
"""A machine's diagram has the likeliest moves, down to this chance, and so many tokens on each."""

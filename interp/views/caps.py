"""Display caps: how much a figure, a table or a sentence shows. None of them changes a result."""

HEAD_PANELS = 8
SWEEP_PANELS = 24
LAG_HISTORIES = 4
SHOWN_LAGS = 16
LAG_COLUMNS = 60
PHASE_POINTS = 100
LABELLED_CELLS = 5
HEAD_ROWS = 48

DESCRIBED_HEADS = 3
DESCRIBED_LAYERS = 3
DATED_HEADS = 4
NAMED_HEADS = 12

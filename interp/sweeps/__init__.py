"""Grids of runs, trained and probed in parallel."""

from interp.sweeps.page import sweep

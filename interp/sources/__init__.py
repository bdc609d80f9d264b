"""Markov sources: each samples sequences and gives their exact next-token laws."""

from interp.sources.base import MarkovSource, within_limit
from interp.sources.hidden import HiddenSource
from interp.sources.inferred import Inferred, OwnSamples, infer_source
from interp.sources.pools import Pool
from interp.sources.specs import SourceLike, as_source, source

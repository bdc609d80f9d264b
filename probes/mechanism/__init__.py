"""Probes of how a model computes. They need an `Inspectable`."""

from probes.mechanism.ablations import AblationResult, ablation
from probes.mechanism.attributions import attribution, logit_lens
from probes.mechanism.belief_states import (
    NEXT_TOKEN,
    NOTHING_LEFT,
    PAST_TOKENS,
    SHUFFLED,
    BeliefsResult,
    beliefs,
)
from probes.mechanism.carrier_heads import CarriersResult, carriers
from probes.mechanism.circuits import CircuitResult, circuit
from probes.mechanism.compositions import composition
from probes.mechanism.decoders import decoding
from probes.mechanism.edges import Edge
from probes.mechanism.formations import Formation, HeadTrace, find_formation
from probes.mechanism.heads import HeadResult, InductionResult, induction
from probes.mechanism.interventions import Ablator, ablated
from probes.mechanism.landscapes import landscape
from probes.mechanism.match_weights import CountingResult, HeadCounting, classify, counting
from probes.mechanism.negative_images import NegativeImage, PatternEdit
from probes.mechanism.pairs import counterfactuals
from probes.mechanism.patches import patching
from probes.mechanism.patterns import (
    MATCH_THRESHOLD,
    HeadPattern,
    default_lags,
    default_sequences,
    score_patterns,
    score_until_unmatched,
)
from probes.mechanism.shifted_matches import ShiftedMatch
from probes.mechanism.skip_paths import SHARE_THRESHOLD, LayerReliance, RelianceResult, reliance
from probes.mechanism.tables import TokenTables, token_tables

__all__ = [
    "MATCH_THRESHOLD",
    "NEXT_TOKEN",
    "NOTHING_LEFT",
    "PAST_TOKENS",
    "SHARE_THRESHOLD",
    "SHUFFLED",
    "AblationResult",
    "Ablator",
    "BeliefsResult",
    "CarriersResult",
    "CircuitResult",
    "CountingResult",
    "Edge",
    "Formation",
    "HeadCounting",
    "HeadPattern",
    "HeadResult",
    "HeadTrace",
    "InductionResult",
    "LayerReliance",
    "NegativeImage",
    "PatternEdit",
    "RelianceResult",
    "ShiftedMatch",
    "TokenTables",
    "ablated",
    "ablation",
    "attribution",
    "beliefs",
    "carriers",
    "circuit",
    "classify",
    "composition",
    "counterfactuals",
    "counting",
    "decoding",
    "default_lags",
    "default_sequences",
    "find_formation",
    "induction",
    "landscape",
    "logit_lens",
    "patching",
    "reliance",
    "score_patterns",
    "score_until_unmatched",
    "token_tables",
]

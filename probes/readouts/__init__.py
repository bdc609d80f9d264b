"""Probes that read a model's activations and weights, and steering, which tests what they read."""

from probes.readouts.attribution import attribution, logit_lens
from probes.readouts.beliefs import (
    ALL_LAYERS,
    NEXT_TOKEN,
    NOTHING_LEFT,
    PAST_TOKENS,
    READABLE_R2,
    SHUFFLED,
    BeliefsResult,
    beliefs,
)
from probes.readouts.composition import composition
from probes.readouts.decoding import DecodingResult, decoding
from probes.readouts.held_counts import ALL_SITES, MIN_LEAD, CountsResult
from probes.readouts.landscape import landscape
from probes.readouts.steering import SteeringResult, steering
from probes.readouts.steering_verdicts import FOLLOWS, IGNORES, SiteSteering

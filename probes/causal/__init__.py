"""Probes that cut or patch parts of a model, and measure what changes."""

from probes.causal.ablation import AblationResult, ablation
from probes.causal.circuit import CircuitResult, circuit
from probes.causal.counterfactuals import counterfactuals
from probes.causal.edges import Edge, nodes_of
from probes.causal.interventions import Ablator, ablated
from probes.causal.patching import patching
from probes.causal.reliance import SHARE_THRESHOLD, LayerReliance, RelianceResult, reliance

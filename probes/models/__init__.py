"""The boundary between probes and models. Only here is a config, a weight or a hook name known."""

from probes.models.adapter import (
    Adapter,
    Model,
    as_predictor,
    check_states,
    decomposable_for,
    hidden_states_for,
    inspectable_for,
    predictor_for,
    unwrapped,
)
from probes.models.decompositions import (
    check_attention_output,
    check_edits_arrive,
    check_head_inputs,
    check_head_sum,
    check_residual_sum,
    check_skip_paths,
    joining_skip,
)
from probes.models.hidden_states import Activations, HiddenStates, Sites, name_left_out
from probes.models.interfaces import (
    Channel,
    Chunk,
    Decomposable,
    HeadMap,
    HeadWeights,
    Hook,
    Inspectable,
    Logits,
    Predictor,
    Residual,
    Site,
)
from probes.models.lens import is_lens_model
from probes.models.lens_hooks import has_hooks
from probes.models.logits import as_float64, same_logits
from probes.models.parts import Kind, Part, parse_parts, site_of
from probes.models.per_head import PerHeadHook, check_heads_apart
from probes.models.products import onednn_affine, product, suits_onednn

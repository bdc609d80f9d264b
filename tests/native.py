"""Native bridges. This imports no `HookedTransformer`, so it runs under TransformerLens 4 too."""

import torch
from transformer_lens.config import TransformerBridgeConfig
from transformer_lens.model_bridge import TransformerBridge

OPTIONS = {
    "default": {},
    "rotary": {"positional_embedding_type": "rotary", "rotary_base": 500},
    "partly rotary": {"positional_embedding_type": "rotary", "rotary_dim": 2},
    "gated rms": {"normalization_type": "RMS", "gated_mlp": True, "act_fn": "silu"},
    "final rms": {"final_rms": True, "act_fn": "gelu_new", "eps": 0.1},
    "no norm": {"normalization_type": None, "attn_only": True},
    "weightless norm": {"normalization_type": "LNPre", "act_fn": "gelu"},
    "shared keys": {"n_heads": 4, "n_key_value_heads": 2},
    "scale and caps": {"attn_scale": 0.7, "attn_scores_soft_cap": 2, "output_logits_soft_cap": 3},
    "ignored options": {"use_local_attn": True, "window_size": 2, "use_attn_scale": False},
}


def native_bridge(**changes):
    """With every weight random, so that no bias or gain can be dropped unseen."""
    config = {"n_layers": 2, "d_model": 8, "d_head": 4, "n_heads": 2, "n_ctx": 16, "d_vocab": 2}
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        bridge = TransformerBridge.boot_native(TransformerBridgeConfig(**config | changes))
        for weight in bridge.parameters():
            weight += 0.3 * torch.randn_like(weight)
    return bridge

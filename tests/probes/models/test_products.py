import pytest
import torch

from probes.models import product


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("outputs", [3, 1000])
@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_product_is_torchs_at_any_size_and_on_strided_inputs(dtype, outputs, with_gradients):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, 5, 3, 64, generator=generator, dtype=dtype).requires_grad_()
    weight = torch.randn(64, outputs, generator=generator, dtype=dtype)
    with torch.set_grad_enabled(with_gradients):
        found = product(x[:, :, 1], weight)
    assert found.requires_grad == with_gradients
    torch.testing.assert_close(found, x[:, :, 1] @ weight, rtol=1e-4, atol=1e-4)

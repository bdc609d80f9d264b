"""A device that computes on the CPU but, like Apple's GPUs, takes no float64 and no CPU tensor."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("lazy", 0)
_TAKE_CPU_TENSORS = ("copy_", "index", "index_put", "index_put_", "_index_put_impl_")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        assert values.dtype != torch.float64, "The device has no float64."
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise AssertionError("The device is used outside its block.")


class PretendGpu(TorchDispatchMode):
    operations = 0

    def __enter__(self):
        # Otherwise torch.tensor(..., device=...) would go round this mode.
        torch._C._set_only_lift_cpu_tensors(True)
        return super().__enter__()

    def __exit__(self, *details):
        torch._C._set_only_lift_cpu_tensors(False)
        super().__exit__(*details)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        is_on_device = any(isinstance(each, OnDevice) for each in tensors)
        ends_on_device = kwargs["device"].type != "cpu" if kwargs.get("device") else is_on_device
        if not (is_on_device or ends_on_device):
            return operation(*args, **kwargs)
        self.operations += 1
        if is_on_device and operation.overloadpacket.__name__ not in _TAKE_CPU_TENSORS:
            assert all(isinstance(each, OnDevice) or each.ndim == 0 for each in tensors), (
                "Two devices."
            )
        plain_args, plain = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
        result = operation(*plain_args, **plain | ({"device": "cpu"} if "device" in plain else {}))
        if operation._schema.is_mutable:
            return args[0]
        return tree_map_only(torch.Tensor, OnDevice, result) if ends_on_device else result

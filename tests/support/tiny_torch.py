"""The least of torch that has a script's steps recorded. It takes no time to import."""

TORCH = """
import os, sys, types

hooks = []
def optimizer_step():
    for before, after in zip(hooks[::2], hooks[1::2]):
        before(Optimizer), after(Optimizer)

class Optimizer:
    step, param_groups = None, [{"params": [sys]}]

class Loader:
    __iter__ = __next__ = None

N = types.SimpleNamespace
sys.modules["torch.optim.optimizer"] = N(
    register_optimizer_step_pre_hook=hooks.append, register_optimizer_step_post_hook=hooks.append
)
seeds = [int.from_bytes(os.urandom(8), "big")]
default_generator, manual_seed = N(initial_seed=lambda: seeds[-1]), seeds.append
compile, _utils, optim = None, None, N(Optimizer=Optimizer)
nn = N(modules=N(module=N(register_module_forward_pre_hook=id)))
utils = N(data=N(dataloader=N(DataLoader=Loader, _BaseDataLoaderIter=Loader)))
"""

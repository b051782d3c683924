"""Numba's compiler, but with LLVM's tuning for no CPU in particular.

The code still uses all instructions that the CPU has. Tuned for AMD Zen, LLVM unrolls loops until
their vectors spill from the registers, and takes far longer to compile them.
"""

from typing import Any

from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _Lower(Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        set.add(self.function.attributes, '"tune-cpu"="generic"')  # llvmlite does not list it.


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "fastpem_lowering"
    lowering_class = _Lower


class Untuned(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]

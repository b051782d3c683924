"""Numba's compiler, with a say in how LLVM optimises each function."""

from typing import Any

from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


def _compiler(name: str, attribute: str) -> type:
    class Marking(Lower):
        def pre_lower(self) -> None:
            super().pre_lower()
            set.add(self.function.attributes, attribute)  # llvmlite's own `add` knows only some.

    @register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(NativeLowering):
        _name = name
        lowering_class = Marking

    class Compiler(CompilerBase):
        def define_pipelines(self) -> list[Any]:
            pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
            pipeline.passes = [
                (Lowering if step is NativeLowering else step, label)
                for step, label in pipeline.passes
            ]
            pipeline.finalize()
            return [pipeline]

    return Compiler


# This still uses all instructions that the CPU has. Tuned for AMD Zen, LLVM would unroll loops
# until their vectors spill from the registers.
FOR_SPEED = _compiler("fastpem_for_speed", '"tune-cpu"="generic"')
# Code that does not loop over events compiles much faster if it is neither unrolled nor vectorised.
FOR_SIZE = _compiler("fastpem_for_size", "optsize")

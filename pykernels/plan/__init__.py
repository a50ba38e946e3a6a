"""Plans: steps over strided tensors, their memory, and running them."""

from pykernels.plan.arena import place_buffers
from pykernels.plan.bands import chain_steps
from pykernels.plan.constants import Derivatives, aligned_constant, derived, digest_of
from pykernels.plan.cutting import barrier_cycles, cheapest_cut, spill_cycles
from pykernels.plan.running import CYCLES_PER_CALL, Plan, Workspaces, count_native_calls
from pykernels.plan.schedule import Fault, Schedule, balanced_unit
from pykernels.plan.shortcut import Box, Shortcut, shortcut_to, with_boxes
from pykernels.plan.steps import Fields, Linker, PythonStep, Rows, Step, Struct, struct_bytes
from pykernels.plan.tensor import (
    ARENA_SLOT,
    CONSTANT_SLOT,
    FIRST_ARRAY_SLOT,
    Buffer,
    Shape,
    Tensor,
    coalesce,
    dense_strides,
)

"""Running a model on any input size, with a bounded number of compiled graphs."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeAlias

from pan_ros.tensors import flatten_tree, unflatten_tree
from pan_ros.threads import run_in_thread

Shapes: TypeAlias = tuple[tuple[int, ...], ...]

MAX_STATIC_GRAPHS = 4
# The calls with one shape at which its static graph starts to compile, and at which it takes over. The two
# graphs round differently in int8, so a count decides, and not a time: a replay gives the same results.
COMPILE_CALL_COUNT, SWITCH_CALL_COUNT = 48, 128
_EVICTION_CALL_COUNT = 1000  # A static graph that this many calls have not used may be replaced.


class ShapeDispatcher:
    """A `CompiledModel`. The first shape and frequent ones get a static graph, others a dynamic one.

    Args:
        create_request: Compiles for example inputs and their shapes, in which -1 is any size.
        output_template: The structure of the outputs.
        resizable: Whether the height and width of the first input may vary.
        is_live: Returns whether a call must not wait for a compilation on another thread.
    """

    def __init__(
        self,
        create_request: Callable[[Any, Shapes], Any],
        output_template: Any,
        resizable: bool,
        is_live: Callable[[], bool],
    ) -> None:
        self._create_request, self._is_live = create_request, is_live
        self._output_template, self._resizable = output_template, resizable
        self._dynamic_request: Any = None
        self._static_requests: dict[Shapes, Future[Any]] = {}
        self._call_counts: Counter[Shapes] = Counter()
        self._last_calls: dict[Shapes, int] = {}
        self._call_index = 0

    def __call__(self, *inputs: Any) -> Any:
        """Run on `inputs`. The returned arrays are valid until the next call."""
        leaves = flatten_tree(inputs)
        request = self._select_request(inputs, tuple(leaf.shape for leaf in leaves))
        outputs = request.infer(leaves, share_inputs=True, share_outputs=True)
        return unflatten_tree(self._output_template, outputs.values())

    def prepare(self, *inputs: Any) -> None:
        """Compile a static graph for the shapes of `inputs` if the bound allows it, and the dynamic graph."""
        shapes = tuple(leaf.shape for leaf in flatten_tree(inputs))
        self._start_compilation(inputs, shapes, SWITCH_CALL_COUNT)
        self(*inputs)
        if self._resizable:
            self._get_dynamic_request(inputs, shapes)

    def forget_shapes(self) -> None:
        """Drop the static graphs and the counts."""
        self._static_requests.clear()
        self._call_counts.clear()

    def _select_request(self, inputs: Any, shapes: Shapes) -> Any:
        self._call_index += 1
        self._last_calls[shapes] = self._call_index
        self._call_counts[shapes] += 1
        if not (self._static_requests and self._resizable):
            self._start_compilation(inputs, shapes, SWITCH_CALL_COUNT)
        elif self._call_counts[shapes] == COMPILE_CALL_COUNT:
            self._start_compilation(inputs, shapes, COMPILE_CALL_COUNT)
        if self._call_counts[shapes] >= SWITCH_CALL_COUNT:
            future = self._static_requests[shapes]
            if future.done() or not self._is_live():
                return future.result()
        return self._get_dynamic_request(inputs, shapes)

    def _start_compilation(self, inputs: Any, shapes: Shapes, call_count: int) -> None:
        """Compile for `shapes`, and set their count to `call_count`, or to 0 if there is no free slot.

        A graph that is not needed yet is compiled on another thread.
        """
        if shapes not in self._static_requests:
            if (
                self._resizable
                and len(self._static_requests) >= MAX_STATIC_GRAPHS
                and not self._evict_graph()
            ):
                self._call_counts[shapes] = 0
                return
            future: Future[Any] = Future()
            if call_count < SWITCH_CALL_COUNT:
                future = run_in_thread("pan_compile", self._create_request, inputs, shapes)
            else:
                future.set_result(self._create_request(inputs, shapes))
            self._static_requests[shapes] = future
        self._call_counts[shapes] = call_count

    def _evict_graph(self) -> bool:
        oldest = min(self._static_requests, key=self._last_calls.__getitem__)
        if self._call_index - self._last_calls[oldest] < _EVICTION_CALL_COUNT:
            return False
        del self._static_requests[oldest], self._call_counts[oldest]
        return True

    def _get_dynamic_request(self, inputs: Any, shapes: Shapes) -> Any:
        (batch_size, _, _, channel_count), *others = shapes
        if self._dynamic_request is None:
            self._dynamic_request = self._create_request(
                inputs, ((batch_size, -1, -1, channel_count), *others)
            )
        return self._dynamic_request

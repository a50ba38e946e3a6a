"""Joins chains of elementwise operators, so that they make one pass over memory."""

from pykernels.graph.ir import Node, Value, apply
from pykernels.graph.op import Op
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.ops.elementwise.fused import Fused, Link
from pykernels.ops.elementwise_op import Elementwise

MAX_LINKS = 10


def _length(op: Op) -> int:
    return sum(_length(link.op) for link in op.links) if isinstance(op, Fused) else 1


def _chain_ending_at(editor: Editor, last: Node) -> list[Node]:
    """`last`, after the elementwise nodes of its shape whose results nothing else reads."""
    chain = [last]
    assert last.outputs[0].spec
    shape = last.outputs[0].spec.shape
    for node in chain:
        for value in filter(None, node.inputs):
            is_inside = value not in editor.graph.outputs and all(x in chain for x in editor.readers(value))
            fits = isinstance(value.op, Elementwise) and value.spec and value.spec.shape == shape
            if value.producer and value.producer not in chain and is_inside and fits:
                chain.append(value.producer)
                if sum(_length(member.op) for member in chain) > MAX_LINKS:
                    return chain[-2::-1]
    return chain[::-1]


@rewrite(Stage.SHAPED, Elementwise, priority=-100)
def fuse_elementwise(editor: Editor, node: Node) -> Value | None:
    readers = editor.readers(node.outputs[0])
    ends = {reader for reader in readers if isinstance(reader.op, Elementwise)}
    if any(node in _chain_ending_at(editor, reader) for reader in ends):
        return None  # the reader's chain will take this one in
    chain = _chain_ending_at(editor, node)
    if len(chain) == 1:
        return None
    results = [link.outputs[0] for link in chain]
    inputs = list(dict.fromkeys(x for link in chain for x in link.inputs if x not in results))
    places = {value: place for place, value in enumerate([*inputs, *results])}
    links = [Link(link.op, tuple(places[x] for x in link.inputs)) for link in chain]  # type: ignore[arg-type]
    return apply(Fused(tuple(links)), *inputs)

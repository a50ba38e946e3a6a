"""Computes nodes whose inputs are all constant."""

from pykernels.ir import Editor, Node, Op, Specializer, Stage, Value, constant, rewrite


@rewrite(Stage.SIMPLIFY, Op, priority=100)
def fold_constants(editor: Editor, node: Node) -> list[Value] | None:
    if not node.op.foldable or any(value and value.data is None for value in node.inputs):
        return None
    results = Specializer({}).settle(node.outputs)
    if any(result.data is None for result in results):
        return None
    return [constant(result.data, old.name) for result, old in zip(results, node.outputs, strict=True)]

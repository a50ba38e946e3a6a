"""What a rule overlooks refuses its node, in both formats, and whoever wrote the rule."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx_support import floats, make_model
from tflite_files import fed, one_operator, table

import pykernels as pk
from pykernels.importers.building import cast, unary
from pykernels.plugin import ImportRule, hookimpl, shape_of, use_plugin

X = floats(2, 3)


def with_rule(*rule):
    class Plugin:
        @hookimpl
        def register_importers(self, register):
            register(ImportRule(*rule))

    return use_plugin("rule", Plugin())


def load(body):
    return pk.load(make_model(body, {"x": X}).SerializeToString())


def negate(node, x):
    return unary("negate", x)


def test_an_overlooked_attribute_refuses_the_node_unless_it_has_its_default():
    with with_rule("onnx", "Elu", negate):
        np.testing.assert_array_equal(load("y = Elu<alpha=1.0>(x)")(X), -X)
        with pytest.raises(pk.UnsupportedError, match=r"Elu node 'y'.*'alpha', which is 0.5"):
            load("y = Elu<alpha=0.5>(x)")


def test_a_rule_that_waits_for_shapes_is_checked_when_it_runs():
    with with_rule("onnx", "local.Flip", lambda node, x: shape_of(x) and negate(node, x)):
        np.testing.assert_array_equal(load("y = local.Flip(x)")(X), -X)
        with pytest.raises(pk.UnsupportedError, match="'times'"):
            load("y = local.Flip<times=2>(x)")(X)


def test_a_rule_may_ignore_an_attribute_by_name():
    with with_rule("onnx", "local.Flip", lambda node, x: node.ignore("seed") or negate(node, x)):
        np.testing.assert_array_equal(load("y = local.Flip<seed=2>(x)")(X), -X)


def test_an_overlooked_tflite_option_refuses_the_node():
    def content(activation):
        options = table("AddOptions", fusedActivationFunction=activation)
        return one_operator("ADD", [fed(X), X], options).content()

    with with_rule("tflite", "ADD", lambda node, a, b: negate(node, a)):
        np.testing.assert_array_equal(pk.load(content(0))(X), -X)
        with pytest.raises(pk.UnsupportedError, match="'fused_activation_function'"):
            pk.load(content(schema.ActivationFunctionType.RELU))


def test_a_result_of_the_wrong_type_refuses_the_node():
    def narrow(node, x):
        return cast(x, np.float16)

    refusal = pytest.raises(pk.UnsupportedError, match="must have dtype float32; its rule gives float16")
    with with_rule("onnx", "Abs", narrow), refusal:
        pk.load(make_model("y = Abs(x)", {"x": X}).SerializeToString(), strict=True)
    with with_rule("tflite", "ABS", narrow), refusal:
        pk.load(one_operator("ABS", [fed(X)]).content())


@pytest.mark.parametrize(
    ("body", "attribute"),
    [
        ('y = Gelu<approximate="sigmoid">(x)', "approximate"),
        ('p = Constant<value_ints=[0, 1, 0, 1]>() y = Pad<mode="symmetric">(x, p)', "mode"),
        ('y = MaxPool<kernel_shape=[1], auto_pad="SAME">(x)', "auto_pad"),
        ("y = Mod<fmod=2>(x, x)", "fmod"),
        ("y = com.microsoft.Gelu<approximate=1>(x)", "approximate"),
    ],
)
def test_built_in_rules_refuse_what_they_do_not_know(body, attribute):
    with pytest.raises(pk.UnsupportedError, match=f"cannot run.*\n.*'{attribute}'"):
        load(body)

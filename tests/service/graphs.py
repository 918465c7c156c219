"""Small GraphDefs, as text. The service's tests need no TensorFlow of their own."""

import uuid

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def node(name, op, *inputs, attrs=FLOAT):
    listed = " ".join(f'input: "{each}"' for each in inputs)
    return f'node {{ name: "{name}" op: "{op}" {listed} {attrs} }}\n'


def placeholder(name, *shape):
    dimensions = " ".join(f"dim {{ size: {size} }}" for size in shape)
    dtype = 'attr { key: "dtype" value { type: DT_FLOAT } }'
    attrs = f'{dtype} attr {{ key: "shape" value {{ shape {{ {dimensions} }} }} }}'
    return node(name, "Placeholder", attrs=attrs)


def layer(size, prefix="", rows=None):
    """Fetch `y` for one cluster. Its key depends on the sizes, and not on the prefix."""
    x, w, product, active = (prefix + name for name in ("x", "w", "product", "active"))
    return (
        placeholder(x, rows or size, size)
        + placeholder(w, size, size)
        + node(product, "MatMul", x, w)
        + node(active, "Tanh", product)
        + node(prefix + "y", "AddV2", active, x)
    ).encode()


def two_clusters(size):
    """Fetch `z`: a detour through strings keeps the two halves apart."""
    to_float = 'attr { key: "out_type" value { type: DT_FLOAT } }'
    return (
        layer(size)
        + (
            node("text", "AsString", "y")
            + node("number", "StringToNumber", "text", attrs=to_float)
            + node("square", "MatMul", "number", "number")
            + node("z", "Sigmoid", "square")
        ).encode()
    )


def counter_step():
    """A FunctionDef of a matrix and two variables, which it updates."""
    dtype = 'attr { key: "dtype" value { type: DT_FLOAT } }'
    nodes = (
        node("read", "ReadVariableOp", "v", attrs=dtype)
        + node("dot", "MatMul", "x", "read:value:0")
        + node("add", "AssignAddVariableOp", "v", "dot:product:0", attrs=dtype)
        + node("sub", "AssignSubVariableOp", "w", "dot:product:0", attrs=dtype)
    )
    return f"""
        signature {{
          name: "step" control_output: ["add", "sub"]
          input_arg {{ name: "x" type: DT_FLOAT }}
          input_arg {{ name: "v" type: DT_RESOURCE }}
          input_arg {{ name: "w" type: DT_RESOURCE }}
          output_arg {{ name: "y" type: DT_FLOAT }}
        }}
        {nodes.replace("node {", "node_def {")}
        ret {{ key: "y" value: "dot:product:0" }}
        control_ret {{ key: "add" value: "add" }}
        control_ret {{ key: "sub" value: "sub" }}
    """.encode()


def unique(graph):
    """The same graph as a request that no cache has seen."""
    return graph + f"# {uuid.uuid4()}\n".encode()

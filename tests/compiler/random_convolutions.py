"""Convolutions with every attribute at random, on small integers so that results are exact."""

import numpy as np

ELEMENTS = {"f32": np.float32, "f16": np.float16, "f64": np.float64, "i32": np.int32}


def random_convolution(seed):
    """Returns a program and its arguments."""
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([0, 1, 1, 2, 2, 2, 3]))
    element = str(rng.choice(list(ELEMENTS)))
    sizes, taps = rng.integers(2, 9, rank), rng.integers(1, 4, rank)
    strides, spread, dilation = rng.choice([1, 1, 2, 3], (3, rank))
    padding = rng.integers(-1, 4, (rank, 2))
    padded = (sizes - 1) * spread + 1 + padding.sum(1)
    places = np.maximum(0, (padded - (taps - 1) * dilation - 1) // strides + 1)
    batch, inputs, outputs, groups = rng.integers(1, 4, 4)
    by_batch, by_feature = rng.permutation([1, groups])

    def shuffled(spatial, **others):
        axes = [*enumerate(spatial), *others.items()]
        labels, shape = zip(*(axes[each] for each in rng.permutation(len(axes))), strict=True)
        return (
            f"[{', '.join(map(str, labels))}]",
            shape,
            f"tensor<{'x'.join(map(str, shape))}x{element}>",
        )

    x_axes, x_shape, x = shuffled(sizes, b=batch * by_batch, f=inputs * by_feature)
    w_axes, w_shape, w = shuffled(taps, i=inputs, o=outputs * groups)
    y_axes, _, y = shuffled(places, b=batch, f=outputs * groups)
    window = (
        f"stride = {strides.tolist()}, pad = {padding.tolist()}, lhs_dilate = {spread.tolist()}, "
        f"rhs_dilate = {dilation.tolist()}, reverse = {rng.integers(0, 2, rank).tolist()}"
    )
    program = f"""
        func.func @main(%x: {x}, %w: {w}) -> {y} {{
          %y = stablehlo.convolution(%x, %w) dim_numbers = {x_axes}x{w_axes}->{y_axes},
            window = {{{window if rank else ""}}}
            {{batch_group_count = {by_batch} : i64, feature_group_count = {by_feature} : i64}}
            : ({x}, {w}) -> {y}
          return %y : {y}
        }}"""
    arguments = [rng.integers(-3, 4, each).astype(ELEMENTS[element]) for each in (x_shape, w_shape)]
    return program.encode(), arguments

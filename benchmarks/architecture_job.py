"""One published model in a process of its own, which runs steps when the benchmark asks it to."""

import json
import sys
import time

import keras
import numpy as np

import graphkiln_client as kiln

_SECONDS_BETWEEN_POLLS = 1


def image_model(name, size, batch):
    model = getattr(keras.applications, name)(input_shape=(size, size, 3), weights=None, classes=10)
    x = np.random.default_rng(0).uniform(0, 1, (batch, size, size, 3)).astype(np.float32)
    steps = {
        "predict": lambda: model.predict_on_batch(x),
        "train": lambda: model.train_on_batch(x, np.arange(batch) % 10),
    }
    return model, {}, steps


def language_model(length, batch):
    """DistilGPT2's architecture."""
    import keras_hub

    backbone = keras_hub.models.GPT2Backbone(50257, 6, 12, 768, 3072)
    model = keras_hub.models.GPT2CausalLM(backbone, None)
    ids = np.random.default_rng(0).integers(1, 50257, (batch, length), np.int32)
    prompt = {"token_ids": ids, "padding_mask": np.tile(np.arange(length) < 5, (batch, 1))}
    whole = {"token_ids": ids, "padding_mask": ids > 0}
    steps = {
        "generate": lambda: model.generate(prompt, stop_token_ids=None)["token_ids"],
        "train": lambda: model.train_on_batch(whole, ids),
    }
    return model, {"sampler": "greedy", "weighted_metrics": None}, steps


def timed(step):
    started = time.perf_counter()
    result = step()
    return time.perf_counter() - started, result


def settle(step, function):
    """Runs steps until the route is final, and idles while the service has the cores."""
    standing = function._router.latest[1]
    while not standing.is_settled:
        step()
        if "being timed" not in standing.reason:
            time.sleep(_SECONDS_BETWEEN_POLLS)
    return standing.routing()


def main(name, size, batch, route, server):
    keras.utils.set_random_seed(0)
    sizes = int(size), int(batch)
    is_text = name == "DistilGPT2"
    model, options, steps = language_model(*sizes) if is_text else image_model(name, *sizes)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=is_text)
    model.compile(keras.optimizers.SGD(1e-4), loss, jit_compile=route == "jit", **options)
    functions = kiln.keras(model, server=server) if route == "graphkiln" else None
    print(json.dumps(list(steps)), flush=True)
    for line in sys.stdin:
        order, phase = line.split()
        if order == "settle":
            routing = settle(steps[phase], getattr(functions, phase))
            answer = {"route": routing.route, "reason": routing.reason}
        else:
            seconds, result = timed(steps[phase])
            answer = {"seconds": seconds, "result": np.ravel(result).tolist()}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Replaces each XlaLaunch by the nodes that run its executable.

The job's variables stay the truth. Each step reads them, stacks the small ones, calls back into
Python, and assigns what comes back, all under one lock, so that concurrent steps lose no update.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client._training.cluster_runner import ClusterRunner
from graphkiln_client._training.devices import HOST
from graphkiln_client._training.function_defs import (
    called_from,
    make_effect,
    rename_callees,
    rename_results,
    set_attrs,
)
from graphkiln_client._training.request import MAIN

_LOCK = b"graphkiln_variables"


def with_callbacks(functions: dict[str, Any], runners: Sequence[ClusterRunner]) -> dict[str, Any]:
    """Changes the functions that call clusters, and renames those that TensorFlow might share."""
    by_call = {(each.layout.cluster.caller, each.layout.cluster.name): each for each in runners}
    renamed: dict[str, str] = {}
    branches: dict[str, Any] = {}
    for name in (*called_from(functions[MAIN], functions), MAIN):
        function = functions[name]
        calls = [node for node in function.node_def if (name, node.name) in by_call]
        if calls:
            branches |= _replace_calls(function, [(n, by_call[name, n.name]) for n in calls])
        elif not renamed:
            continue
        # A body's name follows from its old contents, which had no token of this job in them.
        if rename_callees(function, renamed) or calls:
            renamed[name] = f"{name}_{runners[0].token}"
    renamed.pop(MAIN, None)
    for name, new_name in renamed.items():
        functions[name].signature.name = new_name
    return {renamed.get(name, name): function for name, function in functions.items()} | branches


def _replace_calls(function: Any, calls: list[tuple[Any, ClusterRunner]]) -> dict[str, Any]:
    """Returns the functions that it adds."""
    rename_results(function, {node.name for node, _ in calls})
    branches: dict[str, Any] = {}
    for node, runner in calls:
        if runner.layout.cluster.fixed_inputs:
            _Call(function, node, runner).write()
        else:
            branches |= _write_choice(function, node, runner)
        make_effect(function, node.name)
    function.signature.is_stateful = True
    return branches


def _write_choice(function: Any, launch: Any, runner: ClusterRunner) -> dict[str, Any]:
    """Makes the call a Case over the chooser's ways. Returns the functions of the first two."""
    layout = runner.layout
    inputs = [each for each in launch.input if each[0] != "^"]
    waits = launch.input[len(inputs) :]
    tensors = layout.input_dtypes[: layout.tensors]
    types = [*tensors, *[tf.resource] * (len(inputs) - layout.tensors)]
    branches = {}
    for way in ("artifact", "launch"):
        branch = branches[f"{way}_{runner.token}"] = type(function)()
        branch.signature.name, branch.signature.is_stateful = f"{way}_{runner.token}", True
        call = branch.node_def.add()
        call.CopyFrom(launch)
        call.name, call.input[:] = "call", [f"arg{index}" for index in range(len(types))]
        for name, dtype in zip(call.input, types, strict=True):
            branch.signature.input_arg.add(name=name, type=dtype.as_datatype_enum)
        for index, dtype in enumerate(layout.result_dtypes):
            branch.signature.output_arg.add(name=f"result{index}", type=dtype.as_datatype_enum)
            branch.ret[f"result{index}"] = (
                f"call:{'results' if way == 'launch' else 'output'}:{index}"
            )
        if way == "artifact":
            _Call(branch, call, runner).write()
        make_effect(branch, "call")
    seen = inputs[: layout.tensors]
    for position in range(layout.constants, layout.tensors) if layout.device.is_placed else ():
        name = f"{launch.name}/shape{position}"
        shape = function.node_def.add(name=name, op="Shape", input=[seen[position]])
        set_attrs(shape, T=tensors[position], out_type=tf.int64)
        seen[position], tensors[position] = f"{name}:output:0", tf.int64
    choice = function.node_def.add(
        name=f"{launch.name}/choice", op="EagerPyFunc", input=[*seen, *waits]
    )
    set_attrs(choice, token=runner.chooser.token.encode(), Tin=tensors, Tout=[tf.int32])
    launch.op, launch.input[:] = "Case", [f"{choice.name}:output:0", *inputs]
    launch.ClearField("attr")
    set_attrs(launch, Tin=types, Tout=layout.result_dtypes, _lower_using_switch_merge=True)
    for name in (*branches, layout.cluster.function):
        launch.attr["branches"].list.func.add(name=name)
    return branches


class _Call:
    def __init__(self, function: Any, launch: Any, runner: ClusterRunner) -> None:
        self._function = function
        self._launch = launch
        self._layout = runner.layout
        self._token = runner.token
        self._inputs = [each for each in launch.input if each[0] != "^"]

    def write(self) -> None:
        layout, launch = self._layout, self._launch
        # A variable is read only once the cluster could start, as XlaLaunch would read it.
        ready = [each for each in launch.input if each[0] == "^"]
        ready += sorted({"^" + each.partition(":")[0] for each in self._inputs if ":" in each})
        lock = ""
        if layout.needs_lock:
            # The one lock has to be on one device.
            mutex = self._add("MutexV2", [], HOST, shared_name=_LOCK)
            lock = self._add("MutexLock", [f"{mutex}:resource:0", *ready], HOST)
            ready = [f"^{lock}"]
        passed = [*self._inputs[: layout.tensors], *self._stacked_variables(ready)]
        taken, given = self._crossing(layout.input_dtypes), self._crossing(layout.output_dtypes)
        call = self._add(
            "EagerPyFunc",
            [*map(self._bitcast, passed, layout.input_dtypes, taken), *ready],
            layout.device.pin(launch.device),
            token=self._token.encode(),
            Tin=taken,
            Tout=given,
            is_async=False,
        )
        outputs = [f"{call}:output:{index}" for index in range(len(given))]
        outputs = list(map(self._bitcast, outputs, given, layout.output_dtypes))
        count = len(layout.result_dtypes)
        done = [f"^{call}", *self._assignments(outputs[count:])]
        if lock:
            done = ["^" + self._add("ConsumeMutexLock", [f"{lock}:mutex_lock:0", *done], HOST)]
        launch.op = "IdentityN" if count else "NoOp"
        launch.input[:] = [*outputs[:count], *done]
        launch.ClearField("attr")
        if count:
            set_attrs(launch, T=layout.result_dtypes)

    def _crossing(self, dtypes: list[Any]) -> list[Any]:
        """TensorFlow keeps int32 on the host, and a callback on a GPU can have none."""
        placed = self._layout.device.is_placed
        return [tf.uint32 if placed and each == tf.int32 else each for each in dtypes]

    def _bitcast(self, tensor: str, dtype: Any, wanted: Any) -> str:
        if dtype == wanted:
            return tensor
        return self._add("Bitcast", [tensor], HOST, T=dtype, type=wanted) + ":output:0"

    def _stacked_variables(self, ready: list[str]) -> list[str]:
        layout = self._layout
        pairs = list(zip(layout.stacks, layout.stack_dtypes, strict=True))
        read = {p: dtype for stack, dtype in pairs if not stack.donated for p in stack.arguments}
        values = {}
        if read:
            handles = [self._inputs[position] for position in read]
            node = self._add(
                "_ReadVariablesOp", [*handles, *ready], N=len(read), dtypes=list(read.values())
            )
            values = {position: f"{node}:values:{i}" for i, position in enumerate(read)}
        stacked = []
        for stack, dtype in pairs:
            parts = [values.get(position, self._inputs[position]) for position in stack.arguments]
            if len(parts) > 1:
                parts = [self._add("Pack", parts, N=len(parts), T=dtype, axis=0) + ":output:0"]
            stacked += parts
        return stacked

    def _assignments(self, updates: list[str]) -> Iterable[str]:
        layout = self._layout
        pairs = zip(layout.stacks, layout.stack_dtypes, strict=True)
        returned = [(stack, dtype) for stack, dtype in pairs if stack.updated and not stack.donated]
        for (stack, dtype), update in zip(returned, updates, strict=True):
            parts, count = [update], len(stack.arguments)
            if count > 1:
                node = self._add("Unpack", parts, num=count, T=dtype, axis=0)
                parts = [f"{node}:output:{index}" for index in range(count)]
            for position, part in zip(stack.arguments, parts, strict=True):
                yield "^" + self._add(
                    "AssignVariableOp", [self._inputs[position], part], dtype=dtype
                )

    def _add(self, op: str, inputs: list[str], device: str = "", **attrs: Any) -> str:
        name = f"{self._launch.name}/{op}_{len(self._function.node_def)}"
        device = device or self._launch.device
        node = self._function.node_def.add(name=name, op=op, input=inputs, device=device)
        set_attrs(node, **attrs)
        return name

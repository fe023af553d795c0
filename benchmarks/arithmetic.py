"""A graph's time by operator on one thread, and its fraction of this machine's matrix-multiplication rate.

python -m benchmarks.arithmetic esm2-resnet:650M 300
"""

import argparse
import json
import math
import tempfile
import time
import timeit
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.measurement import print_header, print_row
from benchmarks.models import ModelChoice
from contactserve.testing.synthetic import make_random_protein
from contactserve_client.tensor_schema import CONTACTS, RESIDUES, encode_residues
from contactserve_export.model_resolution import resolve_model
from contactserve_export.onnx_builder import GraphBuilder
from contactserve_export.runtime.sessions import build_session_options, open_session

_CONTROL_FLOW_OPERATORS = ("Loop", "If")  # their time includes that of their subgraphs' nodes


@cache
def measure_multiplication_rate(is_int8, size=1536):
    """Return the operations per second of ONNX Runtime's product of two large matrices."""
    graph, dtype = GraphBuilder(), np.uint8 if is_int8 else np.float32
    left, right = graph.add_input("left", dtype, [size, size]), np.ones((size, size), np.int8 if is_int8 else dtype)
    product = graph.MatMulInteger(left, right) if is_int8 else graph.MatMul(left, right)
    graph.add_output("product", product, np.int32 if is_int8 else dtype, [size, size])
    session, inputs = open_session(graph.build_model().SerializeToString()), {"left": right.astype(dtype)}
    return 2 * size**3 / min(timeit.repeat(lambda: session.run(None, inputs), timer=time.thread_time, number=1))


def count_operations(operator, input_shapes, output_shape, weight_size):
    """Return the multiplications and additions in a node's products. `weight_size` is that of a `QLinearConv`."""
    if operator in ("Conv", "FusedConv"):
        return 2 * math.prod(output_shape) * math.prod(input_shapes[1][1:])
    if operator == "QLinearConv":  # channels last
        return 2 * math.prod(output_shape[:-1]) * weight_size
    if operator == "MultiHeadAttention":
        return 4 * math.prod(output_shape) * output_shape[1]
    if "MatMul" in operator or "Gemm" in operator:
        return 2 * math.prod(output_shape) * math.prod(input_shapes[0][-2:]) // output_shape[-2]
    return 0


def find_convolution_sizes(graph):
    """Return the weight count of each `QLinearConv` by node name. The profile omits prepacked weights."""
    sizes, weight_sizes = {}, {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "QLinearConv":
            sizes[node.name] = weight_sizes[node.input[3]]
        for attribute in node.attribute:
            sizes |= find_convolution_sizes(attribute.g)
    return sizes


def make_random_inputs(session, length):
    inputs = {}
    for tensor in session.get_inputs():
        shape = [{"length": length, "batch": 1}.get(size, size) for size in tensor.shape]
        dtype = np.float16 if "float16" in tensor.type else np.float32
        inputs[tensor.name] = np.random.default_rng(0).random(shape).astype(dtype)
    return inputs | ({RESIDUES: encode_residues([make_random_protein(length)])} if RESIDUES in inputs else {})


def profile_graph(choice, length):
    """Return the seconds of each operator, and the seconds that its products would take at the full rate."""
    model = resolve_model(choice.method, choice.backbone or None, choice.precision or "auto", cuda=False)
    graph_path = model.get_or_build_graph()
    with tempfile.TemporaryDirectory() as scratch_directory:
        options = build_session_options(1)
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch_directory}/profile"
        session = onnxruntime.InferenceSession(graph_path, options, providers=["CPUExecutionProvider"])
        for _ in range(2):  # the first run allocates the memory
            session.run([CONTACTS], make_random_inputs(session, length))
        events = json.loads(Path(session.end_profiling()).read_text())
    weight_sizes = find_convolution_sizes(onnx.load(graph_path, load_external_data=False).graph)
    start_time = max(event["ts"] for event in events if event["name"] == "model_run")
    seconds, ideal_seconds = Counter(), Counter()
    for event in events:
        details = event["args"]
        if event["cat"] == "Node" and event["ts"] >= start_time and details["op_name"] not in _CONTROL_FLOW_OPERATORS:
            operator = details["op_name"]
            input_shapes, output_shapes = (
                [shape for tensor in details[key] for shape in tensor.values()]
                for key in ("input_type_shape", "output_type_shape")
            )
            weight_size = weight_sizes.get(event["name"].removesuffix("_kernel_time"))
            operation_count = count_operations(operator, input_shapes, output_shapes[0], weight_size)
            is_int8 = any(marker in operator for marker in ("Quantize", "Integer", "QLinear", "QGemm"))
            seconds[operator] += event["dur"] / 1e6
            ideal_seconds[operator] += operation_count / measure_multiplication_rate(is_int8)
    return seconds, ideal_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=ModelChoice.from_text, metavar="METHOD[:BACKBONE[:PRECISION]]")
    parser.add_argument("length", type=int)
    arguments = parser.parse_args()
    seconds, ideal_seconds = profile_graph(arguments.model, arguments.length)
    rates = (measure_multiplication_rate(is_int8) / 1e9 for is_int8 in (False, True))
    print("fp32: {:.0f}, int8: {:.0f} billion operations per second".format(*rates))
    print_header("operator", "seconds", "fraction of the rate")
    print_row("all", f"{seconds.total():.3f}", f"{ideal_seconds.total() / seconds.total():.0%}")
    for operator, elapsed in seconds.most_common(20):
        print_row(
            operator, f"{elapsed:.3f}", f"{ideal_seconds[operator] / elapsed:.0%}" if ideal_seconds[operator] else ""
        )


if __name__ == "__main__":
    main()

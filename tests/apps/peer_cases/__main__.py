import json

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as internals

from . import CASES, RECORDED, SCHEMAS


def record_outputs():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    arrays = {}
    for name, case in CASES.items():
        outputs = case.specified(onnxruntime.InferenceSession(case.model, options).run(None, case.feed))
        arrays |= {f"{name}.{i}": y.astype(str) if y.dtype == object else y for i, y in enumerate(outputs)}
    np.savez_compressed(RECORDED, **arrays)


def record_schemas():
    kernels = internals.get_all_opkernel_def()
    on_cpu = {(kernel.domain, kernel.op_name) for kernel in kernels if kernel.provider == "CPUExecutionProvider"}
    lines = []
    for schema in sorted(internals.get_all_operator_schema(), key=lambda schema: schema.name):
        if schema.domain == "com.microsoft":
            parts = {
                "cpu": (schema.domain, schema.name) in on_cpu,
                "attributes": sorted(schema.attributes),
                "inputs": [parameter.name for parameter in schema.inputs],
                "outputs": [parameter.name for parameter in schema.outputs],
            }
            lines.append(f'  "{schema.name}": {json.dumps(parts)}')
    operators = ",\n".join(lines)
    SCHEMAS.write_text(f'{{"onnxruntime": "{onnxruntime.__version__}", "operators": {{\n{operators}\n}}}}\n')


record_outputs()
record_schemas()

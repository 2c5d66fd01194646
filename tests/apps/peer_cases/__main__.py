import numpy as np
import onnxruntime

from . import CASES, RECORDED

options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.log_severity_level = 3
arrays = {}
for name, case in CASES.items():
    outputs = case.specified(onnxruntime.InferenceSession(case.model, options).run(None, case.feed))
    arrays |= {f"{name}.{i}": y.astype(str) if y.dtype == object else y for i, y in enumerate(outputs)}
np.savez_compressed(RECORDED, **arrays)

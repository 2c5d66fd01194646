from jumar.onnxruntime import *  # noqa: F403

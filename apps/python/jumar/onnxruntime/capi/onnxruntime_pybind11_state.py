from jumar.onnxruntime import *  # noqa: F403
from jumar.onnxruntime._errors import *  # noqa: F403

"""Real models, with the outputs that ONNX Runtime gives for them."""

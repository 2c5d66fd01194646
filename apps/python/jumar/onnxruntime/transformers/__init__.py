"""The part of ONNX Runtime's tools that Optimum imports for inference. An installed real package is preferred."""

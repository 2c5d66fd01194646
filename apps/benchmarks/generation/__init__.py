"""Times text generation beside llama.cpp and onnxruntime-genai."""

"""`mxkeel export`: a model as ONNX, or its weights alone."""

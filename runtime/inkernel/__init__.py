"""Code that runs inside a kernel, beside the model's own."""

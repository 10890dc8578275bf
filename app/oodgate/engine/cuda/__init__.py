"""The GPU path: nvJPEG, a Triton resize, and the model in fp16 as CUDA graphs."""

"""The parts of the GPU path: nvJPEG, Triton kernels that give it Pillow's pixels, and CUDA graphs."""

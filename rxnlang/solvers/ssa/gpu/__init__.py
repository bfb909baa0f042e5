"""The direct method on an NVIDIA GPU."""

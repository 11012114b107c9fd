"""Tensors, DTensors, subclasses, devices and wrappers. Importing it does not import PyTorch."""

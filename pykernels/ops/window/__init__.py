"""Sliding windows: their geometry, and the step that depthwise convolution and pooling share."""

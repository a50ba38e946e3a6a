"""The matrix product that linear layers, convolutions and matmul are built on."""

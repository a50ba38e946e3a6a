cmake_minimum_required(VERSION 3.24)
project(pykernels_grid_sample LANGUAGES C)

find_package(pykernels CONFIG REQUIRED)
pykernels_add_kernels(pykernels_grid_sample DIRECTORY csrc DESTINATION pykernels_grid_sample/built)

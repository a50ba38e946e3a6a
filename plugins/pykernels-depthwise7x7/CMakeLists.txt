cmake_minimum_required(VERSION 3.24)
project(pykernels_depthwise7x7 LANGUAGES C)

find_package(pykernels CONFIG REQUIRED)
pykernels_add_kernels(pykernels_depthwise7x7 DIRECTORY csrc DESTINATION pykernels_depthwise7x7/built)

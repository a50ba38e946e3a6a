cmake_minimum_required(VERSION 3.24)
project(faulty LANGUAGES C)

find_package(pykernels CONFIG REQUIRED)
pykernels_add_kernels(faulty DIRECTORY csrc DESTINATION faulty_built)

cmake_minimum_required(VERSION 3.24)
project(pykernels LANGUAGES C)

set(PYKERNELS_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/csrc/include")
include(cmake/pykernels-config.cmake)

set(destination pykernels/native/built)
pykernels_add_kernels(pykernels DIRECTORY csrc DESTINATION ${destination})

find_package(Threads REQUIRED)
file(GLOB runtime_sources CONFIGURE_DEPENDS csrc/runtime/*.c)
pykernels_add_library(pykernels_runtime ${destination} ${runtime_sources})
target_link_libraries(pykernels_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# What a plugin's build needs.
install(DIRECTORY cmake csrc/include DESTINATION ${destination} PATTERN __pycache__ EXCLUDE)

// Kernels are found by the names in a manifest, which cffi's prepared declarations cannot list.
#include "pykernels/runtime.h"
#include <dlfcn.h>

void *pk_open_library(const char *path, const char **error) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *error = library ? 0 : dlerror();
    return library;
}

void *pk_find_symbol(void *library, const char *name) { return dlsym(library, name); }

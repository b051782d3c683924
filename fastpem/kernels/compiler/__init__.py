"""All that touches Numba's and LLVM's internals: options, the cache, threads and vectors."""

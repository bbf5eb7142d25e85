"""Compiling loops with Numba: the only user of Numba's and LLVM's internals."""

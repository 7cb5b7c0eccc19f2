"""The environment variables that give BLAS one thread, since the parallelism is in the processes.

They must be set before numpy loads. The command line keeps any that the user has set,
but forked nodes and workers do not.
"""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

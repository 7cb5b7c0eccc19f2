"""The parallelism is in the processes, so BLAS gets one thread. This must be set before numpy loads."""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

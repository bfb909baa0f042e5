import os

# Before NumPy loads: the test workers already fill the processors.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "agg"

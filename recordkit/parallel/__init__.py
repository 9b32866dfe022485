"""Running work on threads, in other processes and on Dask."""

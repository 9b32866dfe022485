"""Running tasks on threads, in other processes and on Dask."""

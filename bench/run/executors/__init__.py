"""Where shards run: on this machine's cores, in worker processes or on Dask."""

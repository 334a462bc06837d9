"""Where shards and training run: in forks of this process, in worker processes or on Dask."""

"""Models that can only be called: functions, servers, and any model under `--queries`."""
